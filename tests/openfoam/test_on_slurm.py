"""pisoFoam as a batch job on two nodes, under what `longship openfoam launcher` prints."""

import json
import os
import shlex

import pytest
from support.openfoam import Case, distance

from longship.bench.cases.openfoam.pitz_daily import smagorinsky

SOLVER = "pisoFoam", "-parallel", "-case", "case"


@pytest.fixture(scope="module")
def stock(foam, tmp_path_factory):
    case = Case(foam, tmp_path_factory.mktemp("stock") / "case", "LESModel Smagorinsky;", ranks=2)
    case.solve()
    return case.cells("nut")


def submit_with(*options):
    def start(login, variables):
        launcher = login.run("longship", "openfoam", "launcher", *options, env=variables).stdout
        assert launcher.startswith("srun ") == bool(options)
        login.run(
            *("longship", "submit", "--nodes=2", "--ranks-per-node=1", "--wait", "--run-dir=run"),
            *("--programme=nut.h5", "--solver-launcher", launcher, "--", *SOLVER),
            env=variables,
        )

    return start


def own_script(login, variables):
    script = f"""#!/bin/sh
    launcher=$(longship openfoam launcher) && echo "launcher: $launcher"
    LONGSHIP_PROGRAMME=nut.h5 LONGSHIP_RUN_DIR=run $launcher -n 2 {shlex.join(SOLVER)}
    """
    login.write(script, "job.sh")
    # `sbatch --wait` would ask only every few seconds.
    job = login.run("sbatch", "--parsable", "--nodes=2", "job.sh", env=variables).stdout.strip()
    assert login.end_of(job) == "COMPLETED", login.output()
    assert "launcher: srun " in login.output()


@pytest.mark.parametrize(
    "start",
    [submit_with(), submit_with("--launcher=srun"), own_script],
    ids=["submit with mpiexec", "submit with srun", "the user's own srun"],
)
def test_two_nodes_match_the_stock_model(foam, login, stock, start):
    case = Case(foam, login.folder / "case", "LESModel longshipNut;", ranks=2)
    case.decompose()
    smagorinsky(login.folder / "nut.onnx").save(login.folder / "nut.h5")
    # OpenFOAM's Open MPI keeps its settings: those of the cluster are for a later release.
    variables = {
        key: text
        for key, text in foam.environment.items()
        if os.environ.get(key) != text or key.startswith("OMPI_")
    }
    variables["PATH"] = f"{login.cluster.environment()['PATH']}:{foam.environment['PATH']}"
    start(login, variables)
    report = json.loads((login.folder / "run/report.json").read_text())
    assert {host["node"] for host in report["hosts"]} == {"n1", "n2"}
    assert distance(case.cells("nut"), stock) < 1e-8
