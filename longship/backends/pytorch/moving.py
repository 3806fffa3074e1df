"""Moves a model between devices. `to` moves its weights, but not its constants or what it names."""

import io
import re
import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from longship.backends.pytorch.files import import_torch

_ACCELERATOR = re.compile(r'value="(cuda|mps|xpu)\b|aten::cuda\(')


def move_graphs_to_cpu(module: Any) -> None:
    torch = import_torch()
    if not isinstance(module, torch.jit.ScriptModule):
        for child in module.children():
            move_graphs_to_cpu(child)
        return
    method = getattr(module, "forward", None)
    if method is None or not _ACCELERATOR.search(str(getattr(method, "inlined_graph", ""))):
        return
    _name_device(method.graph, torch.device("cpu"))


def moved_to(model: Any, device: Any) -> Any:
    """The model itself may be changed too."""
    torch = import_torch()
    with warnings.catch_warnings(action="ignore"):
        if isinstance(model, torch.export.ExportedProgram):
            return import_module("torch.export.passes").move_to_device_pass(model, device)
        return _with_constants_on(model, device, {}).to(device)


def _with_constants_on(value: Any, device: Any, seen: dict[int, tuple[Any, Any]]) -> Any:
    """What was shared stays so. Parameters are left to `to`, which keeps them parameters."""
    torch = import_torch()
    if id(value) in seen:
        return seen[id(value)][1]
    seen[id(value)] = value, value
    moved = value
    if isinstance(value, torch.jit.ScriptModule):
        torch.jit.save(value, file := io.BytesIO())  # only loading moves a graph's constants
        moved = torch.jit.load(io.BytesIO(file.getvalue()), map_location=device)
        if hasattr(moved, "forward"):
            _name_device(moved.forward.graph, device)
    elif isinstance(value, torch.nn.Module):
        _with_constants_on(vars(value), device, seen)
    elif isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
        moved = value.to(device)
    elif isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            value[key] = _with_constants_on(value[key], device, seen)
    elif type(value) is tuple:
        moved = tuple(_with_constants_on(item, device, seen) for item in value)
    seen[id(value)] = value, moved
    return moved


def _name_device(graph: Any, device: Any) -> None:
    torch = import_torch()
    torch._C._jit_pass_inline(graph)
    with graph.insert_point_guard(next(iter(graph.nodes()))):
        constant = graph.insertConstant(device)
    for node in list(_nodes(graph)):
        if node.kind() in ("aten::cuda", "aten::cpu"):
            node.output().replaceAllUsesWith(node.input())
            node.destroy()
        # Only where an operator is told the device: a comparison must keep its meaning.
        elif re.search(r"Device\?? device", schema := node.schema()):
            names = [item.name for item in torch._C.parse_schema(schema).arguments]
            node.replaceInput(names.index("device"), constant)


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)
