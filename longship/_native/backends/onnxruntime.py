"""The backend that calls ONNX Runtime's C API."""

import math
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longship._native._core import ffi, lib
from longship._native.backend import NativeBackend, TensorType, text_of
from longship.errors import PeerFailure, PlanError

_LOWEST_VERSION = "1.19"
# In a shape that follows the request: its rows, or LENGTH - i for its own length number i.
ROWS: int = lib.LS_ORT_ROWS
LENGTH: int = lib.LS_ORT_LENGTH


class NamedTensor(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    onnx_type: int
    shape: tuple[int, ...]  # without the axis of the rows
    per_row: bool = True
    half_type: str | None = None
    whole_shape: tuple[int, ...] | None = None  # if all of it follows the request
    length: str | None = None

    @property
    def type(self) -> TensorType:
        width = math.prod(self.shape)
        return TensorType(self.dtype, width, self.per_row, self.shape, self.half_type, self.length)


class Workload(NamedTuple):
    """The fields of `ls_backend` that steer scheduling."""

    tile_rows: int
    bytes_per_row: int
    nanoseconds_per_row: float


class Session(NativeBackend):
    """Open on a serialized model that has no external data. It can evaluate after `arrange`."""

    def __init__(
        self,
        model: bytes,
        inputs: Sequence[NamedTensor],
        outputs: Sequence[NamedTensor],
        proven: bool,
    ) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads
        keep: list[object] = []
        library = ffi.new("char[]", os.fsencode(_library_path()))
        content = ffi.from_buffer(model)
        self._graph = graph = ffi.new("ls_ort_graph *")
        graph.library, graph.model, graph.model_bytes = library, content, len(model)
        graph.inputs, graph.input_count = _described(inputs, keep), len(inputs)
        self._outputs = _described(outputs, keep)
        graph.outputs, graph.output_count = self._outputs, len(outputs)
        graph.proven = proven
        struct = ffi.new("ls_backend *")
        message = ffi.new("char[]", lib.LS_MESSAGE_BYTES)
        if lib.ls_ort_create(struct, graph, message):
            raise PlanError(text_of(message).strip())
        super().__init__(struct, [t.type for t in inputs], [t.type for t in outputs], keep)
        for tensor, entry in zip(outputs, self._outputs, strict=True):
            if tensor.whole_shape is None:
                entry.shape = _shape([length for length in tensor.shape if length != 1])

    def output_shapes(self, inputs: Sequence[NDArray[Any]]) -> list[tuple[int, ...]]:
        """From one run. Every input has rows, and one that is not per_row gives its first."""
        rows = len(inputs[0])
        arrays = [
            np.ascontiguousarray(np.reshape(array, (rows, tensor.width)), tensor.dtype)
            for tensor, array in zip(self.inputs, inputs, strict=True)
        ]
        reads = ffi.new("void *[]", [ffi.from_buffer(array) for array in arrays])
        message = ffi.new("char[]", lib.LS_MESSAGE_BYTES)
        batch = ffi.new("ls_batch *", {"rows": rows, "inputs": reads, "message": message})
        shapes = ffi.new("ls_ort_shape[]", len(self.outputs))
        if lib.ls_ort_measure(self.struct, batch, shapes) != lib.LS_EVALUATED:
            raise PeerFailure(text_of(message).strip())
        return [tuple(shape.lengths)[: shape.rank] for shape in shapes]

    def shrink(self, cells: Sequence[Sequence[int]]) -> None:
        """By how much each output is shorter than the request, along each of its lengths."""
        for entry, lost in zip(self._outputs, cells, strict=True):
            entry.shrink[0 : len(lost)] = lost

    def arrange(self, outers: Sequence[int], workload: Workload, single_rows: bool) -> None:
        """`outers` has, for each output, the product of the axes before that of the rows."""
        for entry, outer in zip(self._outputs, outers, strict=True):
            entry.outer = outer
        self._graph.single_rows = single_rows
        for name, value in workload._asdict().items():
            setattr(self.struct, name, value)


def _shape(lengths: Sequence[int]) -> dict[str, Any]:
    return {
        "rank": len(lengths),
        "lengths": [*lengths, *[0] * lib.LS_ORT_MAX_RANK][: lib.LS_ORT_MAX_RANK],
    }


def runtime_version() -> str:
    return _library_path().name.removeprefix("libonnxruntime.so.")


def _library_path() -> Path:
    """The wheel's C library. Importing the package would load a second copy of the runtime."""
    spec = find_spec("onnxruntime")
    folders = (spec and spec.submodule_search_locations) or ()
    for folder in folders:
        for path in Path(folder).glob("capi/libonnxruntime.so*"):
            return path
    fault = "is not installed"
    if folders:
        fault = f"in {folders[0]} has no C library, which the package holds from {_LOWEST_VERSION}"
    raise PlanError(f"onnxruntime {fault}. Run: pip install 'onnxruntime>={_LOWEST_VERSION}'")


def _described(tensors: Sequence[NamedTensor], keep: list[object]) -> Any:
    if len(tensors) > lib.LS_MAX_TENSORS:
        raise PlanError(
            f"a model may have at most {lib.LS_MAX_TENSORS} inputs, and as many outputs"
        )
    described = ffi.new("ls_ort_tensor[]", len(tensors))
    for tensor, entry in zip(tensors, described, strict=True):
        if len(tensor.shape) >= lib.LS_ORT_MAX_RANK:
            raise PlanError(f"'{tensor.name}' may have at most {lib.LS_ORT_MAX_RANK} axes")
        entry.name = name = ffi.new("char[]", tensor.name.encode())
        entry.type, entry.element_bytes = tensor.onnx_type, tensor.dtype.itemsize
        entry.width, entry.per_row, entry.outer = tensor.type.width, tensor.per_row, 1
        entry.shape = _shape([0, *tensor.shape] if tensor.per_row else tensor.shape)
        if tensor.whole_shape is not None:
            entry.follows_request, entry.shape = True, _shape(tensor.whole_shape)
        keep.append(name)
    keep.append(described)
    return described
