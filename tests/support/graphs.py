"""A message-passing network, and meshes for it."""

import warnings

import numpy as np
import torch

from longship import Field

EDGES = Field(2, dtype="int64", length="edges")
INPUTS = {"x": 3, "edge_index": EDGES, "edge_attr": Field(2, length="edges")}
OUTPUTS = {"y": 3, "flux": Field(1, length="edges")}
ROUNDS = 2


class Network(torch.nn.Module):
    """As PyTorch Geometric's users write one, with edge_index as (2, edges)."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.rounds = torch.nn.ModuleList(torch.nn.Linear(8, 3) for _ in range(ROUNDS))
        self.flux = torch.nn.Linear(3, 1)

    def forward(self, x, edge_index, edge_attr):
        src, dst = edge_index[0], edge_index[1]
        flux = self.flux(x[src] - x[dst])
        for layer in self.rounds:
            messages = layer(torch.cat([x[src], x.index_select(0, dst), edge_attr], 1)).tanh()
            x = x + torch.zeros_like(x).scatter_add(0, dst[:, None].expand_as(messages), messages)
        return x, flux


def mesh(cells, edges, seed=0):
    """As a solver holds it. Each edge joins two cells whose numbers are near."""
    rng = np.random.default_rng(seed)
    src = rng.integers(cells, size=edges)
    dst = (src + rng.integers(1, 4, edges)) % cells
    fields = {"x": rng.normal(size=(cells, 3)), "edge_index": np.column_stack([src, dst])}
    return fields | {"edge_attr": rng.normal(size=(edges, 2))}


def tensors(fields):
    x, edge_index, edge_attr = (torch.tensor(fields[name]) for name in INPUTS)
    return x.float(), edge_index.T.contiguous(), edge_attr.float()


def in_pytorch(fields):
    with torch.no_grad():
        return [tensor.numpy() for tensor in Network()(*tensors(fields))]


def export(module, example, path, open_axes, outputs=("y",), **options):
    """`open_axes` has each input's, by its name."""
    if options.setdefault("dynamo", False):
        options["dynamic_shapes"] = tuple(open_axes.values())
    else:
        options["dynamic_axes"] = open_axes
    names = {"input_names": list(open_axes), "output_names": list(outputs)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), example, path, verbose=False, **names, **options)
    return path


def export_network(path, **options):
    axes = {"x": {0: "cells"}, "edge_index": {1: "edges"}, "edge_attr": {0: "edges"}}
    return export(Network(), tensors(mesh(7, 11)), path, axes, OUTPUTS, **options)
