"""Builds the program of a model that sees its neighbours, from a run on a small symbolic block.

A reference's tag here is a cell, and not a row. An operation's result belongs to the cell in the
middle of its operands, and reads the others through `shift` nodes. So two cells that are computed
alike share one value, and differ only in their tags.

Near an edge there are many ways to compute a cell, and none is needed. Such a value is replaced by
a mark, which every later operation passes on. The mark names the operator that made it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship._native.backend import TensorType
from longship.compiler.ir.builder import Builder, check_size, distinct_rows, hash_weights
from longship.compiler.ir.program import NO_PARAMETERS, Node, Parameters, Values
from longship.compiler.ir.references import TAG_BITS, TAG_MASK, References, values_of
from longship.compiler.unsupported import Unsupported

_MARKED = 1 << TAG_BITS - 1
_SPANS_BLOCK = _MARKED >> 1  # of a mark: the value depends on cells at both ends of an axis
_LAST_OPERATOR = _SPANS_BLOCK - 1  # they count down, so that the first mark is the largest
# An operator with more than these does not treat its cells alike.
_MOST_PATTERNS, _MOST_OFFSETS = 50_000, 4096


class GridBuilder(Builder):
    def __init__(self, dtype: np.dtype[Any], inputs: Sequence[TensorType], axes: int) -> None:
        super().__init__(dtype, inputs)
        self._extents = np.zeros((self._end, 2, axes), np.int64)  # of the inputs that a value reads

    def block(self, sides: Sequence[int]) -> list[References]:
        """Starts a run. Each input is (width, *sides), or (width,) if it is uniform."""
        self.sides, self.rows = tuple(sides), math.prod(sides)
        self.operators: list[str] = []
        self.first_stride: int | None = None  # as an index of those
        self.too_wide: int | None = None  # likewise, one whose window is wider than the block
        # With room for twice the side, a difference of two tags is one offset.
        self._radices = tuple(2 * side for side in sides)
        if math.prod(self._radices) >= _MARKED:
            raise Unsupported(f"a block of {self.rows:,} cells is too large to follow it on")
        self.cell_tags = self._tags(np.indices(sides))
        found, first = [], 1
        for tensor in self._inputs:
            check_size(self.rows * tensor.width)
            values = np.arange(first, first := first + tensor.width) << TAG_BITS
            found.append(np.add.outer(values, self.cell_tags) if tensor.per_row else values)
        return found

    def _tags(self, coordinates: NDArray[np.int64]) -> References:
        return np.asarray(1 + np.ravel_multi_index(tuple(coordinates), self._radices))

    def _mark(self, spans_block: bool = False) -> int:
        number = _LAST_OPERATOR - len(self.operators)
        return 1 << TAG_BITS | _MARKED | _SPANS_BLOCK * spans_block | number

    def spanning_operator(self, references: References) -> str:
        """The first one that made any of them depend on both ends of an axis, or nothing."""
        tag = int((references & TAG_MASK).max())
        spans = tag & _MARKED and tag & _SPANS_BLOCK
        return self.operators[_LAST_OPERATOR - (tag & _LAST_OPERATOR)] if spans else ""

    def emit(
        self,
        operation: str,
        operands: References,
        width: int = 1,
        parameters: Parameters = NO_PARAMETERS,
    ) -> References:
        check_size(len(operands) * width)
        largest = (operands & TAG_MASK).max(axis=1, initial=0)
        if operands.shape[1] >= self.rows:  # such as a mean, which an edge's mark would hide
            largest = np.where(
                largest >= _MARKED, np.maximum(largest, self._mark(True) & TAG_MASK), largest
            )
        results = np.repeat((1 << TAG_BITS | largest)[:, None], width, axis=1)
        if (known := largest < _MARKED).any():
            anchors = self._anchors(operands[known], largest[known])
            patterns, places = distinct_rows(relative(operands[known], anchors[:, None]))
            shared = self._results_of(Node(operation, patterns, 0, width, parameters))[places]
            results[known] = np.where(is_marked(shared), shared, shared | anchors[:, None])
        return results

    def _anchors(self, operands: References, largest: References) -> References:
        tags = operands & TAG_MASK
        tags = np.where(tags == 0, largest[:, None], tags)
        anchors, apart = largest.copy(), tags.min(axis=1) < largest
        coordinates = np.array(np.unravel_index(tags[apart] - 1, self._radices))
        anchors[apart] = self._tags((coordinates.min(axis=2) + coordinates.max(axis=2)) // 2)
        return anchors

    def _results_of(self, node: Node) -> References:
        """Of a node whose operands are relative to its anchor. They have no cell yet."""
        values, steps = _split(node.operands)
        results = np.full((len(values), node.width), self._mark(spans_block=True))
        if len(values) > _MOST_PATTERNS:
            return np.full_like(results, self._mark())
        extents = self._extents_of(values, steps)
        near = (extents[:, 1] - extents[:, 0] < np.array(self.sides) - 1).all(axis=1)
        if len(np.unique(steps[near])) > _MOST_OFFSETS:
            results[near] = self._mark()
        elif near.any():
            operands = self._shifted(values[near], steps[near])
            firsts = self._singly(node._replace(operands=operands, first=self._end))
            made = firsts[:, None] + np.arange(node.width)
            if len(self._extents) < self._end:
                self._extents = np.resize(self._extents, (2 * self._end, *extents.shape[1:]))
            self._extents[made] = extents[near, None]
            results[near] = made << TAG_BITS
        return results

    def _offsets(self, steps: Values) -> Values:
        """From differences of tags, with one more axis."""
        middle = np.ravel_multi_index(self.sides, self._radices)
        return np.asarray(
            np.stack(np.unravel_index(steps + middle, self._radices), -1) - self.sides
        )

    def _extents_of(self, values: Values, steps: Values) -> Values:
        """(instances, 2, axes): the lowest and highest offsets of the inputs that each reads."""
        each = self._extents[np.maximum(values, 0)] + self._offsets(steps)[:, :, None]
        return np.stack([each[:, :, 0].min(axis=1), each[:, :, 1].max(axis=1)], axis=1)

    def _shifted(self, values: Values, steps: Values) -> Values:
        values = values.copy()
        for step in np.unique(steps[steps != 0]):
            chosen = steps == step
            distinct, places = np.unique(values[chosen], return_inverse=True)
            offset = self.parameters(self._offsets(step))
            values[chosen] = self._singly(Node("shift", distinct[:, None], self._end, 1, offset))[
                places
            ]
        return values

    def at_own_cell(self, references: References) -> tuple[Values, int]:
        """The values of `relative` references, and how many cells away they read at most."""
        values, steps = _split(references[None])
        return self._shifted(values, steps)[0], int(abs(self._extents_of(values, steps)).max())

    def grid_axes(self, x: References) -> list[int]:
        """Of (batch, channels, *axes), those that run along the block, and not within a cell."""

        def is_along_block(line: References) -> bool:
            marked, values = is_marked(line), values_of(line)
            repeats = (values[1:] == values[:-1]) & (line[1:] != line[:-1])
            return bool(marked.all() or np.any(repeats | (marked[1:] != marked[:-1])))

        return [axis for axis in range(2, x.ndim) if is_along_block(np.moveaxis(x, axis, 0))]

    def repeated(self, x: References, taps: dict[int, Values], middle: References) -> References:
        """A window's results at all positions, from those at the middle one.

        `taps` has (positions, size) places for each grid axis. A window that does not hold what the
        middle one does, moved along the block, gives a mark.
        """
        others = tuple(axis for axis in range(1, x.ndim) if axis not in taps)
        cells = np.where(is_marked(x), 0, x & TAG_MASK).max(others, keepdims=True)
        shape = [length if axis in others else 1 for axis, length in enumerate(x.shape)]
        weights = hash_weights(math.prod(shape)).reshape(shape)
        kinds = (relative(x, cells) * weights).sum(others, keepdims=True)

        def windows(array: References, outside: int) -> References:
            """With the taps on new last axes."""
            for axis, places in taps.items():
                beyond = np.full_like(array.take([0], axis), outside)
                inside = np.where((places < 0) | (places >= x.shape[axis]), -1, places)
                taken = np.concatenate([array, beyond], axis).take(inside, axis)
                array = np.moveaxis(taken, axis + 1, -1)
            return array.reshape(*array.shape[: x.ndim], -1)

        centre = tuple(
            slice(len(taps[axis]) // 2, len(taps[axis]) // 2 + 1) if axis in taps else slice(None)
            for axis in range(x.ndim)
        )
        cells, kinds = windows(cells, 0), windows(kinds, -1)
        moves = cells.max(axis=-1) - cells[centre].max(axis=-1)
        moved = np.where(cells[centre] > 0, cells[centre] + moves[..., None], 0)
        alike = ((kinds == kinds[centre]) & (cells == moved)).all(axis=-1)
        return np.where(alike | is_marked(middle), relative(middle, -moves), self._mark())


def is_marked(references: References) -> NDArray[np.bool_]:
    return np.asarray(references & _MARKED != 0)


def relative(references: References, tags: References) -> References:
    """Each that has a cell, counted from those cells."""
    own = references & TAG_MASK
    return references - np.where((own > 0) & (own < _MARKED), tags, 0)


def _split(references: References) -> tuple[Values, Values]:
    """Relative references, as their values and the differences of their tags."""
    values = values_of(references + _MARKED)
    return values, references - (values << TAG_BITS)
