"""Convolution and pooling, on (batch, channels, *axes)."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from longship.compiler.ir.builder import check_size
from longship.compiler.ir.grid_builder import GridBuilder
from longship.compiler.ir.references import TAG_MASK, row_tags
from longship.compiler.ir.tensor import Array, Tensor, concatenate, stack
from longship.compiler.operators.products import linear
from longship.compiler.operators.reductions import combined, mean, total
from longship.compiler.unsupported import Unsupported

# Past this, a strip of rows leaves the caches, and a runtime that takes one image at a time wins.
MAX_POSITIONS = 4096
MAX_COVERED = 1 << 21  # values that a convolution reads, over all its windows


class Window(NamedTuple):
    """How it slides along one axis."""

    size: int
    stride: int
    dilation: int
    before: int  # the padding
    after: int
    positions: int

    def taps(self) -> Array:
        """(count, size): the places that it covers."""
        starts = np.arange(self.positions)[:, None] * self.stride - self.before
        return starts + np.arange(self.size) * self.dilation

    def transposed_taps(self) -> Array:
        """The places whose windows cover each position, or -1."""
        reach = (
            np.arange(self.positions)[:, None] + self.before - np.arange(self.size) * self.dilation
        )
        return np.where(reach % self.stride == 0, reach // self.stride, -1)


def _places(taps: Sequence[Array], lengths: Sequence[int]) -> Array:
    """(positions, taps) as flat indices. One that is outside the input is -1."""
    positions = math.prod(len(each) for each in taps)
    if max(positions, math.prod(lengths)) > MAX_POSITIONS:
        raise Unsupported(
            f"works on a grid of more than {MAX_POSITIONS:,} points, and so much does not stay in "
            "cache with a row in each vector lane",
            "give each cell a smaller part of the grid",
        )
    places = np.zeros((1, 1), np.int64)
    for along, length in zip(taps, lengths, strict=True):
        outer, inner = places[:, None, :, None], along[None, :, None, :]
        joined = np.where((outer < 0) | (inner < 0) | (inner >= length), -1, outer * length + inner)
        places = joined.reshape(len(places) * len(along), -1)
    return places


def _covered(x: Tensor, places: Array, outside: Array | float = 0.0) -> Tensor:
    """(batch, channels, positions, taps)"""
    check_size(math.prod(x.shape[:2]) * places.size)
    flat = x.reshape(*x.shape[:2], -1)
    return concatenate([flat, np.broadcast_to(outside, (*x.shape[:2], 1))], 2)[:, :, places]


# From (batch, channels, *axes) and `_places`, to (batch, channels, positions).
Operator = Callable[[Tensor, Array], Tensor]


def _at_all_positions(operator: Operator, x: Tensor, taps: Sequence[Array]) -> Tensor:
    result = operator(x, _places(taps, x.shape[2:]))
    return result.reshape(x.shape[0], -1, *map(len, taps))


def _slid(
    operator: Operator, x: Tensor, windows: Sequence[Window], taps: Sequence[Array]
) -> Tensor:
    """Along a block, the window at one position stands for all that are like it."""
    builder = x.builder
    if not isinstance(builder, GridBuilder) or not (axes := builder.grid_axes(x.array)):
        return _at_all_positions(operator, x, taps)
    if builder.first_stride is None and any(windows[axis - 2].stride > 1 for axis in axes):
        builder.first_stride = len(builder.operators)
    # Its outer taps may then meet only padding, at every cell, and so leave no trace.
    if any((windows[a - 2].size - 1) * windows[a - 2].dilation >= max(builder.sides) for a in axes):
        builder.too_wide = len(builder.operators)
    near, near_taps = x, list(taps)
    for axis in axes:
        places = taps[axis - 2][len(taps[axis - 2]) // 2]
        inside = (places >= 0) & (places < x.shape[axis])
        near = near.moved(np.take, np.where(inside, places, 0), axis)
        near_taps[axis - 2] = np.where(inside, np.arange(len(places)), -1)[None]
    middle = _at_all_positions(operator, near, near_taps).references(builder)
    return Tensor(builder.repeated(x.array, {a: taps[a - 2] for a in axes}, middle), builder)


def _once_for_all_rows(operator: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Where each entry of the batch is the same function of its own row, one is enough."""
    if not x.builder or isinstance(x.builder, GridBuilder) or x.shape[0] < 2:
        return operator(x)
    tags = row_tags(x.shape[0]).reshape(-1, *[1] * (x.ndim - 1))

    def for_each_row(first: Array) -> Array:
        return np.where(first & TAG_MASK == tags[0], first & ~TAG_MASK | tags, first)

    if not np.array_equal(for_each_row(x.array[:1]), x.array) or np.any(
        (x.array[0] & TAG_MASK | tags[0]) != tags[0]
    ):
        return operator(x)
    return operator(x[:1]).moved(for_each_row)


def convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    groups: int,
    transposed: bool = False,
) -> Tensor:
    """`weights` is (outputs, inputs / groups, *sizes). If transposed, those two change places."""
    taps = [window.transposed_taps() if transposed else window.taps() for window in windows]
    by_group = weights.reshape(groups, weights.shape[0] // groups, weights.shape[1], -1)
    matrices = by_group.transpose(0, 3, 1, 2) if transposed else by_group.transpose(0, 3, 2, 1)
    width = matrices.shape[-1]

    def operator(x: Tensor, places: Array) -> Tensor:
        if x.builder and x.shape[1] * places.size > MAX_COVERED:
            raise Unsupported(
                f"reads more than {MAX_COVERED:,} values over all its windows, and so much does "
                "not stay in cache with a row in each vector lane",
                "give each cell a smaller part of the grid",
            )
        covered = _covered(x, places).reshape(x.shape[0], groups, -1, *places.shape)
        operands = covered.transpose(1, 0, 3, 4, 2).reshape(groups, x.shape[0], len(places), -1)
        parts = [
            linear(
                operands[g],
                matrices[g].reshape(-1, width),
                bias and bias[g * width : (g + 1) * width],
            )
            for g in range(groups)
        ]
        return concatenate(parts, 2).transpose(0, 2, 1)

    if weights.known is None or (bias is not None and bias.known is None):
        return _at_all_positions(operator, x, taps)
    return _once_for_all_rows(lambda x: _slid(operator, x, windows, taps), x)


def _pooled(x: Tensor, windows: Sequence[Window], pool: Operator) -> Tensor:
    return _slid(pool, x, windows, [window.taps() for window in windows])


def max_pool(x: Tensor, windows: Sequence[Window]) -> Tensor:
    return _pooled(
        x, windows, lambda x, places: combined("maximum", _covered(x, places, -math.inf), [3])
    )


def average_pool(
    x: Tensor, windows: Sequence[Window], counts_padding: bool, divisor: float | None = None
) -> Tensor:
    def counted(window: Window, length: int) -> Array:
        low, high = (-window.before, length + window.after) if counts_padding else (0, length)
        return np.asarray(((window.taps() >= low) & (window.taps() < high)).sum(axis=1))

    counts = reduce(np.multiply.outer, map(counted, windows, x.shape[2:]))
    return _pooled(x, windows, lambda x, places: total(_covered(x, places), [3])) / (
        divisor or counts
    )


def adaptive_pool(x: Tensor, counts: Sequence[int], largest: bool) -> Tensor:
    """Over the last axes, one at a time."""
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        along, length = x.moved(np.moveaxis, axis, 0), x.shape[axis]
        parts = (along[i * length // count : -(-(i + 1) * length // count)] for i in range(count))
        x = stack([combined("maximum", p, [0]) if largest else mean(p, [0]) for p in parts], axis)
    return x
