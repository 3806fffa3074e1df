"""Makes a stencil from runs of a model on symbolic blocks, if it treats all cells alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from longship._native.backend import TensorType
from longship.compiler.ir.grid_builder import GridBuilder, is_marked, relative
from longship.compiler.ir.program import Program, Values
from longship.compiler.ir.references import References
from longship.compiler.ir.rows import NeedsFloat64, Run
from longship.compiler.ir.tensor import Tensor
from longship.compiler.unsupported import Unsupported

Sides = tuple[int, ...]
# By the number of axes. Each halves four times, so that a U-Net runs, and its stride is seen.
TRIAL_SIDES = {1: (16, 64, 256, 1024), 2: (16, 32, 64, 160), 3: (16, 32, 48)}
_FEWEST_ALIKE = 3  # cells along each axis, to show that they are


class NotAStencil(Unsupported):
    """No halo would make the answer independent of the decomposition."""


class TooSmall(Exception):
    """The model cannot run on a block with these sides."""


class Stencil(NamedTuple):
    program: Program  # of one cell, with `shift` nodes
    reach: int  # the halo that it needs


class BlockRun(Run):
    builder: GridBuilder

    def __init__(self, builder: GridBuilder, sides: Sides) -> None:
        self.builder, self.sides = builder, sides
        self.inputs = [Tensor(references, builder) for references in builder.block(sides)]

    def did(self, operator: object) -> None:
        self.builder.operators.append(str(operator))


Model = Callable[[BlockRun], Sequence[Tensor]]  # gives each output as (width, *sides)


def most_reach(axes: int) -> int:
    return (TRIAL_SIDES[axes][-1] - _FEWEST_ALIKE) // 2


def build_stencil(
    inputs: Sequence[TensorType], model: Model, axes: int, only_sides: Sides | None = None
) -> Stencil:
    """In float32, unless the model needs more. `only_sides` is for a model that takes no others."""
    try:
        return _build(np.dtype(np.float32), inputs, model, axes, only_sides)
    except NeedsFloat64:
        return _build(np.dtype(np.float64), inputs, model, axes, only_sides)


def _build(
    dtype: np.dtype[np.floating],
    inputs: Sequence[TensorType],
    model: Model,
    axes: int,
    only_sides: Sides | None,
) -> Stencil:
    problem = Unsupported("it fails on small blocks")
    for sides in [only_sides] if only_sides else [(side,) * axes for side in TRIAL_SIDES[axes]]:
        builder = GridBuilder(dtype, inputs, axes)
        try:
            outputs, reach = _of_each_cell(builder, model, sides)
            if not only_sides:
                _check_on_another_block(builder, model, outputs, reach)
        except TooSmall:
            continue
        except NotAStencil as found:
            problem = found
            if builder.first_stride is None:
                continue
            raise
        except Unsupported:
            if isinstance(problem, NotAStencil):  # and now it is too large to follow
                break
            raise
        return Stencil(builder.program(outputs), reach)
    raise problem


def _check_on_another_block(
    builder: GridBuilder, model: Model, outputs: Sequence[Values], reach: int
) -> None:
    """Its sides are unequal, and some are odd."""
    side, axes = builder.sides[0], len(builder.sides)
    sides = tuple(side + (8 if axes == 3 else 16) + 1 + axis for axis in range(axes))
    try:
        others, other_reach = _of_each_cell(builder, model, sides)
    except TooSmall:
        raise NotAStencil(
            f"it runs on a block of {shown((side,) * axes)} cells, but not on {shown(sides)}",
            "let it take a block of any size",
        ) from None
    if other_reach != reach or not all(map(np.array_equal, outputs, others)):
        raise NotAStencil(
            "a cell's answer depends on the size of the block",
            "pass anything that it takes from the size, such as a spacing, as an input",
        )


def _of_each_cell(builder: GridBuilder, model: Model, sides: Sides) -> tuple[list[Values], int]:
    try:
        answers = [tensor.references(builder) for tensor in model(BlockRun(builder, sides))]
        if builder.too_wide is not None:
            raise NotAStencil(
                f"the window of {builder.operators[builder.too_wide]} is wider than {max(sides)} "
                "cells",
                f"keep its reach to {most_reach(len(sides))} cells",
            )
        found = [_of_one_output(builder, answer) for answer in answers]
    except NotAStencil:
        if builder.first_stride is None:
            raise
        raise NotAStencil(
            f"{builder.operators[builder.first_stride]} has a stride, so a cell's answer depends "
            "on where its block starts",
            "use a dilation in place of the stride",
        ) from None
    return [values for values, _ in found], max(reach for _, reach in found)


def _of_one_output(builder: GridBuilder, answer: References) -> tuple[Values, int]:
    sides, shrinks = builder.sides, shrinks_of(builder.sides, answer.shape[1:])
    inside = tuple(slice(s, side - s) for side, s in zip(sides, shrinks, strict=True))
    middle = (slice(None), *(length // 2 for length in answer.shape[1:]))
    limit = f"its reach is unbounded, or more than {(min(sides) - _FEWEST_ALIKE) // 2} cells"
    if operator := builder.spanning_operator(answer[middle]):
        raise NotAStencil(
            f"{limit}: {operator} combines cells from one end of the block to the other",
            "compute any global value in the solver, and pass it as a uniform input",
        )
    patterns = relative(answer, builder.cell_tags[inside])
    alike = (np.moveaxis(patterns, 0, -1) == patterns[middle]).all(axis=-1)
    if not is_marked(answer[middle]).any():
        values, reach = builder.at_own_cell(patterns[middle])
        reach = max(reach, *shrinks, int((_depths(sides)[inside] + 1)[~alike].max(initial=0)))
        if min(sides) - 2 * reach >= _FEWEST_ALIKE:
            return values, reach
    raise NotAStencil(
        f"a cell's answer depends on its place in the block, or {limit}",
        "pass coordinates, masks and global values as inputs, and give every cell the same weights",
    )


def _depths(sides: Sides) -> Values:
    """How many cells lie between each one and the nearest face."""
    places = np.moveaxis(np.indices(sides), 0, -1)
    return np.asarray(np.minimum(places, np.array(sides) - 1 - places).min(axis=-1))


def shrinks_of(given: Sides, answered: Sequence[int]) -> Sides:
    """How many cells an answer lacks on each side."""
    lost = [before - after for before, after in zip(given, answered, strict=True)]
    if any(cells < 0 or cells % 2 for cells in lost):
        raise NotAStencil(
            f"it answers a block of {shown(given)} cells with {shown(answered)}, and it is not "
            "clear which cells those are",
            "let it keep the block's size, or lose equally many cells on both sides",
        )
    return tuple(cells // 2 for cells in lost)


def shown(sides: Sequence[int]) -> str:
    return " x ".join(map(str, sides))
