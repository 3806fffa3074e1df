import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support import networks

from longship import Programme


@pytest.fixture
def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


@pytest.fixture
def folder(world):
    """One folder that all ranks share."""
    path = Path(world.bcast(tempfile.mkdtemp() if world.rank == 0 else None))
    yield path
    world.Barrier()
    if world.rank == 0:
        shutil.rmtree(path)


@pytest.fixture
def node(world):
    from mpi4py import MPI

    comm = world.Split_type(MPI.COMM_TYPE_SHARED)
    yield comm
    comm.Free()


@pytest.fixture
def own_cpu(node):
    """Pins this rank, as a launcher would."""
    allowed = sorted(os.sched_getaffinity(0))
    cpu = allowed[node.rank % len(allowed)]
    os.sched_setaffinity(0, {cpu})
    yield cpu
    os.sched_setaffinity(0, allowed)


@pytest.fixture
def network(world, folder):
    if world.rank == 0:
        networks.save(networks.dense_network([9, 64, 64, 1]), folder / "m.onnx")
    world.Barrier()
    return Programme("net", folder / "m.onnx", {"x": 9}, {"y": 1})
