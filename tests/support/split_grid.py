"""A driver that splits periodic grids over its first 1, 2, 3 or 4 ranks, and joins the answers."""

import json
import math
import sys
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

from longship import Longship, Programme

world = MPI.COMM_WORLD


def with_ghosts(comm, block, halo):
    for axis in range(comm.ndim):
        before, after = comm.Shift(axis, 1)
        first = comm.sendrecv(block.take(range(halo), axis), before, source=after)
        last = comm.sendrecv(block.take(range(-halo, 0), axis), after, source=before)
        block = np.concatenate([last, block, first], axis)
    return block


def answer(ship, programme, x, edges):
    """`edges` has, for each axis, the cells at which its blocks start and end."""
    dims, halo, part = [len(each) - 1 for each in edges], programme.halo, None
    if comm := world.Create_cart(dims, periods=[True] * len(dims)):
        cells = tuple(slice(*each[i : i + 2]) for each, i in zip(edges, comm.coords, strict=True))
        block = with_ghosts(comm, x[cells], halo)
        block = np.asfortranarray(block) if comm.rank % 2 else block
        y = np.full_like(block, np.nan)
        if comm.rank == 0:
            time.sleep(0.002)  # the others come first, and linger to help
        ship.exchange(programme.name, {"x": block, "y": y})
        part = cells, y[(slice(halo, -halo),) * len(dims)]
        assert np.isfinite(y).sum() == part[1].size, "a ghost cell was written"
        comm.Free()
    else:  # it lends its core
        ship.exchange(programme.name, {"x": np.empty(0), "y": np.empty(0)})
    joined = np.full(x.shape, np.nan)
    for cells, values in world.allgather(part)[: math.prod(dims)]:
        joined[cells] = values
    return joined


for channel, cases in json.loads(Path(sys.argv[1]).read_text()).items():
    programmes = {name: Programme.load(f"{name}.h5") for name in cases}
    options = {"channel": channel, "run_dir": channel, "profile_every": 1}
    with Longship.launch(list(programmes.values()), **options) as ship:
        for name, (grid, splits) in cases.items():
            answers = [answer(ship, programmes[name], np.load(grid), edges) for edges in splits]
            if world.rank == 0:
                np.save(f"{channel}/{name}.npy", answers)
    if world.rank == 0:
        rows = {row.programme: [row.backend, row.shared_tiles] for row in ship.telemetry.model}
        Path(f"{channel}/hosts.json").write_text(json.dumps(rows))
