"""The backend that calls ONNX Runtime's C API."""

import math
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longship._native._core import ffi, lib
from longship._native.backend import NativeBackend, TensorType, text_of
from longship.errors import PlanError


class NamedTensor(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]  # the axes after the first

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, math.prod(self.row_shape))


class Workload(NamedTuple):
    """The fields of `ls_backend` that steer scheduling."""

    tile_rows: int
    bytes_per_row: int
    nanoseconds_per_row: float


def onnxruntime_backend(
    model: bytes, inputs: Sequence[NamedTensor], outputs: Sequence[NamedTensor], workload: Workload
) -> NativeBackend:
    """Open a session on a serialized model that has no external data."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads
    keep: list[object] = []
    library = ffi.new("char[]", os.fsencode(_library_path()))
    content = ffi.from_buffer(model)
    graph = {
        "library": library,
        "model": content,
        "model_bytes": len(model),
        "inputs": _described(inputs, keep),
        "outputs": _described(outputs, keep),
        "input_count": len(inputs),
        "output_count": len(outputs),
        "tile_rows": workload.tile_rows,
    }
    struct = ffi.new("ls_backend *")
    message = ffi.new("char[]", lib.LS_MESSAGE_BYTES)
    if lib.ls_ort_create(struct, ffi.new("ls_ort_graph *", graph), message):
        raise PlanError(text_of(message).strip())
    struct.bytes_per_row = workload.bytes_per_row
    struct.nanoseconds_per_row = workload.nanoseconds_per_row
    return NativeBackend(struct, [t.type for t in inputs], [t.type for t in outputs], keep)


def _library_path() -> Path:
    """The wheel's C library. Importing the package would load a second copy of the runtime."""
    spec = find_spec("onnxruntime")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in Path(folder).glob("capi/libonnxruntime.so*"):
            return path
    raise PlanError("ONNX Runtime's C library was not found: pip install --upgrade onnxruntime")


def _described(tensors: Sequence[NamedTensor], keep: list[object]) -> Any:
    if len(tensors) > lib.LS_MAX_TENSORS:
        raise PlanError(
            f"a model may have at most {lib.LS_MAX_TENSORS} inputs, and as many outputs"
        )
    described = ffi.new("ls_ort_tensor[]", len(tensors))
    for tensor, entry in zip(tensors, described, strict=True):
        if len(tensor.row_shape) >= lib.LS_ORT_MAX_RANK:
            raise PlanError(f"'{tensor.name}' may have at most {lib.LS_ORT_MAX_RANK} axes")
        entry.name = name = ffi.new("char[]", tensor.name.encode())
        entry.dtype, entry.width = tensor.dtype.itemsize, tensor.type.width
        entry.rank, entry.shape = 1 + len(tensor.row_shape), [0, *tensor.row_shape]
        keep.append(name)
    keep.append(described)
    return described
