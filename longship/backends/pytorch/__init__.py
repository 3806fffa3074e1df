"""PyTorch modules and files as models. Importing this does not import torch.

`files` reads and pickles them, `forward` finds out how one is called, `runner` calls it,
`trial` tries it out, `compiling` records it unless it has `effects`, and `loader` makes the
backend. `grid`, `graph` and `on_device` do so for a halo, for lengths and for a GPU.
"""

from pathlib import Path

from longship.backends.common.kind import LoadedModel, ModelKind, StatedFields
from longship.backends.pytorch.files import import_torch, is_pytorch, reduce_pytorch
from longship.plan.spec import ProgrammeSpec


def _load(programme: ProgrammeSpec) -> LoadedModel:
    import_torch()
    from longship.backends.pytorch.loader import load_pytorch  # no other model waits for this

    return load_pytorch(programme)


def _load_grid(programme: ProgrammeSpec) -> LoadedModel:
    import_torch()
    from longship.backends.pytorch.grid import load_pytorch_grid

    return load_pytorch_grid(programme)


def _load_on_device(programme: ProgrammeSpec) -> LoadedModel:
    import_torch()
    from longship.backends.pytorch.on_device import load_on_device

    return load_on_device(programme)


def _load_graph(programme: ProgrammeSpec) -> LoadedModel:
    import_torch()
    from longship.backends.pytorch.graph import load_pytorch_graph

    return load_pytorch_graph(programme)


def _stated_fields(path: Path) -> StatedFields:
    from longship.backends.pytorch.stated import stated_fields

    return stated_fields(path)


KIND = ModelKind(
    "pytorch",
    _load,
    backends=("fused", "python"),
    stores_program=lambda _: True,
    accepts=is_pytorch,
    reduce=reduce_pytorch,
    suffixes=(".pt", ".pth", ".pt2", ".ptc", ".ts", ".torchscript", ".jit", ".ckpt"),
    stated_fields=_stated_fields,
    load_grid=_load_grid,
    load_graph=_load_graph,
    load_on_device=_load_on_device,
)
