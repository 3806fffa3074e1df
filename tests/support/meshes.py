"""Shuffled box meshes, their partitions, and a SciPy discretisation to compare with."""

from dataclasses import dataclass

import numpy as np

from longship import Mesh

SIDES = ("x0", "x1", "y0", "y1", "z0", "z1")


@dataclass
class Box:
    owner: np.ndarray
    neighbour: np.ndarray
    volumes: np.ndarray
    centres: np.ndarray
    face_centres: np.ndarray
    areas: np.ndarray
    patches: dict

    def mesh(self, **changes):
        return Mesh(**{**vars(self), **changes})

    def flux(self, velocity):
        return (velocity(self.face_centres) * self.areas).sum(axis=1)

    def part(self, rank_of, rank):
        """That rank's mesh arguments, its cells, its faces, and the sign of each face."""
        inner = len(self.neighbour)
        owns, borders = rank_of[self.owner] == rank, rank_of[self.neighbour] == rank
        within = np.flatnonzero(owns[:inner] & borders)
        cut = np.flatnonzero(owns[:inner] ^ borders)
        faces = np.concatenate([within, cut, inner + np.flatnonzero(owns[inner:])])
        cells = np.flatnonzero(rank_of == rank)
        near = self.owner[faces]
        near[~owns[faces]] = self.neighbour[faces[~owns[faces]]]
        peer = rank_of[self.owner[cut]] + rank_of[self.neighbour[cut]] - rank
        signs = np.where(owns[faces], 1.0, -1.0)
        arguments = {
            "owner": np.searchsorted(cells, near),
            "neighbour": np.searchsorted(cells, self.neighbour[within]),
            "volumes": self.volumes[cells],
            "centres": self.centres[cells],
            "face_centres": self.face_centres[faces],
            "areas": self.areas[faces] * signs[:, None],
            "patches": {k: np.flatnonzero(np.isin(faces, v)) for k, v in self.patches.items()},
            "shared": {p: len(within) + np.flatnonzero(peer == p) for p in np.unique(peer)},
        }
        return arguments, cells, faces, signs


def box(n, seed=0, grading=1.2, shear=0.0, shuffled=True):
    """A unit cube, graded on each axis. Cells, inner faces and their directions are shuffled."""
    rng, shape = np.random.default_rng(seed), np.broadcast_to(n, 3)
    edges = [np.linspace(0, 1, count + 1) for count in shape]
    if grading:
        edges = [
            np.expm1(g * e) / np.expm1(g)
            for g, e in zip([grading, -grading, 0.7], edges, strict=True)
        ]

    def grid(axes):
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)

    middles, widths = grid([(e[1:] + e[:-1]) / 2 for e in edges]), grid(map(np.diff, edges))
    index, volumes = np.arange(len(middles)).reshape(shape), widths.prod(axis=1)

    def faces(cells, axis, sign):
        cells, normal = cells.ravel(), sign * np.eye(3)[axis]
        width = widths[cells, axis, None]
        return cells, middles[cells] + normal * width / 2, normal * volumes[cells, None] / width

    groups = [faces(np.delete(index, -1, axis), axis, 1) for axis in range(3)]
    neighbour = np.concatenate([np.delete(index, 0, axis).ravel() for axis in range(3)])
    patches, start = {}, len(neighbour)
    for side, name in enumerate(SIDES):
        groups.append(faces(index.take(-(side % 2), side // 2), side // 2, side % 2 * 2 - 1))
        patches[name] = np.arange(start, start := start + len(groups[-1][0]))
    owner, face_centres, areas = map(np.concatenate, zip(*groups, strict=True))
    if shuffled:
        flip = np.flatnonzero(rng.random(len(neighbour)) < 0.5)
        owner[flip], neighbour[flip], areas[flip] = neighbour[flip], owner[flip], -areas[flip]
        order = np.r_[rng.permutation(len(neighbour)), len(neighbour) : len(owner)]
        old = rng.permutation(len(volumes))
        new = np.argsort(old)
        owner, neighbour = new[owner[order]], new[neighbour[order[: len(neighbour)]]]
        face_centres, areas = face_centres[order], areas[order]
        volumes, middles = volumes[old], middles[old]
    skew = np.array([[1, 0, 0], [shear, 1, 0], [0, shear, 1]])
    areas = areas @ np.linalg.inv(skew).T
    return Box(owner, neighbour, volumes, middles @ skew, face_centres @ skew, areas, patches)


def swirl(x):
    """Free of divergence, face by face."""
    return np.stack([1 + x[:, 1], 0.5 - x[:, 0] - x[:, 2], x[:, 1] - 0.3], axis=1)


def operator(grid, flux, diffusivity, fixed, linear=False):
    """A and b of div(flux x) - div(diffusivity grad x) = A x - b, on an orthogonal mesh."""
    from scipy import sparse

    cells, faces, inner = len(grid.volumes), len(grid.owner), len(grid.neighbour)
    near = sparse.csr_array((np.ones(faces), (np.arange(faces), grid.owner)), (faces, cells))
    far = sparse.csr_array((np.ones(inner), (np.arange(inner), grid.neighbour)), (faces, cells))
    to_near = np.linalg.norm(grid.face_centres - grid.centres[grid.owner], axis=1)
    to_far = np.zeros(faces)
    to_far[:inner] = np.linalg.norm(
        grid.face_centres[:inner] - grid.centres[grid.neighbour], axis=1
    )
    given, is_open = np.zeros(faces), np.arange(faces) < inner
    for patch, value in fixed.items():
        given[grid.patches[patch]], is_open[grid.patches[patch]] = value, True
    weight = to_far / (to_near + to_far)
    on_faces = weight * (near @ diffusivity) + (1 - weight) * (far @ diffusivity)
    on_faces[inner:] = diffusivity[grid.owner[inner:]]
    conductance = is_open * on_faces * np.linalg.norm(grid.areas, axis=1) / (to_near + to_far)
    carried = np.where(is_open, weight if linear else flux > 0, 1.0)
    of_near, of_far = flux * carried + conductance, flux * (1 - carried) - conductance
    divergence = (near - far).T
    matrix = divergence @ (sparse.diags_array(of_near) @ near + sparse.diags_array(of_far) @ far)
    return matrix, -(divergence @ (of_far * given))


def euler_system(grid, old, dt, flux, diffusivity, source, sink, fixed, linear=False):
    from scipy import sparse

    matrix, rhs = operator(grid, flux, diffusivity, fixed, linear)
    matrix = matrix + sparse.diags_array(grid.volumes * (1 / dt + sink))
    return matrix.tocsc(), rhs + grid.volumes * (old / dt + source)
