"""The scripts in jobs/, submitted as they are."""

import re

import pytest
from support.jobs import succeed
from support.slurm import ROOT, needs_open_mpi

from longship.records.report import read_report

STEPS = "--steps", "20"


def fields(printed):
    return re.search(r"fields: (\w+)", printed)[1]


@pytest.fixture(scope="module")
def fields_of_one_process(cluster, tmp_path_factory):
    return fields(succeed(ROOT / "jobs/02_flame.py", tmp_path_factory.mktemp("one"), *STEPS).stdout)


@pytest.mark.parametrize(
    ("script", "mpi", "ranks", "hosts"),
    [
        ("one_node", "mpich", 4, ["n1"]),
        ("several_nodes", "mpich", 4, ["n1", "n2"]),
        pytest.param("several_nodes", "openmpi", 4, ["n1", "n2"], marks=needs_open_mpi),
        ("model_nodes", "mpich", 5, ["n3"]),
    ],
)
def test_the_flame_burns_alike(login, fields_of_one_process, script, mpi, ranks, hosts):
    (login.folder / "jobs").symlink_to(ROOT / "jobs")
    job = login.run("sbatch", "--parsable", f"jobs/{script}.sbatch", *STEPS, mpi=mpi).stdout.strip()
    assert login.end_of(job) == "COMPLETED", login.output()
    assert fields(login.output()) == fields_of_one_process
    report = read_report(login.folder / "runs/0001")
    assert (report["status"], report["ranks"]) == ("ok", ranks)
    assert [host["node"] for host in report["hosts"]] == hosts
    login.until(lambda: not login.processes())
