"""Questions to this node's ModelHost, between exchanges."""

import socket
import threading
import time
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any

from longship.cluster.sockets import reach_own_user
from longship.cluster.voyage import Voyage
from longship.errors import PeerFailure

_LOOK_SECONDS = 0.05


def start_asking(address: str, question: object) -> Future[Any]:
    """On a thread, because a host that has stopped would block a long question."""
    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            with socket.socket(socket.AF_UNIX) as peer:
                if not reach_own_user(peer, address):
                    raise ConnectionRefusedError
                with Connection(peer.detach()) as line:
                    line.send(question)
                    answer.set_result(line.recv())
        except (EOFError, OSError):
            answer.set_result(ConnectionError("the connection to the ModelHost was lost"))

    threading.Thread(target=ask, daemon=True).start()
    return answer


def ask_here(voyage: Voyage, address: str, question: object) -> Any:
    answer = start_asking(address, question)
    deadline = time.monotonic() + voyage.options.timeout
    while True:
        voyage.check()
        try:
            return accepted(voyage, answer.result(_LOOK_SECONDS))
        except TimeoutError:
            if time.monotonic() > deadline:
                return accepted(voyage, unanswered(voyage))


def unanswered(voyage: Voyage) -> PeerFailure:
    return PeerFailure(
        f"timed out after {voyage.options.timeout:g} s waiting for the ModelHost to read or write "
        "a model's state. If the state is large, raise timeout."
    )


def accepted(voyage: Voyage, answer: Any) -> Any:
    if isinstance(answer, ConnectionError | PeerFailure):
        raise voyage.give_up(str(answer), host_lost=isinstance(answer, ConnectionError))
    return answer
