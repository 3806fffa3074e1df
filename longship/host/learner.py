"""Runs a programme's Learner from the first host, and offers what it finds to the updater."""

import os
import queue
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress

from longship.backends.common.run_warnings import warn_user
from longship.errors import PlanError
from longship.host.children import start_connected
from longship.host.served import ServedProgramme
from longship.host.training import Fitted, Order
from longship.host.updater import NEEDS_INDEX, Updater
from longship.host.version_log import VersionLog
from longship.launch.children import THREADS
from longship.launch.processes import how_it_ended, wait_status_of
from longship.launch.stopwatch import Stopwatch
from longship.launch.termination import kill_group_on_close, kill_tree
from longship.launch.threads import start_thread
from longship.records.update_requests import Swapped, UpdateRequest

_LOOK_SECONDS = 0.05
_MOST_WARNINGS = 3  # the rest are only in versions.json


class LearnerThread:
    def __init__(self, served: ServedProgramme, log: VersionLog, updater: Updater) -> None:
        assert served.programme.learn and served.recorder
        self._served, self._log, self._updater = served, log, updater
        self._learner, self._recorder = served.programme.learn, served.recorder
        self._scratch = served.folder / ".fit"
        self._trainer: _Trainer | None = None
        self._ending, self._warnings, self._has_fitted = threading.Event(), 0, False
        self._thread = start_thread("learn", self._run)

    def stop(self) -> None:
        self._ending.set()
        self._thread.join(1.0)

    def _run(self) -> None:
        served, due = self._served, self._log.last_fit + self._learner.every
        try:
            self._log.write()
            self._log.save_launched()
        except PlanError as refusal:
            return self._warn(f"nothing is learned, because version 0 cannot be saved: {refusal}")
        while not (self._ending.wait(_LOOK_SECONDS) or self._recorder.has_stopped):
            if (offered := self._recorder.offered) < due:
                continue
            if not served.versions.progress().has_no_index:
                self._recorder.flush()
                self._fit(offered)
                due = offered + self._learner.every
            elif not self._warnings:
                self._warn(f"nothing is learned, and its model is not swapped. {NEEDS_INDEX}")
        self._end_trainer()

    def _fit(self, offered: int) -> None:
        served, began = self._served, time.monotonic()
        version = served.version
        order = Order(served.launched.rebuild, served.place.run_dir, version, self._scratch)
        fitted = self._train(order)
        if fitted.outcome == "better":
            fitted = self._swap(fitted, order)
        shutil.rmtree(self._scratch, ignore_errors=True)
        seconds = round(time.monotonic() - began, 3)
        self._log.add("fits", offered=offered, seconds=seconds, **fitted._asdict())
        if fitted.outcome in ("failed", "refused") or (
            fitted.outcome in ("unfinished", "worse") and not self._has_fitted
        ):
            self._warn(f"version {version} goes on, because {fitted.reason}")
        self._has_fitted = True

    def _train(self, order: Order) -> Fitted:
        try:
            if self._trainer and self._trainer.process.poll() is not None:
                self._end_trainer()
            self._trainer = self._trainer or _Trainer(self._served.cpus)
        except OSError as error:
            return Fitted("failed", f"no process could be started for fit: {error}")
        process, timeout = self._trainer.process, self._learner.timeout
        # Importing, compiling and judging are not fit's time.
        around_fit = max(timeout, self._served.place.startup_timeout)
        try:
            self._trainer.link.send(order)
            fitted = (
                self._await(self._trainer, "fit did not start", around_fit)
                or self._await(self._trainer, "fit did not return", timeout)
                or self._await(self._trainer, "fit's model was not judged", around_fit)
            )
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(1.0)
            self._end_trainer()
            return Fitted("failed", f"fit's process {how_it_ended(wait_status_of(process.wait()))}")
        assert fitted
        return fitted

    def _await(self, trainer: "_Trainer", late: str, seconds: float) -> Fitted | None:
        """None if the trainer has gone on to its next step."""
        stopwatch = Stopwatch()
        while not trainer.link.poll(_LOOK_SECONDS):
            if self._ending.is_set():
                self._end_trainer()
                return Fitted("unfinished", "fit was still running when the run ended")
            if trainer.process.poll() is not None and not trainer.link.poll():
                raise EOFError  # a process that it has forked holds the link open
            if stopwatch.seconds() > seconds:
                self._end_trainer()
                remedy = "If it needs longer, raise the Learner's timeout."
                return Fitted("failed", f"{late} within {seconds:g} s. {remedy}")
        fitted: Fitted | None = trainer.link.recv()
        return fitted

    def _swap(self, fitted: Fitted, order: Order) -> Fitted:
        results: queue.SimpleQueue[Swapped | str] = queue.SimpleQueue()
        request = UpdateRequest(self._served.name, "learner", path=str(order.candidate))
        self._updater.offer(request, order.version, results.put)
        if isinstance(result := results.get(), str):
            return fitted._replace(outcome="refused", reason=f"fit's model was refused: {result}")
        return fitted._replace(outcome="swapped", version=result.version)

    def _end_trainer(self) -> None:
        if self._trainer:
            self._trainer.end()
            self._trainer = None

    def _warn(self, text: str) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            more = " Later problems are only in `longship report`."
            warn_user(f"{self._served.name}: {text}{more * (self._warnings == _MOST_WARNINGS)}")


class _Trainer:
    """The process in which `fit` runs, with whatever that starts."""

    def __init__(self, cpus: set[int]) -> None:
        self._owner, watched = socket.socketpair()
        with watched:
            self.process, self.link = start_connected(
                Order.__module__,
                descriptors=[watched.fileno()],
                env=os.environ | dict.fromkeys(THREADS, "1"),
                start_new_session=True,  # Linux may share a core by session, whatever the niceness
            )
            kill_group_on_close(self._owner, watched, group=self.process.pid)
        with suppress(OSError):  # it has only the CPUs of the node's first rank so far
            os.sched_setaffinity(self.process.pid, cpus)

    def end(self) -> None:
        if self.process.poll() is None:
            kill_tree(self.process.pid)
        self._owner.close()
        self.process.wait()
        self.link.close()
