import sys

import pytest
from support.slurm import needs_open_mpi

# The check comes before any other, so a launch of nothing shows whether it was passed.
DRIVER = """
import sys
from mpi4py import MPI
from longship import Longship, PlanError
try:
    Longship.launch([], comm=MPI.COMM_SELF if "--farm" in sys.argv else MPI.COMM_WORLD.Dup())
except PlanError as error:
    sys.stdout.write(f"{error}\\n")
"""


def said(site, line, **options):
    python = f"{sys.executable} {site.write(DRIVER)}"
    return site.run("bash", "-c", line.replace("DRIVER", python), **options).stdout.splitlines()


@pytest.mark.parametrize(
    ("line", "mpi", "remedy"),
    [
        ("srun -N2 DRIVER", "mpich", "srun --mpi=pmi2"),
        pytest.param("srun -n2 --mpi=pmi2 DRIVER", "openmpi", "--mpi=pmix", marks=needs_open_mpi),
        pytest.param(
            f"{sys.prefix}/bin/mpiexec -n 2 DRIVER", "openmpi", "own mpiexec", marks=needs_open_mpi
        ),
    ],
    ids=["no plug-in", "wrong plug-in", "wrong mpiexec"],
)
def test_copies_are_refused_with_the_remedy(login, line, mpi, remedy):
    refusals = said(login, line, mpi=mpi)
    assert len(refusals) == 2
    assert all(remedy in text and "comm=MPI.COMM_SELF" in text for text in refusals)


@pytest.mark.parametrize(
    "line",
    [
        "salloc -Q -n4 DRIVER",
        "salloc -Q -n4 srun -n1 DRIVER",
        "salloc -Q -N2 -n4 mpiexec -n 1 DRIVER",
        "srun -n2 DRIVER --farm",
    ],
)
def test_a_single_rank_that_is_meant_is_let_through(login, line):
    assert {text[:24] for text in said(login, line)} == {"launch takes a Programme"}


@pytest.mark.parametrize("outside", ["", "srun -n2"], ids=["plain", "submitted from a step"])
def test_plain_python_in_a_batch_script_is_let_through(login, outside):
    submit = """bash -c '((SLURM_PROCID)) || sbatch --parsable -n4 --wrap "DRIVER"'"""
    (job,) = said(login, f"{outside} {submit}")
    assert login.end_of(job) == "COMPLETED"
    assert login.output().startswith("launch takes a Programme")
