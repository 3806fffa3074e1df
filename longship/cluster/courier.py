"""Carries the first cause between nodes, on a thread of each agent.

Each agent sends the supervisor exactly one message, and gets exactly one back: a cause, or None at
the end. So nothing is left unmatched for a later launch to receive. Silence is never taken for a
failure, because a solver may hold the GIL for minutes.
"""

import threading
from typing import TYPE_CHECKING

from longship.cluster.lifeline import Lifeline
from longship.cluster.mpi import load_mpi, pauses

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

_LONGEST_PAUSE = 0.1


class Courier:
    def __init__(self, agents: "Intracomm", lifeline: Lifeline) -> None:
        self._agents = agents
        self._lifeline = lifeline
        self._ending = threading.Event()
        self._given_up = False
        self._thread = threading.Thread(target=self._run, name="longship-agent", daemon=True)
        self._thread.start()

    def finish(self, seconds: float | None) -> None:
        """Waits that long for the other agents to end too."""
        self._ending.set()
        self._thread.join(seconds)
        self._given_up = True
        self._thread.join()
        self._lifeline.leave()

    def _run(self) -> None:
        mpi, agents = load_mpi(), self._agents
        peers = range(1, agents.size) if agents.rank == 0 else range(1)
        unheard = len(peers)
        sends: list[Request] = []
        for pause in pauses(_LONGEST_PAUSE):
            ending = self._ending.wait(pause)
            if self._given_up:
                return
            cause = self._lifeline.cause(0.0005 if ending else 0.0)
            while unheard and (message := agents.improbe()):
                unheard -= 1
                if news := message.recv():
                    self._lifeline.pass_on(news)
                    cause = cause or news
            if not sends and (cause or ending):
                sends = [agents.isend(cause, peer) for peer in peers]
            if sends and mpi.Request.Testall(sends) and not unheard:
                return
