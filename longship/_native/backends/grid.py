"""The backend of a model with a halo. native/grids/grid.h says what its description means."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longship._native._core import ffi, lib
from longship._native.backend import ERRORS, NativeBackend, TensorType, text_of
from longship._native.dtypes import code_of
from longship._native.port_spec import FieldSpec
from longship._native.signature import Signature
from longship.errors import PeerFailure

Array = NDArray[Any]
MAX_AXES: int = lib.LS_GRID_AXES


class Taps(NamedTuple):
    stages: Array
    planes: Array
    offsets: Array  # (taps, axes)


class Stage(NamedTuple):
    fused: NativeBackend | None
    plane_count: int
    taps: Taps
    low: Array
    high: Array
    depths: Array


class Stages(NamedTuple):
    dtype: np.dtype[Any]
    stages: Sequence[Stage]
    outputs: Taps
    output_widths: Sequence[int]

    @property
    def output_types(self) -> list[TensorType]:
        return [TensorType(self.dtype, width) for width in self.output_widths]


class ChannelsFirst(NamedTuple):
    inner: NativeBackend
    margin: int
    shrinks: Sequence[Sequence[int]]  # by output, and then by axis

    @property
    def output_types(self) -> list[TensorType]:
        return [TensorType(tensor.dtype, tensor.width) for tensor in self.inner.outputs]


class Form(NamedTuple):
    """How blocks with one number of axes are evaluated."""

    method: Stages | ChannelsFirst
    longest: Sequence[int]  # the sides of a piece


class GridBackend(NativeBackend):
    def __init__(self, inputs: Sequence[TensorType], halo: int, forms: Mapping[int, Form]) -> None:
        keep: list[object] = [forms]
        outputs = next(iter(forms.values())).method.output_types
        signature = Signature(0, tuple(inputs), tuple(outputs), 0, halo, tuple(forms))
        grid = ffi.new("ls_grid *", {"signature": signature.for_c()})
        for axes, form in forms.items():
            grid.forms[axes - 1] = _described(form, keep)
        struct = ffi.new("ls_backend *")
        lib.ls_grid_backend(struct, grid)
        super().__init__(struct, inputs, outputs, (grid, keep))
        self.halo, self.grid_axes, self._grid = halo, tuple(forms), grid

    def answer_into(
        self, payload: Signature, fields: Sequence[tuple[FieldSpec, FieldSpec]]
    ) -> None:
        """For a later version. Each pair is an output's place in the payload, and in the model."""
        places = []
        for sent, _ in sorted(fields, key=lambda pair: (pair[1].tensor, pair[1].first_column)):
            tensor = payload.outputs[number := sent.tensor - len(payload.inputs)]
            columns = range(sent.first_column, sent.first_column + sent.width)
            places += [(number, column, tensor.width, code_of(tensor.dtype)) for column in columns]
        self._grid.destinations = self._destinations = ffi.new("ls_destination[]", places)

    def evaluate_block(
        self, inputs: Sequence[Array], sides: Sequence[int], is_reversed: bool = False
    ) -> list[Array]:
        """On this thread. An input is (*sides, width) or (width,). An output has no halo."""
        inner = [side - 2 * self.halo for side in sides]
        results = [np.empty((*inner, tensor.width), tensor.dtype) for tensor in self.outputs]
        workspace = ffi.from_buffer(
            self._aligned(np.dtype(np.uint8), self.struct.workspace_bytes, 1)
        )
        with _batch(self, inputs, results, sides) as batch:
            batch.request.lengths[lib.LS_REVERSED], batch.workspace = is_reversed, workspace
            for piece in range(self.struct.count_pieces(self.struct.model, batch.request)):
                batch.piece, batch.continues = piece, piece % 3  # in turn, as workers may
                _check(self.struct.evaluate(self.struct.model, batch), batch)
        return results


def shapes_on_block(
    session: NativeBackend, inputs: Sequence[Array], sides: Sequence[int]
) -> list[tuple[int, ...]]:
    """Of the outputs of ONNX Runtime."""
    shapes = ffi.new("ls_ort_shape[]", len(session.outputs))
    with _batch(session, inputs, [], sides) as batch:
        _check(lib.ls_ort_measure(session.struct, batch, shapes), batch)
    return [tuple(shape.lengths)[: shape.rank] for shape in shapes]


def evaluate_whole(
    inner: NativeBackend,
    inputs: Sequence[Array],
    sides: Sequence[int],
    shapes: Sequence[Sequence[int]],
) -> list[Array]:
    """Of a backend that takes the channels first, and whose outputs have those shapes."""
    results = [np.empty(shape, t.dtype) for shape, t in zip(shapes, inner.outputs, strict=True)]
    with _batch(inner, inputs, results, sides) as batch:
        _check(inner.struct.evaluate(inner.struct.model, batch), batch)
    return results


@contextmanager
def _batch(
    backend: NativeBackend, inputs: Sequence[Array], outputs: Sequence[Array], sides: Sequence[int]
) -> Iterator[Any]:
    """All that it points to lasts as long as the context."""
    arrays = [np.ascontiguousarray(a, t.dtype) for a, t in zip(inputs, backend.inputs, strict=True)]
    parts = {
        "request": ffi.new("ls_identity *", {"lengths": list(sides)}),
        "inputs": ffi.new("void *[]", list(map(ffi.from_buffer, arrays))),
        "outputs": ffi.new("void *[]", list(map(ffi.from_buffer, outputs))),
        "message": ffi.new("char[]", lib.LS_MESSAGE_BYTES),
        "usage": ffi.new("ls_usage *"),
    }
    yield ffi.new("ls_batch *", {**parts, "rows": math.prod(sides), "threads": 1})


def _check(status: int, batch: Any) -> None:
    if status != lib.LS_EVALUATED:
        raise ERRORS.get(status, PeerFailure)(text_of(batch.message).strip())


def _described(form: Form, keep: list[object]) -> dict[str, Any]:
    def listed(kind: str, items: Sequence[Any]) -> Any:
        keep.append(ffi.new(f"{kind}[]", items))
        return keep[-1]

    def taps(given: Taps) -> Any:
        return listed("ls_tap", list(zip(*(part.tolist() for part in given), strict=True)))

    method, longest = form.method, {"longest": list(form.longest)}
    if isinstance(method, ChannelsFirst):
        shrinks = list(map(list, method.shrinks))
        return longest | {"inner": method.inner.struct, "margin": method.margin, "shrink": shrinks}
    stages = [
        (
            stage.fused.struct if stage.fused else ffi.NULL,
            stage.plane_count,
            len(stage.taps.planes),
            taps(stage.taps),
            *(part.tolist() for part in (stage.low, stage.high, stage.depths)),
        )
        for stage in method.stages
    ]
    stencil = method.dtype.itemsize, len(stages), listed("ls_stage", stages), taps(method.outputs)
    return longest | {"stencil": listed("ls_stencil", [stencil])}
