"""Makes a backend of a program, and says what a row of it costs."""

from typing import NamedTuple

import numpy as np

from longship._native.backend import NativeBackend
from longship._native.backends.fused import Layout, Step, fused_backend
from longship.compiler.ir.operations import ELEMENTWISE
from longship.compiler.ir.program import Node, Parameters, Program
from longship.compiler.lowering.slots import place
from longship.compiler.passes.merging import merged

# In multiply-adds. A scalar load serves one lane, where a vector instruction serves them all.
_STORE_COST, _TRANSPOSE_COST, _LOAD_COST = 2, 6, 16
_TREE_LEVEL_COST = 24


class Lowered(NamedTuple):
    backend: NativeBackend
    steps: list[Node]
    slots: int
    weight_bytes: int


def lower(program: Program, kernel: str | None = None) -> Lowered:
    """Of a pruned program."""
    return lower_merged(merged(program), kernel)


def lower_merged(program: Program, kernel: str | None = None) -> Lowered:
    slots, count = place(program)
    tables: dict[str, dict[bytes, Parameters]] = {"matrix": {}, "trees": {}, "check": {}}
    indices: dict[bytes, int] = {}
    steps = []
    for node in program.nodes:
        arrays, index = node.parameters.arrays, 0
        kind = (
            "matrix" if node.operation in ("product", "convolution", "lookup") else node.operation
        )
        if kind in tables:
            index = indices.setdefault(node.parameters.digest, len(tables[kind]))
            tables[kind].setdefault(node.parameters.digest, node.parameters)
        has_slope = node.operation in ("leaky_relu", "elu")
        steps.append(
            Step(
                operation=node.operation,
                operands=slots[node.operands],
                width=node.width,
                target=int(slots[node.first]),
                numbers=arrays[0] if node.operation == "affine" else None,
                index=index,
                activation=node.activation,
                alpha=float(arrays[0]) if has_slope else node.slope,
            )
        )
    firsts = 1 + np.cumsum([0, *(tensor.width for tensor in program.inputs)])[:-1]
    layout = Layout(
        dtype=program.dtype,
        slot_count=count,
        constants=program.constants,
        inputs=list(zip(program.inputs, slots[firsts].tolist(), strict=True)),
        outputs=[slots[output] for output in program.outputs],
        steps=steps,
        matrices=[each.arrays for each in tables["matrix"].values()],
        forests=[each.arrays for each in tables["trees"].values()],
        messages=[each.arrays[0].tobytes() for each in tables["check"].values()],
        cost=row_cost(program),
    )
    weights = sum(array.nbytes for each in program.parameters for array in each.arrays)
    return Lowered(fused_backend(layout, kernel), list(program.nodes), count, weights)


def multiply_adds(node: Node) -> int:
    """Of one row."""
    count, arity = node.operands.shape
    each = {
        "product": arity * node.width,
        "convolution": arity * node.width,
        "dot": arity // 2,
        "dot_tile": arity,
        "multiply_add": 1,
        "affine": 1,
    }
    return int(count * each.get(node.operation, 0))


def row_cost(program: Program) -> float:
    """An estimate in multiply-adds, which sets the size of a tile and of a trial."""
    total: float = _TRANSPOSE_COST * (program.input_count + sum(map(len, program.outputs)))
    for node in program.nodes:
        if node.operation in ELEMENTWISE:
            longer = 1.5 if program.dtype == np.float64 else 1  # as its polynomials are
            total += node.size * ELEMENTWISE[node.operation].cost * longer
        elif node.operation == "trees":
            nodes, trees = len(node.parameters.arrays[0]), len(node.parameters.arrays[4])
            total += trees * np.log2(1 + nodes / max(trees, 1)) * _TREE_LEVEL_COST
        elif node.operation in ("pick", "lookup"):
            total += node.size * _LOAD_COST
        else:
            total += max(multiply_adds(node), node.operands.size) + node.size * _STORE_COST
    return float(total)
