"""jobs/restart.sbatch, on two nodes of a real Slurm."""

import json
import re
import time
from contextlib import suppress

import pytest
from support.jobs import succeed
from support.slurm import MPIS, ROOT

STEPS = 1500


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    printed = succeed(ROOT / "jobs/02_flame.py", folder, "--steps", STEPS).stdout
    return re.search("fields: .*\nflame speed: .*\n", printed)[0]


class Job:
    def __init__(self, cluster, mpi):
        self._cluster, self.folder = cluster, cluster.folder()
        (self.folder / "jobs").symlink_to(ROOT / "jobs")
        submit = ["sbatch", "--parsable", "jobs/restart.sbatch", "--steps", STEPS]
        self.id = self.ask(*submit, mpi=mpi).strip()
        self.run_dir = self.folder / "runs" / self.id

    def ask(self, *command, **options):
        done = self._cluster.run(*command, cwd=self.folder, **options)
        assert done.returncode == 0, done.stderr + self.log
        return done.stdout

    @property
    def log(self):
        with suppress(FileNotFoundError, AttributeError):
            return (self.folder / f"slurm-{self.id}.out").read_text()
        return ""

    @property
    def report(self):
        return json.loads((self.run_dir / "report.json").read_text())

    def state(self):
        return re.search(r"JobState=(\w+)", self.ask("scontrol", "show", "job", self.id))[1]

    def wait(self, condition, pause):
        deadline = time.monotonic() + 90
        while not (found := condition()):
            assert time.monotonic() < deadline, self.log
            time.sleep(pause)
        return found

    def settled(self, *passing):
        return self.wait(lambda: (now := self.state()) not in passing and now, 0.2)


@pytest.fixture(params=MPIS)
def job(request, cluster):
    job = Job(cluster, request.param)
    yield job
    cluster.run("scancel", job.id)


def test_a_warned_job_requeues_itself_and_ends_with_the_same_bits(unbroken, job):
    job.wait(lambda: "backend:" in job.log, 0.01)
    job.ask("scancel", "--signal=USR1", job.id)  # as the warning is: to every process of the step
    assert job.settled("RUNNING", "COMPLETING") == "PENDING", job.log
    assert (job.report["status"], job.report["stopped"]) == ("ok", True)
    assert [host["node"] for host in job.report["hosts"]] == ["n1", "n2"]

    # A node refuses a job that starts again within the second in which it was requeued.
    job.ask("scontrol", "update", f"JobId={job.id}", "StartTime=now+2")
    assert job.settled("PENDING", "RUNNING", "COMPLETING") == "COMPLETED", job.log
    stopped, resumed = re.findall(r"(?:stopped|resumed) at step (\d+)", job.log)
    assert 0 < int(stopped) == int(resumed) < STEPS
    assert unbroken in job.log
    assert "stopped" not in job.report
    assert not (job.run_dir / "checkpoint.h5").exists()
