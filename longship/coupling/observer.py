"""Tells a user's function about each exchange, from a thread that no exchange waits for."""

import threading
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields

from longship._native.client import Port
from longship.errors import describe

BACKLOG = 4096  # observations of one programme
_IDLE_SECONDS = 0.02
_LAST_SECONDS = 2.0  # to catch up when the ship closes
# An observer that computes holds the GIL, which the solver needs after each exchange.
_SHARE_OF_A_CORE, _BURST_SECONDS = 0.05, 0.05


@dataclass(frozen=True)
class Observation:
    """One exchange that the host answered."""

    programme: str
    rank: int
    exchange: int
    time: float
    time_index: int | None
    rejected: bool
    cells: int
    rows: int
    bypassed: int
    fallbacks: int
    input_bytes: int
    output_bytes: int
    retries: int
    device_bytes: int
    admission_seconds: float
    publication_seconds: float
    response_wait_seconds: float
    compute_seconds: float
    commit_seconds: float
    dropped: int


Observer = Callable[[Observation], object]


class Lookout:
    def __init__(self, observer: Observer, ports: Mapping[str, Port]) -> None:
        self._observer, self._ports = observer, ports
        self._closing = threading.Event()
        self._dismissed = self._has_failed = False
        self._thread = threading.Thread(target=self._run, name="longship-observer", daemon=True)
        self._thread.start()

    def close(self, seconds: float = _LAST_SECONDS) -> None:
        self._closing.set()
        self._thread.join(seconds)
        self._dismissed = True
        if seconds and self._thread.is_alive():
            warnings.warn(
                f"the observer had not caught up {seconds:g} s after the ship closed, so it has "
                "missed the last exchanges.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _run(self) -> None:
        allowance, last = _BURST_SECONDS, time.monotonic()
        while not self._dismissed:
            closing, began = self._closing.is_set(), time.thread_time()
            any_seen = sum(self._pass_on(name, port) for name, port in self._ports.items())
            if closing and not any_seen:
                return
            now = time.monotonic()
            allowance = min(allowance + (now - last) * _SHARE_OF_A_CORE, _BURST_SECONDS)
            allowance, last = allowance - (time.thread_time() - began), now
            if allowance < 0 or not any_seen:
                self._closing.wait(max(-allowance / _SHARE_OF_A_CORE, _IDLE_SECONDS))

    def _pass_on(self, name: str, port: Port) -> bool:
        if self._dismissed or not (seen := port.take_observation()):
            return False
        seen["programme"] = name
        if seen["time_index"] == -1:
            seen["time_index"] = None
        values = [
            seen[column.name]
            if column.name in seen
            else seen[column.name.removesuffix("_seconds")] / 1e9
            for column in fields(Observation)
        ]
        try:
            self._observer(Observation(*values))
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                text = f"the observer raised, and the run goes on: {describe(error)}"
                warnings.warn(text, RuntimeWarning, stacklevel=1)
        return True
