"""Ctrl-C, and the stall limit, with no Slurm."""

import json
import os
import signal
import subprocess
import sys
import uuid

import pytest
from support.gate import eventually
from support.jobs import _TAG, kill_all, run_job, succeed, tagged_processes
from support.slurm import MPIS, mpi_environment

LOOP = """
from pathlib import Path
import numpy as np
from longship import Longship, Programme

with Longship.launch(Programme("p", np.sqrt, {"x": 1}, {"y": 1}), run_dir="run", grace=1) as ship:
    while True:
        ship.exchange("p", {"x": np.ones(9), "y": np.ones(9)})
        ship.comm.Barrier()
        Path("going").touch()
"""


@pytest.mark.parametrize("launcher", [[], ["mpiexec", "-n", "2"]], ids=["alone", "mpiexec"])
@pytest.mark.parametrize("library", MPIS)
def test_ctrl_c_ends_as_cancelled(tmp_path, library, launcher):
    tag = uuid.uuid4().hex
    environment = {
        **mpi_environment(library),
        _TAG: tag,
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    job = subprocess.Popen(
        [*launcher, sys.executable, "-c", LOOP],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        eventually((tmp_path / "going").exists)
        os.killpg(job.pid, signal.SIGINT)  # as a terminal does
        job.wait(20)
        eventually(lambda: not tagged_processes(tag), 5)
    finally:
        kill_all(tagged_processes(tag))
    assert json.loads((tmp_path / "run/report.json").read_text())["status"] == "cancelled"


STEPS = """
import sys, time
import numpy as np
from longship import Longship, Programme

def slow(x):
    time.sleep(x[0, 0])
    return x

programme = Programme("p", slow, {"x": 1}, {"y": 1})
with Longship.launch(programme, run_dir="run", grace=0.5, stall_limit=0.3) as ship:
    rank = ship.comm.rank
    ship.exchange("p", {"x": np.zeros(1), "y": np.ones(1)})
    if sys.argv[1] == "deadlock":
        ship.comm.recv(source=1 - rank)
    elif rank == 0:  # the other waits in the close meanwhile
        ship.exchange("p", {"x": np.full(1, 3.0), "y": np.ones(1)})
"""


def test_the_stall_limit_ends_a_deadlock_in_the_solver(tmp_path):
    outcome = run_job(STEPS, tmp_path, "deadlock", ranks=2, limit=30)
    assert outcome.status != 0
    assert not outcome.leftovers
    assert "made no call to its ship for 0.3 s, the stall_limit" in outcome.report["cause"]


def test_time_inside_a_call_is_no_stall(tmp_path):
    assert succeed(STEPS, tmp_path, "slow", ranks=2).report["status"] == "ok"


def test_a_handler_that_exits_on_sigterm_ends_as_cancelled(tmp_path):
    handled = "import os, signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))"
    driver = handled + LOOP.replace('Path("going").touch()', "os.kill(os.getpid(), signal.SIGTERM)")
    assert run_job(driver, tmp_path, ranks=2).report["status"] == "cancelled"
