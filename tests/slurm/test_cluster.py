import sys

import pytest
from support.slurm import MPIS, NODES, PLUGIN

WHO = """
from mpi4py import MPI
nodes = MPI.COMM_WORLD.gather(MPI.Get_processor_name())
if nodes: print(MPI.get_vendor()[0].replace(" ", "").lower(), *nodes)
"""


@pytest.mark.parametrize("mpi", MPIS)
def test_each_mpi_spans_the_three_nodes(cluster, mpi):
    done = cluster.run("srun", "-N3", f"--mpi={PLUGIN[mpi]}", sys.executable, "-c", WHO, mpi=mpi)
    assert done.stdout.split() == [mpi, *NODES], done.stderr
