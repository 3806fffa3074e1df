"""The supervisor's dealings with letters: it applies each once, and waits for those it needs.

A letter is answered only once it is safe in the journal, and removed only once it is answered. The
journal has its name, so one that is found again after a kill is answered again, and no more.
"""

import json
import time
from collections.abc import Callable

from longship.errors import PlanError
from longship.workflow.graph.node import listed
from longship.workflow.inbox import Inbox, letter_of, takes_letters
from longship.workflow.kernel.messages import FAILED, Command
from longship.workflow.outcome import PAUSED
from longship.workflow.recipe.instance import Answer
from longship.workflow.run_records import RunRecords
from longship.workflow.settings import Watcher

BETWEEN_LOOKS = 0.05  # seconds
_MOST_AT_ONCE = 200  # so that a flood of them cannot keep tasks waiting


class Correspondence:
    def __init__(
        self, records: RunRecords, watcher: Watcher, follow: Callable[[list[Command]], None]
    ) -> None:
        self._kernel, self._journal, self._answers = (
            records.kernel,
            records.journal,
            records.answers,
        )
        self._watcher, self._follow = watcher, follow
        self._inbox = Inbox(records.run_dir)
        self.are_possible = takes_letters(self._kernel.root)
        self._next_look, self._has_more = 0.0, False
        self._idle_since: float | None = None

    def read(self, now: float) -> None:
        if now < self._next_look and self._kernel.pending:
            return
        names, words = self._inbox.waiting(), {}
        self._has_more = len(names) > _MOST_AT_ONCE
        self._next_look = now if self._has_more else now + BETWEEN_LOOKS
        for name in names[:_MOST_AT_ONCE]:
            try:
                words[name] = self._answers.get(name) or self._apply(name)
            except PlanError as refusal:
                words[name] = str(refusal)
                self._watcher.tell(f"refused: {refusal}")
        if words:
            self._journal.flush()
            self._journal.sync()
        for name, word in words.items():
            self._inbox.answer(name, word)

    def wait(self) -> str | None:
        """The run has no task. Returns the state in which it ends, once its patience has."""
        kernel, now = self._kernel, time.monotonic()
        patience = kernel.patience() or 0.0
        if self._idle_since is None:
            self._idle_since = now
            if patience:
                wanted = [*kernel.senses.awaited(), *["an operator"] * bool(kernel.holds.nodes)]
                self._watcher.tell(f"nothing runs. Waiting {patience:g} s for {listed(wanted)}.")
        if now - self._idle_since < patience or self._has_more:
            return None
        return FAILED if kernel.holds.nodes else PAUSED

    def awaited(self) -> str | None:
        """Why the run pauses, if that is for want of an event."""
        events = not self._kernel.pending and self._kernel.senses.awaited()
        return f"it waits for the event {' or '.join(events)}" if events else None

    def tell_of_blocks(self) -> None:
        holds = self._kernel.holds
        for hold in holds.news:
            if hold in holds.nodes.get(hold.node, ()):  # or an earlier life has seen it lifted
                self._watcher.tell(f"{hold.label} is blocked, until it is retried or resolved")
        holds.news.clear()

    def _apply(self, name: str) -> str:
        document = self._inbox.read(name)
        letter, body = letter_of(document), json.dumps(document).encode()
        commands = self._kernel.step(letter)
        answer = self._answers[name] = self._kernel.answer
        self._journal.append(["letter", name], body)
        sender = f", from {letter.task}" * bool(letter.task)
        self._watcher.tell(f"{letter.verb} {letter.subject}{sender}: {answer}")
        if answer == Answer.ACCEPTED:
            self._idle_since = None
        self._follow(commands)
        return answer
