import json
import sys
from pathlib import Path

import pytest
from support.slurm import MPIS, PLUGIN

NO_SLURM = {"PATH": str(Path(sys.executable).parent)}


def checks(site, *outside, options=(), status=0, **more):
    done = site.run(*outside, "longship", "doctor", "--json", *options, status=status, **more)
    result = json.loads(done.stdout)
    assert result["ok"] == (status == 0)
    site.until(lambda: not site.processes())
    assert not list(site.folder.iterdir())
    return {check["name"]: check for check in result["checks"]}


def test_a_workstation_needs_neither_slurm_nor_a_compiler(workstation):
    printed = workstation.run("longship", "doctor", env={**NO_SLURM, "CC": "none"}).stdout
    rows = dict(line.split()[:2] for line in printed.splitlines() if line[0] != " ")
    assert rows == {
        **dict.fromkeys(["kernels", "mpi", "launcher", "exchange"], "ok"),
        **dict.fromkeys(["compiler", "slurm"], "absent"),
    }


@pytest.mark.parametrize("mpi", MPIS)
def test_inside_an_allocation_it_tries_srun(login, mpi):
    found = checks(login, "salloc", "-Q", "-n1", mpi=mpi)
    assert {check["status"] for check in found.values()} == {"ok"}
    assert found["launcher"]["detail"].startswith(f"srun --mpi={PLUGIN[mpi]}")


@pytest.mark.parametrize("plugin", ["none", "pmix"])
def test_it_explains_a_wrong_plugin(login, plugin):
    found = checks(login, "salloc", "-Q", "-n2", env={"SLURM_MPI_TYPE": plugin}, status=1)
    assert "unset SLURM_MPI_TYPE" in found["exchange"]["remedy"]


def test_it_explains_a_missing_library(workstation):
    found = checks(workstation, env={**NO_SLURM, "MPI4PY_LIBMPI": "/no/libmpi.so"}, status=1)
    assert "/no/libmpi.so" in found["mpi"]["detail"]
    assert "pip install mpich" in found["mpi"]["remedy"]


def test_it_gives_up_on_ranks_that_hang(workstation, tmp_path_factory):
    hooks = tmp_path_factory.mktemp("hooks")
    (hooks / "sitecustomize.py").write_text(
        "import os, time\ntime.sleep(99 * ('PMI_RANK' in os.environ))"
    )
    path = f"{hooks}:{Path(__file__).parents[2]}"
    found = checks(
        workstation, options=["--timeout=1"], env={**NO_SLURM, "PYTHONPATH": path}, status=1
    )
    assert "had not ended after 1 s" in found["exchange"]["detail"]
    assert "did not start both ranks" in found["exchange"]["remedy"]
