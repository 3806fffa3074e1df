"""Times the steps of OpenFOAM jobs that share one core, and take turns a step at a time.

While one runs, every process of the others is stopped, so all that coupling costs is charged to
the coupled job.
"""

import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from longship.bench.harness.timing import Result, Timing, interleaved, one_core
from longship.errors import LongshipError
from longship.launch.processes import all_pids, process_status
from longship.launch.termination import kill

UNTIMED_STEPS = 4  # the start, two to warm up, and the one that writes


@dataclass(frozen=True)
class StepTimes:
    """The timings, and what each job printed, are in the order of the jobs."""

    core: int
    timings: tuple[Timing, ...]
    logs: tuple[str, ...]

    def result(self, work: str) -> Result:
        """For a coupled job followed by a stock one."""
        ratio = self.timings[0].median_seconds / self.timings[1].median_seconds
        return Result(work, f"CPU {self.core} only; coupled over stock {ratio:.3f}", self.timings)


def time_steps(jobs: Mapping[str, tuple[list[str], Path]], rounds: int) -> StepTimes:
    """Each job is a command and its case, which has at least `rounds + UNTIMED_STEPS` steps."""
    with one_core() as core, ExitStack() as stack:
        started = {}
        for name, (command, case) in jobs.items():
            started[name] = stack.enter_context(closing(_Job(command, case)))
            started[name].step()
        timings = interleaved({name: job.step for name, job in started.items()}, rounds)
        return StepTimes(core, timings, tuple(job.finish() for job in started.values()))


def coupled_command(solver: str, programme_file: Path) -> list[str]:
    runner = [sys.executable, "-m", "longship", "run", "-n", "1"]
    return [*runner, "--programme", str(programme_file), "--", solver]


def run(command: list[str], case: Path) -> str:
    """Runs a program to its end, untimed, and returns what it printed."""
    with closing(_Job(command, case)) as job:
        return job.finish()


class _Job:
    """An OpenFOAM program that runs a step at a time."""

    def __init__(self, command: list[str], case: Path) -> None:
        try:
            self._process = subprocess.Popen(
                command,
                cwd=case,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise LongshipError(
                f"Cannot run {command[0]}: {error.strerror}. Put OpenFOAM's programs on PATH."
            ) from None
        self._lines = self._process.stdout or ()
        self._log: list[str] = []
        self._processes: list[int] = []

    def step(self) -> None:
        self.send(signal.SIGCONT)
        for line in self._lines:
            self._log.append(line)
            if line.startswith("ExecutionTime"):
                self._processes = self._processes or _process_tree(self._process.pid)
                return self.send(signal.SIGSTOP)
        raise self._failure()

    def finish(self) -> str:
        """All that it printed."""
        self.send(signal.SIGCONT)
        self._log.extend(self._lines)
        self._processes = []
        if self._process.wait():
            raise self._failure()
        return "".join(self._log)

    def close(self) -> None:
        with self._process:
            self.send(signal.SIGCONT)
            self._process.terminate()

    def send(self, number: int) -> None:
        for pid in self._processes:
            kill(pid, number)

    def _failure(self) -> LongshipError:
        return LongshipError(f"OpenFOAM failed. Its last lines:\n{''.join(self._log[-20:])}")


def _process_tree(pid: int) -> list[int]:
    """The process and its descendants."""
    children: dict[int, list[int]] = {}
    for each in sorted(all_pids()):
        if status := process_status(each):
            children.setdefault(int(status[1]), []).append(each)
    tree = [pid]
    for member in tree:
        tree += children.get(member, [])
    return tree
