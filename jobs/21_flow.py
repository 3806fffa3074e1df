"""Decaying 2-D turbulence on a coarse grid, with a convolutional closure.

    python jobs/21_flow_train.py
    mpiexec -n 4 python jobs/21_flow.py --picture flow.png

The first writes flow.onnx, and flow.npz with a filtered fine run that the network has not seen. The
second repeats that run on the coarse grid, without the closure and with it. Any number of ranks
gives the same bits. The picture needs matplotlib.
"""

import argparse
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from longship import Longship, Programme

CELLS, TIME_STEP = 64, 0.02  # of the coarse grid, in a periodic square of side 2 pi
VISCOSITY, SOUND_SPEED = 0.002, 4.0
HALO = 3  # the network's reach. With less, launch raises a PlanError

Array = Any  # (u, v, p) by (x, y). Training passes PyTorch's tensors through the same solver


def rate(q: Array, spacing: float) -> Array:
    """Artificial compressibility, by central differences. `q` has one layer of ghost cells."""
    here, east, west = q[:, 1:-1, 1:-1], q[:, 2:, 1:-1], q[:, :-2, 1:-1]
    north, south = q[:, 1:-1, 2:], q[:, 1:-1, :-2]
    # The skew-symmetric form of advection, which conserves energy.
    along_x = (here[0] + east[0]) * east - (here[0] + west[0]) * west
    along_y = (here[1] + north[1]) * north - (here[1] + south[1]) * south
    change = (east + west + north + south - 4 * here) * (VISCOSITY / spacing**2)
    change -= (along_x + along_y) / (4 * spacing)
    change[0] -= (east[2] - west[2]) / (2 * spacing)
    change[1] -= (north[2] - south[2]) / (2 * spacing)
    change[2] -= (east[0] - west[0] + north[1] - south[1]) * (SOUND_SPEED**2 / (2 * spacing))
    return change


def advance(q: Array, with_ghosts: Callable[[Array, int], Array], refinement: int = 1) -> Array:
    """One step of a four-stage Runge-Kutta method."""
    stage, spacing = q, 2 * np.pi / (CELLS * refinement)
    for share in 1 / 4, 1 / 3, 1 / 2, 1:
        stage = q + share * TIME_STEP / refinement * rate(with_ghosts(stage, 1), spacing)
    return stage


class Block:
    """This rank's part of the grid."""

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self.comm = comm.Create_cart(MPI.Compute_dims(comm.size, 2), periods=[True, True])
        if CELLS // max(self.comm.dims) < HALO:
            raise SystemExit(f"A split of {self.comm.dims} makes blocks thinner than the halo.")
        places = zip(self.comm.coords, self.comm.dims, strict=True)
        self.cells = (..., *(slice(CELLS * i // n, CELLS * (i + 1) // n) for i, n in places))

    def with_ghosts(self, q: Array, width: int) -> Array:
        """The second axis sends the first one's ghost cells too, which fills the corners."""
        for axis in 0, 1:
            before, after = self.comm.Shift(axis, 1)
            first, last = (q.take(np.arange(width) - start, axis + 1) for start in (0, width))
            self.comm.Sendrecv_replace(first, before, source=after)
            self.comm.Sendrecv_replace(last, after, source=before)
            q = np.concatenate([last, q, first], axis + 1)
        return q

    def whole(self, q: Array) -> Array:
        joined = np.empty((3, CELLS, CELLS))
        for cells, part in self.comm.allgather((self.cells, q)):
            joined[cells] = part
        return joined


def simulate(block: Block, start: Array, steps: int, ship: Longship | None = None) -> Array:
    q = start[block.cells].astype(np.float64)
    for step in range(steps):
        q = advance(q, block.with_ghosts)
        if ship:
            state = np.moveaxis(block.with_ghosts(q, HALO), 0, -1)  # a view, with the values last
            force = np.zeros_like(state)
            ship.exchange("closure", {"state": state, "force": force}, time_index=step)
            q += TIME_STEP * np.moveaxis(force[HALO:-HALO, HALO:-HALO], -1, 0)
    return block.whole(q)


def vorticity(q: Array) -> Array:
    dv, du = (np.roll(q[1 - axis], -1, axis) - np.roll(q[1 - axis], 1, axis) for axis in (0, 1))
    return (dv - du) * CELLS / (4 * np.pi)


def draw(path: str, states: dict[str, Array]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 2.7), layout="constrained")
    limit = abs(vorticity(states["Filtered fine run"])).max()
    for axes, (title, q) in zip(figure.subplots(1, 3), states.items(), strict=True):
        image = axes.imshow(vorticity(q).T, "RdBu_r", vmin=-limit, vmax=limit, origin="lower")
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, label="Vorticity", shrink=0.85)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, help="default: as many as the fine run has")
    parser.add_argument("--picture", help="a .png file to write")
    options = parser.parse_args()

    filtered = np.load("flow.npz")["filtered"]
    steps = len(filtered) - 1 if options.steps is None else options.steps
    closure = Programme("closure", "flow.onnx", {"state": 3}, {"force": 3}, halo=HALO)
    with Longship.launch(closure) as ship:
        block = Block(ship.comm)
        coarse = {
            "No closure": simulate(block, filtered[0], steps),
            "Learned closure": simulate(block, filtered[0], steps, ship),
        }
    if block.comm.rank:
        return
    print("backend:", ship.hosts[0].backends["closure"])
    print("fields:", hashlib.sha256(coarse["Learned closure"].tobytes()).hexdigest())
    for name, q in coarse.items():
        print(f"{name}: energy {(q[:2] ** 2).mean():.3f} at t = {steps * TIME_STEP:g}", end="")
        if steps < len(filtered):
            wanted = filtered[steps, :2]
            error = np.linalg.norm(q[:2] - wanted) / np.linalg.norm(wanted)
            print(f" (fine run {(wanted**2).mean():.3f}), velocity error {error:.1%}", end="")
        print()
    if options.picture:
        draw(options.picture, {"Filtered fine run": filtered[: steps + 1][-1], **coarse})


if __name__ == "__main__":
    main()
