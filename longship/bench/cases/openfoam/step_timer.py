"""Times the steps of OpenFOAM jobs that share one core, and take turns a step at a time.

While one runs, every process of the others is stopped, so all that coupling costs is charged to
the coupled job. Stopping and continuing wakes each thread, as no real run does, and is not timed.
"""

import os
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from longship.bench.harness.timing import Result, Timing, one_core
from longship.errors import LongshipError
from longship.launch.processes import all_pids, proc_text
from longship.launch.termination import kill

UNTIMED_STEPS = 4  # the start, two to warm up, and the one that writes
_SETTLING_SECONDS = 0.003
# Or glibc may return OpenFOAM's temporary fields to the system in every step. That costs a job up
# to a tenth of its time, or nothing, by the chance of its heap's layout.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
_MARK = "BENCHMARK_CASE"  # in the environment of all of a job's processes, whatever their parent


@dataclass(frozen=True)
class StepTimes:
    """The timings, and what each job printed, are in the order of the jobs."""

    core: int
    timings: tuple[Timing, ...]
    logs: tuple[str, ...]
    ratio: float  # of the first job's step to the second's in the same round: the median

    def result(self, work: str) -> Result:
        """For a coupled job followed by a stock one."""
        setting = f"CPU {self.core} only; coupled over stock {self.ratio:.3f}"
        return Result(work, setting, self.timings)


def time_steps(jobs: Mapping[str, tuple[list[str], Path]], rounds: int) -> StepTimes:
    """Each job is a command and its case, which has at least `rounds + UNTIMED_STEPS` steps."""
    allowed = os.sched_getaffinity(0)
    with one_core() as core, ExitStack() as stack:
        started = {}
        for name, (command, case) in jobs.items():
            started[name] = stack.enter_context(closing(_Job(command, case)))
            started[name].step()
        # On the jobs' core, this process would see a step's end only at the scheduler's next tick.
        os.sched_setaffinity(0, allowed - {core} or allowed)
        seconds = [[job.step() for job in started.values()] for _ in range(2 + rounds)][2:]
        timings = tuple(map(Timing.of, jobs, map(list, zip(*seconds, strict=True))))
        logs = tuple(job.finish() for job in started.values())
        return StepTimes(core, timings, logs, median(each[0] / each[1] for each in seconds))


def coupled_command(solver: str, programme_file: Path) -> list[str]:
    return ["env", f"LONGSHIP_PROGRAMME={programme_file}", solver]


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
                env={**os.environ, **_KEEP_MEMORY, _MARK: str(case)},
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
        self._mark = f"{_MARK}={case}"
        self._processes: list[int] = []

    def step(self) -> float:
        """Returns its seconds."""
        for pid in set(self._processes) - {self._process.pid}:
            kill(pid, signal.SIGCONT)
        time.sleep(_SETTLING_SECONDS)
        began = time.perf_counter()
        kill(self._process.pid, signal.SIGCONT)
        for line in self._lines:
            self._log.append(line)
            if line.startswith("ExecutionTime"):
                kill(self._process.pid, signal.SIGSTOP)
                seconds = time.perf_counter() - began
                self._processes = self._processes or [
                    pid for pid in all_pids() if self._mark in proc_text(pid, "environ").split("\0")
                ]
                self.send(signal.SIGSTOP)
                return seconds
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
