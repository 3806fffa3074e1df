"""The C and Fortran solvers in jobs/, built and run as their comments say."""

import select
import shlex
import signal
import subprocess

import pytest
from support.compiled_jobs import call, check_mixtures, check_rod, follow, instructions, needs
from support.slurm import mpi_environment

from longship.records.report import read_report

STOPPED = 75


@pytest.mark.parametrize(
    ("source", "check"),
    [
        ("07_heat.c", check_rod),
        pytest.param("08_reactors.f90", check_mixtures, marks=needs("gfortran")),
    ],
)
def test_a_solver_stops_when_asked_and_goes_on_later(tmp_path, source, check):
    env = mpi_environment("mpich")
    *build, run = instructions(source)
    follow(build, tmp_path, env)
    *run, _, state = shlex.split(run)

    endless = [*run, "1000000000", state]
    with subprocess.Popen(endless, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as job:
        try:
            assert select.select([job.stdout], [], [], 60)[0]
            assert job.stdout.readline().startswith(b"from step 0")
            job.send_signal(signal.SIGUSR1)
            assert job.wait(timeout=60) == STOPPED
        finally:
            job.terminate()
    stopped_at = check(tmp_path / state)

    printed = call(*run, str(stopped_at + 200), state, cwd=tmp_path, env=env).stdout
    assert f"from step {stopped_at}" in printed
    assert check(tmp_path / state) == stopped_at + 200


def test_the_c_solver_runs_on_two_slurm_nodes(cluster):
    folder = cluster.folder()
    *build, submit = instructions("executable.sbatch")
    follow(build, folder, mpi_environment("mpich"))
    sbatch, script, _, state = shlex.split(submit)
    # Spinning ranks outnumber the cores here, so the steps are few.
    job = cluster.run(sbatch, "--parsable", script, 20, state, cwd=folder).stdout.strip()
    try:
        wait = f"while squeue -h -j{job} | grep -q .; do sleep 0.1; done"
        cluster.run("bash", "-c", wait, limit=120)
    finally:
        cluster.run("scancel", job)
    printed = (folder / f"slurm-{job}.out").read_text()
    assert "on 4 ranks" in printed, printed
    assert check_rod(folder / state) == 20
    report = read_report(folder / "runs/0001")
    assert (report["status"], report["ranks"]) == ("ok", 4)
    assert [host["node"] for host in report["hosts"]] == ["n1", "n2"]
