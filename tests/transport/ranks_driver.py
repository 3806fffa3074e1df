"""Four ranks, one of them empty. Each saves its fields, and the error of each spoiled step."""

import pickle
from pathlib import Path

import numpy as np
from mpi4py import MPI
from support.meshes import box, swirl

from longship import Field, FieldError, Longship, Mesh, PeerFailure, Programme, ResponseRejected

rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
SCHEMES = {"upwind": 0, "linear": 0, "van_leer": 0.3}  # and each one's shear


def programme(name, **options):
    x = Field.transport(diffusivity="D", source=1, sink="x", tolerance=1e-12, **options)
    return Programme(name, lambda s: 0.05 * s, {"s": 1}, {"D": Field(1, bounds=(0, 1)), "x": x})


def part(shear=0):
    grid = box(7, shear=shear)
    rank_of = np.where(grid.centres[:, 0] < 0.4, 0, np.where(grid.centres[:, 1] < 0.7, 1, 3)) % size
    arguments, cells, faces, signs = grid.part(rank_of, rank)
    s, x = np.random.default_rng(0).uniform(1, 2, (2, 343))[:, cells]
    fields = {"s": s, "x": x, "D": 0 * s, "z": 0 * s, "flux": grid.flux(swirl)[faces] * signs}
    return {**fields, "mesh": Mesh(**arguments), "dt": 0.05}, arguments, cells


def relisted(change):
    def spoil(fields, arguments):
        shared = {**arguments["shared"], 0: change(arguments["shared"][0])}
        fields["mesh"] = Mesh(**{**arguments, "shared": shared})

    return spoil


FAULTS = {
    "missing": lambda f, _: f.pop("flux"),
    "input": lambda f, _: f["s"].fill(np.nan),
    "response": lambda f, _: f["s"].fill(99),
    "old": lambda f, _: f["x"].fill(np.inf),
    "derived": lambda f, _: f["x"].fill(99),
    "sign": lambda f, _: f.update(flux=abs(f["flux"])),
    "count": relisted(lambda faces: faces[1:]),
    "order": relisted(lambda faces: faces[::-1]),
    "cancel": lambda f, _: None,
    "hasty": lambda f, _: None,
}
common = {"fixed": {"x0": 3, "z1": 0.5}, "derived": {"z": "sqrt(10 - x)"}}
programmes = [programme(name, advection=name, **common) for name in SCHEMES]
programmes.append(programme("hasty", max_iterations=1))
seen = {}
try:
    with Longship.launch(programmes, run_dir="run") as ship:
        for name, spoil in FAULTS.items() if size > 1 else ():
            fields, arguments, _ = part()
            if rank == 1:
                spoil(fields, arguments)
            before = np.array([fields[key] for key in "xDz"])
            try:
                if name == "cancel":
                    pending = ship.submit("upwind", fields)
                    if rank == 1:
                        pending.cancel()
                    pending.wait()
                ship.exchange("hasty" if name == "hasty" else "upwind", fields)
            except (FieldError, ResponseRejected) as error:
                assert np.array_equal(before, [fields[key] for key in "xDz"])
                seen[name] = f"{type(error).__name__}: {error}"
        for name, shear in SCHEMES.items():
            fields, arguments, cells = part(shear)
            for _ in range(3):
                ship.exchange(name, fields)
                if rank == 3:
                    fields["mesh"] = Mesh(**arguments)  # new on one rank alone
            seen[name] = cells, fields["z"]
        if rank == 1:
            raise ZeroDivisionError
        ship.exchange("upwind", part()[0])
except (PeerFailure, ZeroDivisionError) as error:
    seen["end"] = repr(error)
Path(f"{size}-{rank}.pickle").write_bytes(pickle.dumps(seen))
