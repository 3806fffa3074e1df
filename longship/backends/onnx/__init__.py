"""ONNX files as models.

`file` reads one, `batching` finds how it takes rows, and `loader` gives it to the compiler. What
that cannot fuse goes to `runtime`. `grid`, `graph` and `on_device` load it for a halo, for lengths
and for a GPU. They import protobuf, which is slow, so each is imported on first use.
"""

from pathlib import Path

from longship.backends.common.kind import LoadedModel, ModelKind, StatedFields
from longship.plan.spec import ProgrammeSpec


def _load(programme: ProgrammeSpec) -> LoadedModel:
    from longship.backends.onnx.loader import load_onnx

    return load_onnx(programme)


def _load_grid(programme: ProgrammeSpec) -> LoadedModel:
    from longship.backends.onnx.grid import load_onnx_grid

    return load_onnx_grid(programme)


def _load_on_device(programme: ProgrammeSpec) -> LoadedModel:
    from longship.backends.onnx.on_device import load_on_device

    return load_on_device(programme)


def _load_graph(programme: ProgrammeSpec) -> LoadedModel:
    from longship.backends.onnx.graph import load_onnx_graph

    return load_onnx_graph(programme)


def self_contained(path: Path) -> bytes:
    """The model with its external data inlined. It loads with the same digest as the file."""
    from longship.backends.onnx.file import read_model

    return read_model(path)[1]


def _stated_fields(path: Path) -> StatedFields:
    from longship.backends.onnx.stated import stated_fields

    return StatedFields(*stated_fields(path))


KIND = ModelKind(
    "onnx",
    _load,
    runs_code=False,
    backends=("fused", "onnxruntime"),
    suffixes=(".onnx",),
    read=self_contained,
    stated_fields=_stated_fields,
    load_grid=_load_grid,
    load_graph=_load_graph,
    load_on_device=_load_on_device,
)
