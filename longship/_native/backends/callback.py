"""Backends whose evaluation is a Python function."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longship._native._core import ffi, lib
from longship._native.backend import NativeBackend, TensorType, length_names
from longship.errors import ResponseRejected, describe


class Refusal(Exception):
    """The request is the caller's mistake, and reaches it as a FieldError."""


class Batch(NamedTuple):
    """The request's own memory, so nothing of it may be kept."""

    inputs: list[NDArray[Any]]
    outputs: list[NDArray[Any]]
    request: Any  # an ls_identity
    threads: int
    struct: Any  # its ls_batch

    @property
    def parts(self) -> list[tuple[int, int]]:
        """The rank and the number of rows of each request that was joined, or of the only one."""
        joined = self.struct.parts[0 : self.struct.part_count] if self.struct.part_count else ()
        return [(each.rank, each.rows) for each in joined] or [
            (self.request.rank, self.struct.rows)
        ]

    @property
    def usage(self) -> Any:
        """An ls_usage, for the model to fill in."""
        return self.struct.usage


# Fills the outputs. Any exception but ResponseRejected and Refusal ends the run.
Evaluate = Callable[[Batch], None]


def callback_backend(
    evaluate: Evaluate, inputs: Sequence[TensorType], outputs: Sequence[TensorType]
) -> NativeBackend:
    handle = ffi.new_handle((evaluate, inputs, outputs, length_names((*inputs, *outputs))))
    row_bytes = sum(tensor.dtype.itemsize * tensor.width for tensor in (*inputs, *outputs))
    spec = {"model": handle, "evaluate": lib.ls_python_evaluate, "bytes_per_row": row_bytes}
    return NativeBackend(ffi.new("ls_backend *", spec), inputs, outputs, keep=handle)


def _arrays(
    pointers: Any, tensors: Sequence[TensorType], batch: Any, lengths: Sequence[str]
) -> list[NDArray[Any]]:
    arrays = []
    for i, (dtype, width, per_row, shape, _, length) in enumerate(tensors):
        rows = batch.request.lengths[lengths.index(length)] if length else batch.rows
        memory = ffi.buffer(pointers[i], (rows if per_row else 1) * width * dtype.itemsize)
        one_row = (width,) if shape is None else shape
        arrays.append(np.ndarray((rows, *one_row) if per_row else one_row, dtype, memory))
    return arrays


def ls_python_evaluate(handle: Any, batch: Any) -> int:
    evaluate, inputs, outputs, lengths = ffi.from_handle(handle)
    try:
        reads = _arrays(batch.inputs, inputs, batch, lengths)
        writes = _arrays(batch.outputs, outputs, batch, lengths)
        evaluate(Batch(reads, writes, batch.request, batch.threads, batch))
        return int(lib.LS_EVALUATED)
    except ResponseRejected as error:
        status, message = lib.LS_ANSWER_UNFIT, str(error)
    except Refusal as error:
        status, message = lib.LS_REQUEST_UNFIT, str(error)
    except BaseException as error:
        with suppress(OSError, ValueError):  # the disk may be full
            traceback.print_exception(error)  # whole, in the host's log
        status, message = lib.LS_MODEL_FAILED, describe(error, summary_length=800)
    text = message.encode(errors="backslashreplace")[: lib.LS_MESSAGE_BYTES - 1] + b"\0"
    ffi.memmove(batch.message, text, len(text))
    return int(status)


ffi.def_extern(error=lib.LS_MODEL_FAILED)(ls_python_evaluate)
