"""A solver's memory: one block of bytes, in which each array is a section of a larger one."""

import math
from typing import NamedTuple

import numpy as np
from combinations.cases import WIDTHS

REALS = ["f8", "f4"]
IN_FORTRAN = [*REALS, *REALS, "i4", "i2"]
ELSEWHERE = [*IN_FORTRAN, "f2", ">f8", ">i4", "u1", "i8"]


class Array(NamedTuple):
    dtype: np.dtype
    start: int  # of the larger array, in bytes
    axes: list  # for each: the larger array's extent, and the section's first, count and step
    strides: list  # of the larger array, in bytes
    cell_axes: list

    @property
    def first_byte(self):
        steps = zip(self.axes, self.strides, strict=True)
        return self.start + sum(axis[1] * stride for axis, stride in steps)

    @property
    def steps(self):
        return [axis[3] * stride for axis, stride in zip(self.axes, self.strides, strict=True)]

    def view(self, block):
        """With the cells first."""
        shape = [axis[2] for axis in self.axes]
        array = np.ndarray(shape, self.dtype, block, self.first_byte, self.steps)
        return np.moveaxis(array, self.cell_axes, range(len(self.cell_axes)))

    def line(self, name):
        """As solver.c and solver.f90 read it."""
        code = {"f": 0, "i": 0x100, "u": 0x200, "b": 0x300}[self.dtype.kind] + self.dtype.itemsize
        code += 0x1000 * (not self.dtype.isnative)
        head = name, code, self.start, self.first_byte, len(self.axes), len(self.cell_axes)
        axes = (n for axis, step in zip(self.axes, self.steps, strict=True) for n in (*axis, step))
        return " ".join(map(str, (*head, *axes, *self.cell_axes)))


def lay_out(case, rng, edges, listed):
    """Returns the arrays and the block's size. `listed` is the length of a list of active cells."""
    is_fortran, arrays, size = case.language == "Fortran", {}, 0
    is_plain = rng.random() < 0.25  # whole arrays of one type have paths of their own
    inputs, outputs = IN_FORTRAN if is_fortran else ELSEWHERE, REALS
    if is_plain:
        inputs = outputs = [rng.choice(REALS)]

    def add(name, dtypes, cells, value=(), *, moves=True):
        nonlocal size
        dtype, rank = np.dtype(str(rng.choice(dtypes))), len(cells) + len(value)
        cell_axes = list(range(len(cells)))
        if is_fortran and moves and is_plain:
            cell_axes = [len(value) + axis for axis in cell_axes]
        elif moves and not is_plain and rng.random() < 0.6:
            cell_axes = rng.permutation(rank)[: len(cells)].tolist()
        lengths, rest = dict(zip(cell_axes, cells, strict=True)), iter(value)
        axes = []
        for count in [lengths[axis] if axis in lengths else next(rest) for axis in range(rank)]:
            step, margin = (1, 0) if is_plain else (rng.choice([1, 1, 1, 2, -1]), rng.integers(2))
            first = margin + max(count - 1, 0) * (step < 0)
            axes.append((max(count * abs(step) + 2 * margin, 1), first, count, step))
        order = range(rank) if is_fortran else range(rank)[::-1]
        if not (is_fortran or is_plain):
            order = rng.permutation(rank)
        strides, stride = [0] * rank, dtype.itemsize
        for axis in order:
            strides[axis], stride = stride, stride * axes[axis][0]
        arrays[name] = Array(dtype, size, axes, strides, cell_axes)
        size += 8 * math.ceil(stride / 8) + 8

    def six():
        return (2, 3) if case.shaped and rng.random() < 0.7 else (6,)

    add("T", inputs, case.cells)
    add("q", outputs if case.in_place else inputs, case.cells, six())
    add("dt", inputs, () if case.uniform else case.cells)
    if case.in_place:
        arrays["y"] = arrays["q"]
    else:
        add("y", outputs, case.cells, six())
    add("s", outputs, case.cells)
    if columns := sum(WIDTHS[name] for name in case.model.wrt):
        add("J", outputs, case.cells, (6, columns) if rng.random() < 0.7 else (6 * columns,))
    if case.sees == "length":
        add("edges", ["i4", "i2"], (edges,), (2,))
        add("flux", outputs, (edges,))
    if case.active == "mask":
        add("mask", ["i4" if is_fortran else "?"], case.cells, moves=False)
    if case.active == "list":
        add("list", ["i4"] if is_fortran else ["i4", "i8"], (listed,), moves=False)
    if case.status:
        add("status", ["i1"], case.cells, moves=False)
    return arrays, size
