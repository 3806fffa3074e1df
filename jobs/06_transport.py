"""A subgrid k equation, with a model for its coefficient. Run it under python or mpiexec."""

import numpy as np
from mpi4py import MPI

from longship import Field, Longship, Mesh, Programme

CELLS, WIDTH, SPEED = 200, 0.005, 1.0


def coefficient(x):  # or model="ck.onnx"
    return 0.094 * np.tanh(x[:, 0] / 20)


def duct(rank, ranks):
    """This rank's stretch of a row of cubes, and the flux through each of its faces."""
    first, end = CELLS * rank // ranks, CELLS * (rank + 1) // ranks
    cells, along = np.arange(end - first), np.array([1.0, 0, 0])
    left, right = len(cells) - 1, len(cells)  # the two faces that follow the inner ones
    outwards = np.r_[np.ones(left), -1, 1]
    mesh = Mesh(
        owner=np.r_[cells[:-1], 0, cells[-1]],
        neighbour=cells[1:],
        volumes=np.full(len(cells), WIDTH**3),
        centres=np.outer(first + cells + 0.5, WIDTH * along),
        face_centres=np.outer(np.r_[first + cells[1:], first, end], WIDTH * along),
        areas=np.outer(outwards, WIDTH**2 * along),
        patches={"inlet": [left]} if rank == 0 else {},
        shared={p: [face] for p, face in [(rank - 1, left), (rank + 1, right)] if 0 <= p < ranks},
    )
    return mesh, SPEED * WIDTH**2 * outwards


k_equation = Field.transport(
    diffusivity="nu + nut",
    source="nut * strain**2",
    sink="1.048 * sqrt(k) / delta",
    lower_bound=1e-12,
    fixed={"inlet": 1e-4},
    derived={"nut": "Ck * sqrt(k) * delta"},
)
closure = Programme("closure", coefficient, {"strain": 1}, {"Ck": 1, "k": k_equation})

mesh, flux = duct(MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size)
fields = {"mesh": mesh, "flux": flux, "dt": 0.01, "nu": 1e-5, "delta": WIDTH}
for name, value in {"strain": 100.0, "Ck": 0.0, "k": 1e-4, "nut": 0.0}.items():
    fields[name] = np.full(mesh.cells, value)

with Longship.launch(closure, profile_every=10) as ship:
    advance = ship.bind("closure", fields)
    for step in range(1, 101):
        advance(time=0.01 * step, time_index=step)  # the solver would update flux and strain

if ship.comm.rank == ship.comm.size - 1:
    print(f"k = {fields['k'][-1]:.4g} at the outlet. For timings: longship report {ship.run_dir}")
