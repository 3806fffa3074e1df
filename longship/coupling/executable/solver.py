"""A solver that a command starts, and whose exit status it judges."""

import math
import os
import shlex
import signal
import socket
import time
from dataclasses import replace
from pathlib import Path

from longship._native.installed import lib_dir
from longship.coupling.executable.meeting import attendance, entries_in, too_few
from longship.errors import starting
from longship.launch.job import Job
from longship.launch.launcher import Launch, plan_launch
from longship.launch.mpi_library import MpiLibrary
from longship.launch.processes import cause_of_exit, wait_status_of
from longship.launch.rank_script import SHELL, first_failed_rank, write_rank_script
from longship.launch.signals import CANCELLING, cancelled_by
from longship.launch.stopwatch import idle_pause
from longship.launch.termination import kill_group, kill_group_on_close, start_child
from longship.launch.threads import Call, Poll
from longship.records.job_status import JobStatus
from longship.records.report import UNFINISHED, Cause, claimed_cause, read_report, reported_cause
from longship.supervisor.watchdog.first_cause import FirstCause

_SCRIPT = "{script}"  # stands for the rank script's path, which is in a folder not yet chosen
_POLL_SECONDS = 0.02
# For a watchdog, which may know better, to say why a rank has ended, or why it did not detach.
_FAILURE_SECONDS, _DETACH_SECONDS = 0.3, 2.5
_AFTER_GRACE = 0.5  # so that the watchdogs act first


def plan_solver(job: Job, library: MpiLibrary | None = None) -> Launch:
    return plan_launch(replace(job, command=[SHELL, _SCRIPT]), library)


class Solver:
    def __init__(
        self, job: Job, launch: Launch, run_dir: Path, job_status: JobStatus, **variables: str
    ) -> None:
        self._launch, self._run_dir, self._job_status = launch, run_dir, job_status
        self._name, self._ranks = os.path.basename(job.command[0]), job.ranks or 1
        self._has_launcher = launch.command[0] != SHELL
        self._is_printed = False  # the cause, by an agent or a watchdog
        # A solver that was linked against another installation must load this one's library.
        folder, script = shlex.quote(str(lib_dir())), run_dir / "solver.sh"
        prelude = f'export LD_LIBRARY_PATH={folder}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n'
        write_rank_script(job, script, job_status.exits, watched=True, prelude=prelude, **variables)
        self._link, theirs = socket.socketpair()
        with theirs, starting(launch.name):
            self._process = start_child(
                [str(script) if word == _SCRIPT else word for word in launch.command],
                cwd=job.folder,
                env=launch.environment,
                start_new_session=True,
                pass_fds=[] if self._has_launcher else [theirs.fileno()],
            )
            if not self._has_launcher:  # the shell's death would not end the solver
                kill_group_on_close(theirs, group=self._process.pid)

    def watch(self, signals: list[int], grace: float) -> Cause | None:
        """Until it has ended. Returns the first cause, which may still be on its way to disk."""
        try:
            if cause := self._first_cause(signals, grace):
                is_cancelled, cause = cause.status == "cancelled", self._claim(cause)
                if is_cancelled:
                    self._terminate()
                deadline = time.monotonic() + grace + _AFTER_GRACE
                while self._process.poll() is None and time.monotonic() < deadline:
                    if signal.SIGINT in signals:
                        break
                    time.sleep(_POLL_SECONDS)
        finally:
            kill_group(self._process.pid)
            self._process.wait()
            self._link.close()
        return cause

    def _first_cause(self, signals: list[int], grace: float) -> Cause | None:
        ending, ended_at, is_swept = Poll(self._ending), math.inf, False
        began = time.monotonic()
        while True:
            while signals:
                if (number := signals.pop(0)) in CANCELLING:
                    return cancelled_by(number)
                Call(self._job_status.stop_request.touch)
            if found := ending.answer():
                return found[0]
            if self._process.poll() is not None:
                ended_at = min(ended_at, time.monotonic())
            if not is_swept and time.monotonic() > ended_at + grace + _DETACH_SECONDS:
                is_swept = True  # the folder hangs, and the solver may have left processes
                kill_group(self._process.pid)
            running = time.monotonic() - began if ended_at == math.inf else 0
            time.sleep(idle_pause(running, _POLL_SECONDS))

    def _ending(self) -> tuple[Cause | None] | None:
        """None while the solver runs and all is well."""
        code = self._process.returncode
        if cause := claimed_cause(self._run_dir):
            return (cause,)
        if cause := self._failure(code):
            return (self._watchdogs_cause(_FAILURE_SECONDS) or self._reported() or cause,)
        return None if code is None else (self._unfinished(),)

    def _failure(self, code: int | None) -> Cause | None:
        if (cause := first_failed_rank(self._job_status.exits, self._name)) or not code:
            return cause
        hint = ". See its output: a rank may have called MPI_Abort, or exited without MPI_Finalize"
        more = hint if code > 0 and self._has_launcher else ""
        return cause_of_exit(self._launch.name, wait_status_of(code), more)

    def _reported(self) -> Cause | None:
        """A refusal by some node, though the command's own found nothing wrong, or a cause for
        which only the report had room."""
        self._is_printed = bool(cause := reported_cause(self._run_dir))
        return cause

    def _unfinished(self) -> Cause | None:
        """Of a solver that has exited with status 0."""
        come, expected = attendance(entries_in(self._job_status.meeting))
        if read_report(self._run_dir)["cause"] != UNFINISHED:
            return self._reported()
        if not come:
            text = (
                f"{self._name} ended without calling longship_attach, so it never used the model. "
                "Check that it is built with liblongship, or that its case loads the adapter."
            )
        elif come < expected:
            text = f"{self._name} ended {too_few(come, expected)}"
        elif cause := self._watchdogs_cause(_DETACH_SECONDS):
            return cause
        else:
            text = (
                "the solver's command ended before every rank had called longship_detach. "
                "If it is a script, it must wait for the solver."
            )
        return Cause("failed", text)

    def _watchdogs_cause(self, seconds: float) -> Cause | None:
        deadline = time.monotonic() + seconds
        while not (cause := claimed_cause(self._run_dir)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return cause

    def _claim(self, cause: Cause) -> Cause:
        return FirstCause(self._run_dir, cause, self._ranks, quiet=self._is_printed).cause

    def _terminate(self) -> None:
        if not self._has_launcher:  # the shell passes no signal on
            kill_group(self._process.pid, signal.SIGTERM)
        elif self._process.poll() is None:
            self._launch.signal_ranks(signal.SIGTERM, self._process.pid)
