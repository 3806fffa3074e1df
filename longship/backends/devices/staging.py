"""Takes a batch through one device in parts, so that the copies overlap the evaluation.

While one part is evaluated, the next is copied in and the one before is copied out. Each of the
three has a slot of buffers, which is filled again only once its answer has reached the response.
"""

import math
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from longship._native.backend import TensorType
from longship.errors import shortened

Arrays = Sequence[NDArray[Any]]
Bytes = NDArray[np.uint8]

_SLOTS = 3
_ALIGNMENT = 256  # as CUDA's own allocations have
# Only the words are common to the driver, cuBLAS, cuDNN, TorchScript and ONNX Runtime's arena.
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?memory|ALLOC_FAILED|ALLOCATION_FAILED|Failed to allocate memory"
    r"|smaller than requested bytes",
    re.IGNORECASE,
)


class DeviceFull(Exception):
    """The device is out of memory, and the batch cannot be made smaller."""


class Device(Protocol):
    """A buffer is freed with the last reference to it. A copy only starts, and gives an event."""

    name: str

    def current(self) -> AbstractContextManager[object]:
        """The other calls are made inside this, on any one thread."""

    def pinned(self, size: int) -> Bytes: ...

    def allocate(self, size: int) -> Any: ...

    def copy_in(self, target: Any, source: Bytes) -> Any: ...

    def run_after(self, event: Any) -> None:
        """Holds the next evaluation back until the event."""

    def copy_out(self, targets: Arrays, sources: Sequence[Any]) -> Any:
        """The copies follow the last evaluation."""

    def wait(self, event: Any) -> None: ...

    def drain(self) -> None:
        """Waits for all that has been started."""

    def bytes_in_use(self) -> int: ...


class Input(NamedTuple):
    values: NDArray[Any]  # in pinned memory
    offset: int  # of their copy in the device's buffer


class Output(NamedTuple):
    tensor: Any  # contiguous and on the device. No later evaluation may change it
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Answer(NamedTuple):
    outputs: Sequence[Output]
    store: Callable[[Arrays, Arrays], None]  # from the outputs' copies, to the response's rows


# Starts an evaluation, given the device's buffer, the inputs in it, and the number of rows.
Run = Callable[[Any, Sequence[Input], int], Answer]


@dataclass
class _Slot:
    pinned_in: Bytes | None = None
    on_device: Any = None
    pinned_out: Bytes | None = None
    # Of the part that is in it.
    rows: range = range(0)
    inputs: Sequence[Input] = ()
    event: Any = None
    answer: Answer | None = None
    copies: Arrays = ()


class Pipeline:
    """One copy of a model on one device. With `why_whole`, a batch is never cut."""

    def __init__(
        self, device: Device, run: Run, inputs: Sequence[TensorType], part_rows: int, why_whole: str
    ) -> None:
        self.device, self._run, self._tensors = device, run, inputs
        self.part_rows, self._why_whole = part_rows, why_whole
        self.peak_bytes = 0
        self._slots = [_Slot() for _ in range(_SLOTS)]
        self._stored = self._most_staged = 0
        self._lock = threading.Lock()

    def evaluate(self, inputs: Arrays, outputs: Arrays, rows: range) -> int:
        """Fills those rows of the outputs. Returns how often the device ran out of memory."""
        retries = 0
        with self._lock, self.device.current():
            self._stored = rows.start
            while left := range(self._stored, rows.stop):
                count = 1 if self._why_whole else math.ceil(len(left) / self.part_rows)
                size = math.ceil(len(left) / count)
                try:
                    self._stream(inputs, outputs, _cut(left, size))
                except Exception as error:
                    self.device.drain()  # a copy may still be using the buffers
                    if not is_out_of_memory(error):
                        raise
                    self._make_room(size, error)
                    retries += 1
                    continue
                if (staged := size * min(count, _SLOTS)) > self._most_staged:  # asking is slow
                    self._most_staged = staged
                    self.peak_bytes = max(self.peak_bytes, self.device.bytes_in_use())
        return retries

    def _stream(self, inputs: Arrays, outputs: Arrays, parts: Sequence[range]) -> None:
        slots = [self._slots[index % _SLOTS] for index in range(len(parts))]
        self._send(slots[0], inputs, parts[0])
        for index, slot in enumerate(slots):
            if index + 1 < len(parts):
                self._send(slots[index + 1], inputs, parts[index + 1])
            self._start(slot)
            if index:
                self._store(slots[index - 1], outputs)
        self._store(slots[-1], outputs)

    def _send(self, slot: _Slot, inputs: Arrays, rows: range) -> None:
        arrays = [
            array[rows.start : rows.stop] if tensor.per_row else array
            for array, tensor in zip(inputs, self._tensors, strict=True)
        ]
        *offsets, size = _offsets([array.nbytes for array in arrays])
        if slot.pinned_in is None or len(slot.pinned_in) < size:
            slot.pinned_in = slot.on_device = None
            slot.on_device = self.device.allocate(_with_room(size))
            slot.pinned_in = self.device.pinned(_with_room(size))
        slot.rows, slot.inputs = rows, []
        for array, offset in zip(arrays, offsets, strict=True):
            values: NDArray[Any] = np.ndarray(array.shape, array.dtype, slot.pinned_in, offset)
            values[...] = array
            slot.inputs.append(Input(values, offset))
        slot.event = self.device.copy_in(slot.on_device, slot.pinned_in[:size])

    def _start(self, slot: _Slot) -> None:
        self.device.run_after(slot.event)
        slot.answer = self._run(slot.on_device, slot.inputs, len(slot.rows))
        outputs = slot.answer.outputs
        *offsets, size = _offsets([math.prod(o.shape) * o.dtype.itemsize for o in outputs])
        if slot.pinned_out is None or len(slot.pinned_out) < size:
            slot.pinned_out = self.device.pinned(_with_room(size))
        slot.copies = [
            np.ndarray(output.shape, output.dtype, slot.pinned_out, offset)
            for output, offset in zip(outputs, offsets, strict=True)
        ]
        slot.event = self.device.copy_out(slot.copies, [output.tensor for output in outputs])

    def _store(self, slot: _Slot, outputs: Arrays) -> None:
        self.device.wait(slot.event)
        answer, slot.answer = slot.answer, None
        assert answer
        answer.store(slot.copies, [array[slot.rows.start : slot.rows.stop] for array in outputs])
        self._stored = slot.rows.stop

    def _make_room(self, rows: int, error: Exception) -> None:
        self._slots = [_Slot() for _ in range(_SLOTS)]
        if rows > 1 and not self._why_whole:
            self.part_rows = (rows + 1) // 2
            return
        problem, remedy = "one row", "Use a smaller model"
        if rows > 1:
            problem = f"a request of {rows:,} rows, which cannot be cut because {self._why_whole}"
            remedy = "Send fewer cells at a time"
        raise DeviceFull(
            f"{self.device.name} is out of memory for {problem}. {remedy}, or end what else uses "
            f"the device. ({shortened(str(error).strip(), 200)})"
        ) from None


def is_out_of_memory(error: Exception) -> bool:
    return bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))


def _cut(rows: range, size: int) -> list[range]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def _offsets(sizes: Sequence[int]) -> list[int]:
    """Where each starts, and then the total."""
    return [0, *accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]


def _with_room(size: int) -> int:
    """Pinning memory is slow, so a batch that grows a little must not need a new buffer."""
    return 1 << max(size - 1, _ALIGNMENT).bit_length()
