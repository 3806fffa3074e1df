"""The other nodes, as a watchdog sees them: with neither MPI nor any rank's help.

When a rank dies, the launcher soon kills the rest, and every watchdog sees a death. So each says
what it saw first and when, and the earliest is the cause. A node that says nothing is lost.
"""

import math
import time
from enum import Enum, auto
from pathlib import Path

from longship.launch.stopwatch import Stopwatch
from longship.records.files import exists_shared
from longship.records.node_registry import POLLS_A_SECOND, Heartbeat, NodeRegistry
from longship.records.report import (
    FIRST_CAUSE,
    INFERRED,
    Cause,
    amend_report,
    claimed_cause,
    reported_cause,
)

_ANSWER_SECONDS = 0.5
_WRITE_SECONDS = 1.0  # after which an empty claim is taken to stay so
_UNAGREED = "the earliest failure that a node saw, which may be a consequence, is"
_HEARTBEATS_A_LIMIT, _LONGEST_INTERVAL = 20, 5.0


class Doubt(Enum):
    """Whether what a watchdog has seen may only follow from something on another node."""

    NONE = auto()
    SOME = auto()  # a process has exited, or one alone was killed
    MUCH = auto()  # all of this node's ranks are being killed together


class OtherNodes:
    def __init__(
        self, run_dir: Path, registry: NodeRegistry, index: int, count: int, ranks: int
    ) -> None:
        self.pause = count / POLLS_A_SECOND
        self._run_dir, self._registry, self._count, self._ranks = run_dir, registry, count, ranks
        self._neighbour = (index + 1) % count
        self._next_poll = 0.0
        self._last_entry: Heartbeat | None = None
        self._silence = self._since_heartbeat = 0.0
        self._stopwatch = Stopwatch()
        self._empty_since = math.inf

    def claimed_elsewhere(self) -> Cause | None:
        """The first cause, if another node has claimed one."""
        if (now := time.monotonic()) < self._next_poll:
            return None
        self._next_poll = now + self.pause
        self._registry.answer_if_called()
        if not exists_shared(self._run_dir / FIRST_CAUSE):
            return None
        self._empty_since = min(self._empty_since, now)
        if (cause := claimed_cause(self._run_dir)) or now < self._empty_since + _WRITE_SECONDS:
            return cause
        text = (
            f"another node has failed, and could not write why to {self._run_dir}. See its output"
        )
        return reported_cause(self._run_dir) or Cause("failed", text)

    def stalled(self, limit: float, stopped: str) -> Cause | None:
        """Shows that this node is alive, and checks whether the next one is.

        `stopped` names this node's ranks if all are stopped. The whole job may then be suspended,
        so only a node that still runs can judge.
        """
        self._since_heartbeat += self._stopwatch.lap()
        if self._since_heartbeat < min(limit / _HEARTBEATS_A_LIMIT, _LONGEST_INTERVAL):
            return None
        passed, self._since_heartbeat = self._since_heartbeat, 0.0
        self._registry.heartbeat(stopped)
        entry = self._registry.entry(self._neighbour) or self._last_entry
        is_same = entry and self._last_entry and entry.number == self._last_entry.number
        self._silence = self._silence + passed if is_same and not stopped else 0.0
        self._last_entry = entry
        if entry and self._silence >= limit and self._registry.entry(self._neighbour) == entry:
            if entry.stopped:
                text = f"{entry.stopped} was stopped for {limit:g} s, the stall_limit"
                return Cause("failed", text)
            return Cause("failed", f"{entry.description} gave no sign of life for {limit:g} s")
        return None

    def first_cause(self, seen: Cause, when: int, doubt: Doubt) -> Cause:
        if cause := claimed_cause(self._run_dir):
            return cause
        self._registry.report_failure(seen, when)
        if doubt is Doubt.NONE:
            return self._registry.answers().earliest or seen
        deadline = time.monotonic() + _ANSWER_SECONDS
        round_number = 0
        while not self._registry.become_reader(round_number):
            round_number += 1  # in case those readers are all killed before they claim a cause
            while time.monotonic() < deadline + round_number * _ANSWER_SECONDS:
                if cause := self._claim_after_a_pause():
                    return cause
            if exists_shared(self._run_dir / FIRST_CAUSE):
                return seen  # a full disk or a kill has left it empty, and no other can follow
        reported = None
        while True:
            answers = self._registry.answers()
            first = answers.earliest or seen
            if first != reported:  # the launcher may end this process before the others answer
                guess = f"{INFERRED}{_UNAGREED}: {(reported := first).text}"
                amend_report(self._run_dir, first._replace(text=guess), self._ranks)
            if not answers.silent or time.monotonic() >= deadline:
                break
            if cause := self._claim_after_a_pause():
                return cause
        lost = self._registry.entry(answers.silent[0]) if answers.silent else None
        if not (lost and answers.all_saw_failure):
            return first
        # A launcher may kill a whole node with its watchdog, because one rank elsewhere has died.
        if doubt is Doubt.SOME:
            more = f"Then {lost.description} did not answer, and may have been lost before that"
            return first._replace(text=f"{first.text}. {more}")
        return Cause(
            "failed",
            f"{lost.description} was lost, or went down with the launcher: nothing there answered "
            "when the other ranks were ended",
        )

    def _claim_after_a_pause(self) -> Cause | None:
        time.sleep(min(self.pause, _ANSWER_SECONDS / 3))
        return claimed_cause(self._run_dir)

    def have_all_left(self) -> bool:
        return self._registry.leave(self._count)

    def deregister(self) -> None:
        self._registry.deregister()
