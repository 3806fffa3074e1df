"""A model that C threads can evaluate."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longship._native._core import ffi, lib
from longship.errors import FieldError, PeerFailure, ResponseRejected

ERRORS = {lib.LS_ANSWER_UNFIT: ResponseRejected, lib.LS_REQUEST_UNFIT: FieldError}

Length = str | None  # the name of a field's own length, or None for the rows


class TensorType(NamedTuple):
    """One row-major array that a backend reads or writes. An output is float32 or float64."""

    dtype: np.dtype[Any]
    width: int
    per_row: bool = True  # else it holds uniform fields, once for the whole request
    shape: tuple[int, ...] | None = None  # of one row, if that is not (width,)
    half_type: str | None = None  # "float16" or "bfloat16", if the model narrows an input to that
    length: str | None = None  # if it has an entry for each of these, and not for each row


def length_names(tensors: Iterable[TensorType]) -> list[str]:
    """Of a backend's inputs and then its outputs, in the order of a request's `lengths`."""
    return list(dict.fromkeys(tensor.length for tensor in tensors if tensor.length))


def text_of(characters: Any) -> str:
    """A C string. One that was cut to fit its buffer may end inside a character."""
    return bytes(ffi.string(characters)).decode(errors="replace")


class NativeBackend:
    """Owns a filled-in `ls_backend *`, and `keep`: whatever that points into."""

    def __init__(
        self,
        struct: Any,
        inputs: Sequence[TensorType],
        outputs: Sequence[TensorType],
        keep: object = None,
    ) -> None:
        self.struct = struct
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.grid_axes: tuple[int, ...] = ()  # the numbers of axes that a block may have
        self._keep = keep
        self._model = ffi.gc(struct.model, struct.destroy) if struct.destroy else None

    @property
    def tile_rows(self) -> int:
        """0 if a request is evaluated whole."""
        return int(self.struct.tile_rows)

    def evaluate(
        self, inputs: Sequence[NDArray[Any]], counts: Mapping[Length, int] | None = None
    ) -> list[NDArray[Any]]:
        """Evaluate on this thread, in the tiles that a host would cut.

        Of an input that is not `per_row`, only the first row is read. `counts` is needed only for
        a length that no input has.
        """
        return self.prepared(inputs, counts)()

    def prepared(
        self, inputs: Sequence[NDArray[Any]], counts: Mapping[Length, int] | None = None
    ) -> Callable[[], list[NDArray[Any]]]:
        """A call that does no more than evaluate the tiles, so that it can be timed."""
        sizes = dict(counts or {})
        for tensor, array in zip(self.inputs, inputs, strict=True):
            sizes[tensor.length] = max(sizes.get(tensor.length, 0), len(array))
        rows = sizes[None]
        sources = [
            self._aligned(t.dtype, sizes[t.length] if t.per_row else 1, t.width)
            for t in self.inputs
        ]
        for source, array in zip(sources, inputs, strict=True):
            source[:] = np.reshape(array, (-1, source.shape[1]))[: len(source)]
        results = [self._aligned(t.dtype, sizes[t.length], t.width) for t in self.outputs]
        step, struct = self.tile_rows or max(rows, 1), self.struct
        workspace_bytes = struct.workspace_bytes + step * struct.workspace_bytes_per_row
        workspace = ffi.from_buffer(self._aligned(np.dtype(np.uint8), workspace_bytes, 1))
        lengths = [sizes[name] for name in length_names(self.inputs + self.outputs)]
        request = ffi.new("ls_identity *", {"exchange": 1, "rows": rows, "lengths": lengths})
        message = ffi.new("char[]", lib.LS_MESSAGE_BYTES)
        usage = ffi.new("ls_usage *")
        tiles = []  # each with what its batch points to
        for first in range(0, rows, step):
            parts = [array[first % max(len(array), 1) :] for array in sources]
            reads = ffi.new("void *[]", list(map(ffi.from_buffer, parts)))
            writes = ffi.new("void *[]", [ffi.from_buffer(array[first:]) for array in results])
            tile = [request, min(step, rows - first), reads, writes, workspace, message]
            tile += [usage, 1, True]
            tiles.append((ffi.new("ls_batch *", tile), (tile, sources)))

        def run() -> list[NDArray[Any]]:
            for batch, _ in tiles:
                if (status := self.struct.evaluate(self.struct.model, batch)) != lib.LS_EVALUATED:
                    raise ERRORS.get(status, PeerFailure)(text_of(message))
            return results

        return run

    def _aligned(self, dtype: np.dtype[Any], rows: int, width: int) -> NDArray[Any]:
        alignment = max(self.struct.alignment, 64)
        padded = np.zeros(rows * width * dtype.itemsize + alignment, np.uint8)
        return np.ndarray((rows, width), dtype, padded, -padded.ctypes.data % alignment)
