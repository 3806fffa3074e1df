"""The two ends of a datastream, as a running function sees them.

A writer may have `capacity` bytes under way. The reader gives them back as credit when it takes a
value in, and gives all that there is when its node ends.
"""

import math
import pickle
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from longship.errors import LongshipError
from longship.workflow.graph.ports import Link, Port
from longship.workflow.graph.types import Mismatch

_Value = TypeVar("_Value")
_OVERHEAD = 256  # bytes that each value counts for, beside its own
MOST_BYTES = 2**30  # of any one value, in a stream or from a task


class StreamEnded(LongshipError, EOFError):
    """The writer's node has ended, so the value will never come."""


@dataclass(eq=False)
class End:
    """One end of one link."""

    link: Link
    inbox: deque[tuple[float, bytes]] = field(default_factory=deque)
    has_ended: bool = False
    under_way: float = 0

    def hear(self, kind: str, number: float, body: bytes) -> None:
        if kind == "value":
            self.inbox.append((number, body))
        elif kind == "credit":
            self.under_way -= number
        else:
            self.has_ended = True


class Post(Protocol):
    def send(self, end: End, kind: str, number: float = 0, body: bytes = b"") -> None: ...

    def wait(self, end: End, purpose: str) -> None:
        """Returns when any end has heard anything."""


class OutStream(Generic[_Value]):
    """A parameter with this annotation is a datastream output."""

    def __init__(self, port: Port, ends: list[End], post: Post) -> None:
        self._port, self._ends, self._post = port, ends, post
        self._last: float | None = None  # an int is an iteration, and a float a time

    def write(
        self, value: _Value, *, time: float | None = None, iteration: int | None = None
    ) -> None:
        """Stamps rise, and by default count iterations from 0. Waits while the stream is full."""
        last, name = self._last, self._port.name
        stamp = _stamp(name, time, iteration)
        if stamp is None:
            stamp = 0 if last is None else int(last) + 1
        if last is not None and (type(stamp) is not type(last) or stamp <= last):
            raise LongshipError(f"the stream {name} cannot take {_told(stamp)} after {_told(last)}")
        try:
            body = _encoded(self._port.type.convert(value))
        except Mismatch as mismatch:
            raise LongshipError(f"the value for the stream {name} {mismatch}") from None
        self._last, size = stamp, len(body) + _OVERHEAD
        for end in self._ends:
            while not end.has_ended and end.under_way and end.under_way + size > end.link.capacity:
                self._post.wait(end, f"write {_told(stamp)} to the full stream {name}")
            if not end.has_ended:
                end.under_way += size
                self._post.send(end, "value", stamp, body)


class InStream(Generic[_Value]):
    """A parameter with this annotation is a datastream input. It yields (stamp, value) pairs."""

    def __init__(self, port: Port, end: End, post: Post) -> None:
        self._port, self._end, self._post = port, end, post
        self._window: deque[tuple[float, bytes]] = deque(maxlen=2)

    def read(self, *, time: float | None = None, iteration: int | None = None) -> _Value:
        """Waits until that stamp can be served, or without one for the next value.

        A time between two stamps is interpolated. No read may go back past the earlier one.
        """
        name, window = self._port.name, self._window
        wanted = _stamp(name, time, iteration)
        if wanted is None:
            self._advance("the next value")
            return self._value(window[-1][1])
        if not window:
            self._advance(_told(wanted))
        if type(window[-1][0]) is not type(wanted):
            raise LongshipError(
                f"the stream {name} has stamps like {_told(window[-1][0])}, so it cannot be read "
                f"at {_told(wanted)}"
            )
        while self._is_before(window[-1][0], wanted):
            self._advance(_told(wanted))
        for stamp, body in reversed(window):
            if not (self._is_before(stamp, wanted) or self._is_before(wanted, stamp)):
                return self._value(body)
        (early, before), (late, after) = window[0], window[-1]
        if wanted < early or isinstance(wanted, int):
            raise LongshipError(
                f"the stream {name} has no {_told(wanted)}. It has come to {_told(late)}."
            )
        if self._end.link.interpolation == "step":
            return self._value(before)
        low, high = np.asarray(_decoded(before)), np.asarray(_decoded(after))
        if low.shape != high.shape or not {low.dtype.kind, high.dtype.kind} <= set("iufc"):
            raise LongshipError(
                f"the stream {name} cannot be interpolated, which takes numbers or arrays of one "
                'shape. Link it with interpolation="step".'
            )
        share = (wanted - early) / (late - early)
        return self._typed(((1 - share) * low + share * high)[()])

    def __iter__(self) -> Iterator[tuple[float, _Value]]:
        while True:
            try:
                value = self.read()
            except StreamEnded:
                return
            yield self._window[-1][0], value

    def _is_before(self, one: float, other: float) -> bool:
        """Times that differ only by the rounding of a sum of steps are the same."""
        if isinstance(one, int):
            return one < other
        step = self._window[-1][0] - self._window[0][0]
        return other - one > max(min(1e-9 * abs(one), 1e-4 * step), 4 * math.ulp(one))

    def _advance(self, wanted: str) -> None:
        end, name = self._end, self._port.name
        while not end.inbox:
            if end.has_ended:
                last = f"at {_told(self._window[-1][0])}" if self._window else "empty"
                raise StreamEnded(f"the stream {name} ended {last}, before {wanted}")
            self._post.wait(end, f"read {wanted} from {name}")
        self._window.append(end.inbox.popleft())
        self._post.send(end, "credit", len(self._window[-1][1]) + _OVERHEAD)

    def _value(self, body: bytes) -> _Value:
        return self._typed(_decoded(body))

    def _typed(self, value: Any) -> _Value:
        try:
            converted: _Value = self._port.type.convert(value)
        except Mismatch as mismatch:
            raise LongshipError(f"a value of the stream {self._port.name} {mismatch}") from None
        return converted


def _stamp(name: str, time: object, iteration: object) -> float | None:
    if time is None and iteration is None:
        return None
    if time is None and isinstance(iteration, Integral):
        return int(iteration)
    if iteration is None and isinstance(time, Real) and math.isfinite(time):
        return float(time)
    raise LongshipError(f"for the stream {name}, give either a finite time or a whole iteration")


def _told(stamp: float) -> str:
    return f"iteration {stamp}" if isinstance(stamp, int) else f"time {stamp:.12g}"


def _encoded(value: object) -> bytes:
    """Arrays follow the pickle as they lie in memory."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps(value, 5, buffer_callback=buffers.append))]
    parts += [buffer.raw() for buffer in buffers]
    if sum(sizes := [part.nbytes for part in parts]) > MOST_BYTES:
        raise Mismatch("is larger than 1 GiB. Write it in parts")
    return b"".join([struct.pack(f"<{len(parts) + 1}I", len(parts), *sizes), *parts])


def _decoded(body: bytes) -> Any:
    (count,) = struct.unpack_from("<I", body)
    parts, rest = [], memoryview(body)[4 * (count + 1) :]
    for size in struct.unpack_from(f"<{count}I", body, 4):
        parts.append(bytearray(rest[:size]))  # the reader's own, to change as it likes
        rest = rest[size:]
    return pickle.loads(parts[0], buffers=parts[1:])
