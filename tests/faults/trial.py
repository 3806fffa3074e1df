"""The fault matrix: every victim, fault and moment, on two Slurm nodes under each launcher.

    PYTHONPATH=tests python tests/faults/matrix.py COUNT [SEED] [WORD...]

runs a seeded sample of the cases that have every WORD in their name.
"""

import itertools
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from support.jobs import _TAG as TAG
from support.jobs import kill_all, tagged_processes
from support.slurm import Cluster

from longship.records.report import FIRST_CAUSE, UNFINISHED, claimed_cause

DRIVER = Path(__file__).with_name("matrix_driver.py")
GRACE, STALL_LIMIT, TICK = 1.0, 1.5, 0.1

LAUNCHERS = {
    "mpich-mpiexec": "mpiexec -n 4",
    "mpich-srun": "srun --mpi=pmi2 --kill-on-bad-exit",
    "openmpi-mpiexec": "mpiexec -n 4",
    "openmpi-srun": "srun --mpi=pmix --kill-on-bad-exit",
}
VICTIMS = ["solver rank", "supervisor rank", "host", "launcher", "node"]
SIGNALS = {
    "exception": signal.SIGUSR2,  # the driver's handlers turn these two into the fault
    "exit": signal.SIGRTMIN,
    "SIGKILL": signal.SIGKILL,
    "segfault": signal.SIGSEGV,
    "SIGSTOP": signal.SIGSTOP,
}
MOMENTS = ["start-up", "admission wait", "evaluation", "between exchanges", "shutdown"]


class Case(NamedTuple):
    launcher: str
    victim: str
    fault: str
    moment: str

    def __str__(self):
        return ", ".join(self)


# A launcher is not Python, so it has no exception. It is made to exit by SIGTERM.
CASES = [
    case
    for case in itertools.starmap(Case, itertools.product(LAUNCHERS, VICTIMS, SIGNALS, MOMENTS))
    if (case.victim, case.fault) != ("launcher", "exception")
]


def sample(count, seed):
    return random.Random(seed).sample(CASES, count)


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


class Trial:
    def __init__(self, cluster, case):
        self.cluster, self.case, self.folder = cluster, case, cluster.folder()
        self.tag = uuid.uuid4().hex
        self.environment = {
            **cluster.environment(case.launcher.partition("-")[0]),
            TAG: self.tag,
        }
        generator = random.Random(str(case))
        choices = {"supervisor rank": [0], "solver rank": [1, 2, 3]}
        self.rank = generator.choice(choices.get(case.victim, range(4)))

    def run(self):
        """Returns the seconds to detection and to the job's end, and the cause."""
        with self.under_way():
            injected = time.time()
            self.inject_fault()
            detected = self.watch()
            ended = (self.folder / "status").stat().st_mtime
            wait_until(
                lambda: not self.leftovers(), injected + self.bound() + GRACE + 2 - time.time()
            )
            assert not self.leftovers(), f"orphans: {self.leftovers()}"
            return self.check(detected and detected - injected, ended - injected)

    @contextmanager
    def under_way(self):
        """Yields the job's number once it has reached the moment."""
        job = self.submit()
        try:
            assert wait_until(self.is_there, 60), f"it never got there\n{self.output()}"
            time.sleep(0.15)
            yield job
        finally:
            self.cluster.run("scancel", job)
            kill_all(self.leftovers())

    def is_there(self):
        mark = "waiting" if self.case.moment == "admission wait" else "there"
        return len(list(self.folder.glob(f"{mark}-n?"))) == 2

    def submit(self):
        stall_limit = STALL_LIMIT if self.case.fault == "SIGSTOP" else 0
        driver = [sys.executable, DRIVER, self.case.moment, self.rank, stall_limit]
        # The script outlives its launcher, so that Slurm's clearing up cannot hide an orphan.
        script = f"""#!/bin/bash
{LAUNCHERS[self.case.launcher]} {shlex.join(map(str, driver))} &
echo $! > launcher
wait $!
echo $? > status.new; mv status.new status
{TAG}= exec sleep 60
"""
        options = ["--parsable", "--nodes=2", "--ntasks-per-node=2", "--output=output"]
        return subprocess.run(
            ["sbatch", *options],
            input=script,
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=60,
            check=True,
        ).stdout.strip()

    def read(self, name):
        return (self.folder / name).read_text().split()

    def output(self):
        with suppress(OSError):
            return (self.folder / "output").read_text(errors="replace")

    def report(self):
        return json.loads((self.folder / "run/report.json").read_text())

    def leftovers(self):
        return tagged_processes(self.tag)

    def inject_fault(self):
        victim, fault, number = self.case.victim, self.case.fault, SIGNALS[self.case.fault]
        pid, self.node = self.read(f"rank-{self.rank}")
        host, watchdog = self.read(f"host-{self.node}")
        if victim == "launcher":
            pids, number = self.read("launcher"), signal.SIGTERM if fault == "exit" else number
        elif victim == "node":
            ranks = [self.read(f"rank-{self.rank // 2 * 2 + i}")[0] for i in range(2)]
            pids = [watchdog, host, *ranks] if fault.startswith("SIG") else ranks
        else:
            pids = [host if victim == "host" else pid]
        self.pids = pids
        if (victim, fault) == ("host", "exception") and self.case.moment in MOMENTS[1:3]:
            return (self.folder / f"raise-{host}").touch()
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)

    def watch(self):
        """Until the launcher has ended. Returns when the report first had a cause."""
        detected = []

        def has_ended():
            ended = (self.folder / "status").exists()
            if not detected and self.report()["cause"] != UNFINISHED:
                detected.append((self.folder / "run/report.json").stat().st_mtime)
            return ended and (detected or not self.leftovers())

        assert wait_until(has_ended, 20), f"it hangs: {self.leftovers()}\n{self.output()}"
        # Until the cause is claimed, the report has only a first guess.
        with suppress(FileNotFoundError):
            return (self.folder / "run" / FIRST_CAUSE).stat().st_mtime
        return detected[0] if detected else None

    def bound(self):
        """Seconds for detection. A watchdog looks once a tick, when it gets a core."""
        return STALL_LIMIT + 5 * TICK if self.case.fault == "SIGSTOP" else 1.0

    def check(self, detected, ended):
        report, output = self.report(), self.output()
        assert self.read("status") != ["0"] or self.case[1:3] == ("launcher", "exit"), output
        assert ended < self.bound() + GRACE + 2, f"it ended after {ended:.2f} s\n{output}"
        for rank in range(4):
            field = np.fromfile(self.folder / f"field-{rank}")
            assert set(field) == {0 if self.case.moment == "start-up" else 3}, "a field changed"
        assert "@longship" not in self.cluster.run("cat", "/proc/net/unix").stdout
        claimed = claimed_cause(self.folder / "run") == (report["status"], report["cause"])
        if not claimed and self.may_leave_no_writer():
            assert report["status"] != "ok"
            detected = None
        else:
            assert detected is not None, f"no cause was written\n{output}"
            assert detected < self.bound(), f"detected after {detected:.2f} s"
            status, *causes = self.expected()
            assert report["status"] == status, f"{report}\n{output}"
            assert any(all(word in report["cause"] for word in words) for words in causes), (
                f"{report['cause']}\n{output}"
            )
        return detected, ended, report["cause"]

    def may_leave_no_writer(self):
        """Slurm kills every process of a step at once when its srun ends, and mpiexec uses srun
        too. With pmix it does so when a task dies."""
        launcher, victim, fault, _ = self.case
        if fault in ("exception", "SIGSTOP") or victim == "host":
            return False
        if victim == "launcher":
            return launcher != "openmpi-mpiexec"
        return launcher == "openmpi-srun" or (launcher, victim) == ("openmpi-mpiexec", "node")

    def expected(self):
        """The status, then alternative sets of words in the cause."""
        victim, fault = self.case.victim, self.case.fault
        if victim == "launcher":
            # srun answers SIGTERM by killing every task outright.
            if fault == "exit" and "mpiexec" in self.case.launcher:
                return "cancelled", ["SIGTERM"]
            return "failed", ["launcher", "stopped" if fault == "SIGSTOP" else ""]
        if victim == "node" and fault.startswith("SIG"):
            return "failed", [
                f"node {self.node}",
                "lost" if fault == "SIGKILL" else "no sign of life",
            ]
        if victim == "host":
            how = {
                "exception": "struck",
                "exit": "status 3",
                "segfault": "SIGSEGV",
                "SIGSTOP": "stopped",
            }
            return "failed", [
                how.get(fault, fault),
                "" if fault == "exception" else f"ModelHost (pid {self.pids[0]})",
            ]
        ranks = [self.rank // 2 * 2 + i for i in range(2)] if victim == "node" else [self.rank]
        # A launcher may reap a rank before its watchdog has read its status.
        how = {
            "exception": ["raised ArithmeticError: struck"],
            "exit": ["status 3", "ended without closing"],
            "SIGKILL": ["SIGKILL", "ended without closing"],
            "segfault": ["SIGSEGV"],
            "SIGSTOP": ["was stopped"],
        }
        return "failed", *([f"rank {rank} ", words] for rank in ranks for words in how[fault])


def main(count, seed="0", *words):
    cases = [case for case in sample(len(CASES), int(seed)) if all(w in str(case) for w in words)]
    failures = 0
    with Cluster() as cluster:
        for case in cases[: int(count)]:
            try:
                detected, ended, cause = Trial(cluster, case).run()
                seen = "never" if detected is None else f"{detected:.2f}"
                print(f"ok | {case} | {seen} | {ended:.2f} | {cause.splitlines()[0]}", flush=True)
            except AssertionError as error:
                failures += 1
                print(f"FAILED | {case} | {error}", flush=True)
    print(f"{failures} of {len(cases[: int(count)])} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
