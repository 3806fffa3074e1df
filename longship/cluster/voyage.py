"""One rank's part in a run's processes, from the watchdog's start to everyone's leaving."""

import os
import signal
import sys
import threading
import time
from array import array
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from longship.cluster.agent import Agent
from longship.cluster.courier import Courier
from longship.cluster.last_words import on_escape
from longship.cluster.lifeline import Lifeline
from longship.cluster.mpi import Crew, load_mpi, wait_for
from longship.errors import PeerFailure, describe
from longship.plan.options import Options
from longship.records.report import Cause

if TYPE_CHECKING:
    from mpi4py.MPI import Request

# For the watchdog to act first, before a rank takes matters into its own hands.
_MARGIN = 1.0


class Voyage:
    def __init__(
        self, crew: Crew, agent: Agent | None, address: str, run_dir: Path, options: Options
    ) -> None:
        self.crew, self.agent, self.run_dir, self.options = crew, agent, run_dir, options
        self.rank, self.size = crew.everyone.rank, crew.everyone.size
        self.lifeline = Lifeline(address, self.rank, run_dir, self.size)
        self.cause: Cause | None = None
        self._failed_at = 0.0
        self._roll_call: Request | None = None
        self._first_to_know = array("i", [0])
        self._all_told = False
        self._courier = None
        if crew.agents is not None and crew.agents.size > 1:
            self._courier = Courier(crew.agents, Lifeline(address, None, run_dir, self.size))

    def failure(self, cause: Cause) -> PeerFailure:
        """The error to raise for a cause that has been recorded."""
        if self.cause is None:
            self.cause, self._failed_at = cause, time.monotonic()
        return on_escape(PeerFailure(self.cause.text), silent=True, die_after=self._die_after())

    def give_up(self, message: str, host_lost: bool) -> PeerFailure:
        known = self.cause or self.lifeline.cause(wait=2.0 if host_lost else 0.0)
        error = self.failure(known or self.lifeline.fail(Cause("failed", message)))
        # The watchdog leaves a lone process to show its own error.
        return error if known or self.size > 1 else on_escape(error, silent=False, die_after=None)

    def _die_after(self) -> float | None:
        left = self._failed_at + self.options.grace - time.monotonic()
        return max(left, 0.0) + _MARGIN if self.size > 1 else None

    def blame(self, error: BaseException) -> None:
        """Ends the run because `error` is leaving the ship's block on this rank."""
        if self.cause is not None and isinstance(error, PeerFailure):
            return
        if isinstance(error, KeyboardInterrupt):
            cause = Cause("cancelled", f"rank {self.rank} was interrupted")
        else:
            cause = Cause("failed", f"rank {self.rank} raised {describe(error)}")
        was_told = self.cause is not None
        self.failure(self.lifeline.fail(cause))
        # An error in the handling of a failure is news, and keeps its traceback.
        on_escape(error, silent=self.size > 1 and not was_told, die_after=self._die_after())

    def meet(self) -> None:
        """Collective. Waits for every rank, or raises PeerFailure: then call `abandon`.

        A rank that fails goes straight there, and so joins the meeting at which the others wait.
        """
        if wait_for(self._call_the_roll(), float("inf"), self.lifeline.cause):
            self._hear_the_roll()
        elif cause := self.lifeline.cause():
            self.failure(cause)
        if self.cause:
            raise self.failure(self.cause)

    def _call_the_roll(self) -> "Request":
        if self._roll_call is None:
            mpi = load_mpi()
            if cause := self.cause or self.lifeline.cause():
                self.failure(cause)
            self._first_to_know[0] = self.rank if self.cause else self.size
            self._roll_call = self.crew.everyone.Iallreduce(
                mpi.IN_PLACE, self._first_to_know, mpi.MIN
            )
        return self._roll_call

    def _hear_the_roll(self) -> None:
        self._roll_call = None
        if (root := self._first_to_know[0]) < self.size:
            self.failure(self.crew.everyone.bcast(self.cause, root))
            self._all_told = True

    def abandon(self) -> None:
        """Leaves a failed run. If other ranks are slow to, it returns and leaves on a thread."""
        for stream in sys.stdout, sys.stderr:  # this process may be killed from here on
            with suppress(Exception):
                stream.flush()
        if self._everyone_knows(min(_MARGIN, self.options.grace / 4)):
            self.end()
        else:
            # Not a daemon: were this rank to exit, the launcher would cut the others' grace short.
            threading.Thread(target=self._end_late, name="longship-leaving").start()

    def _everyone_knows(self, seconds: float) -> bool:
        mpi = load_mpi()
        while not self._all_told:
            if not wait_for(self._call_the_roll(), seconds, mpi.Is_finalized):
                return False
            self._hear_the_roll()
        return True

    def _end_late(self) -> None:
        if self._everyone_knows(self._die_after() or 0.0):
            self.end()
        else:
            os.kill(os.getpid(), signal.SIGKILL)

    def end(self) -> None:
        """Collective, once every rank is known to be here. Calls the watchdog off."""
        if self._courier:
            self._courier.finish()
        self.crew.disband()
        self.lifeline.leave()
        if self.agent:
            self.agent.finish()
