"""Dataflow links between two loops that run side by side, as streams with one value a turn."""

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from longship.workflow.graph.node import Node
from longship.workflow.graph.ports import Link
from longship.workflow.kernel.activation import Unfit
from longship.workflow.kernel.messages import DONE, Turns

if TYPE_CHECKING:
    from longship.workflow.kernel.elementary import Elementary
    from longship.workflow.kernel.kernel import Kernel

MOST_AHEAD = 16  # turns


@dataclass
class _Queue:
    values: deque[Any] = field(default_factory=deque)
    giver: "Elementary | None" = None  # which waits for room
    taker: "Elementary | None" = None
    has_giver: bool = True
    has_taker: bool = True


class TurnQueues:
    def __init__(self, kernel: "Kernel") -> None:
        self._kernel = kernel
        self._open: dict[Link, dict[Turns, _Queue]] = {}

    def open(self, links: list[Link], turns: Turns) -> None:
        for link in links:
            self._open.setdefault(link, {})[turns] = _Queue()

    def leave(self, links: list[Link], turns: Turns, child: Node) -> None:
        """That child of the links' scope has ended."""
        for link in (link for link in links if child in link.ends):
            queue = self._open[link][turns]
            queue.has_giver &= child is not link.ends[0]
            queue.has_taker &= child is not link.ends[1]
            self._wake(queue)
            if not (queue.has_giver or queue.has_taker):
                del self._open[link][turns]

    def take(self, taker: "Elementary") -> dict[str, Any] | None:
        """None if it must wait. It is then attempted again."""
        queues = self._queues(self._kernel.plan.takers, taker)
        for link, queue in queues.items():
            if not (queue.values or queue.has_giver):
                raise Unfit(f"the stream {link} has ended, with no value for this turn")
            if not queue.values:
                queue.taker = taker
                return None
        taken = {link.target.name: queue.values.popleft() for link, queue in queues.items()}
        for queue in queues.values():
            self._wake(queue)
        return taken

    def give(self, giver: "Elementary", outputs: dict[str, Any] | None = None) -> None:
        """Ends the giver, once there is room for another turn."""
        queues = self._queues(self._kernel.plan.givers, giver)
        for link, queue in queues.items():
            if outputs and queue.has_taker:
                queue.values.append(outputs[link.source.name])
                self._wake(queue)
        for queue in queues.values():
            if queue.has_taker and len(queue.values) > MOST_AHEAD:
                queue.giver = giver
                return
        giver.end(DONE)

    def evict(self) -> "list[Elementary]":
        """Those that wait, who then no longer do."""
        waiting: list[Elementary] = []
        for queue in (queue for queues in self._open.values() for queue in queues.values()):
            waiting += filter(None, (queue.giver, queue.taker))
            queue.giver = queue.taker = None
        return waiting

    def _queues(self, links: dict[Node, list[Link]], end: "Elementary") -> dict[Link, _Queue]:
        def queue_of(link: Link) -> _Queue:
            depth = len(next(iter(self._open[link])))
            return self._open[link][end.place.turns[:depth]]

        return {link: queue_of(link) for link in links[end.node]}

    def _wake(self, queue: _Queue) -> None:
        if queue.taker:
            self._kernel.soon(queue.taker.attempt)
        if queue.giver:
            self._kernel.soon(self.give, queue.giver)
        queue.giver = queue.taker = None
