"""Matches a programme's fields to a model's tensors, whatever the model's format.

With one tensor, fields are joined in declared order. With several, they are bound by name.
The caller adds the programme's name to a refusal.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from longship.errors import PlanError
from longship.plan.field import Field

Role = Literal["input", "output"]
Lengths = Sequence[int | None]  # None for an axis that the model leaves open


@dataclass(frozen=True)
class Binding:
    """The fields that make up one tensor's columns."""

    role: Role
    tensor: str
    widths: Mapping[str, int]  # by field, in column order
    shape: tuple[int, ...] | None = None  # of a field that declares one and is alone in the tensor
    uniform: bool = False  # whether every field is

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(self.widths)

    @property
    def width(self) -> int:
        return sum(self.widths.values())

    def row_shape(self, declared: Lengths | None) -> tuple[int, ...]:
        """The shape of one row, given the model's axes other than the rows', if it states them.

        A field's shape settles any number of open axes, and a width settles one. Axes of length 1
        do not change the order of values, and a flat axis takes any shape in index order.
        """
        if declared is None:
            return self.shape or (self.width,)
        if self.shape and (filled := _filled(declared, self.shape)) is not None:
            return filled
        if self.shape and len(long_axes(self.shape)) > 1 and len(long_axes(declared)) > 1:
            raise PlanError(
                f"the model's {self.role} '{self.tensor}' has shape {shown(declared)} for each "
                f"row, but the programme declares {self.shape} for '{self.fields[0]}'. Declare "
                f"the model's shape in {self.role}s=, and order the array's axes to match."
            )
        fixed = math.prod(length for length in declared if length is not None)
        open_axes = list(declared).count(None)
        if open_axes > 1:
            raise PlanError(
                f"the model's {self.role} '{self.tensor}' has {open_axes} axes of unknown length "
                f"besides the rows, {shown(declared)}. Give it one field, with a tuple of those "
                "lengths in place of the width."
            )
        free = self.width // fixed if open_axes and self.width >= fixed > 0 else 1
        self.check_width(fixed * free)
        return tuple(free if length is None else length for length in declared)

    def shape_without_rows(self, declared: Lengths | None) -> tuple[int, ...] | None:
        """The tensor's shape, if all of it is one cell's value. None if it has room for rows."""
        if declared is None:
            return None
        if None not in declared:
            with suppress(PlanError):
                return self.row_shape(declared)
            return None
        shape = self.shape or ((self.width,) if self.uniform else ())
        if len(shape) != len(declared) or (declared[0] is None and shape[0] == 1):
            return None
        return _filled(declared, shape)

    def check_row_axis(self, shape: tuple[int | None, ...] | None) -> None:
        if shape == () or (self.width > 1 and shape == (self.width,)):
            raise PlanError(
                f"the model's {self.role} '{self.tensor}' has shape {shape}, with no axis for "
                f"rows. Export it with an example of shape (rows, {self.width}), or declare "
                "uniform=True if all cells share the value."
            )

    def check_width(self, width: int) -> None:
        if width != self.width:
            parts = " + ".join(f"{name}: {count}" for name, count in self.widths.items())
            raise PlanError(
                f"the model's {self.role} '{self.tensor}' has width {width}, but the programme "
                f"declares {self.width} ({parts}). Make the widths in {self.role}s= match."
            )


def bind_inputs(fields: Mapping[str, Field], tensors: Sequence[str]) -> list[Binding]:
    """One binding for each of the model's inputs, in the model's order."""
    bindings = _bind("input", fields, tensors)
    if len(bindings) < len(tensors):
        missing = [name for name in tensors if name not in fields]
        raise PlanError(f"the model also needs the inputs {_listed(missing)}. Add them to inputs=.")
    return bindings


def bind_outputs(fields: Mapping[str, Field], tensors: Sequence[str]) -> list[Binding]:
    """One binding for each output that the programme uses, in the model's order."""
    return _bind("output", fields, tensors)


def _bind(role: Role, fields: Mapping[str, Field], tensors: Sequence[str]) -> list[Binding]:
    if not tensors:
        raise PlanError(f"the model has no {role}s. Export it again, with at least one.")
    if len(tensors) == 1:
        return [_binding(role, tensors[0], fields)]
    if unknown := [name for name in fields if name not in tensors]:
        raise PlanError(
            f"the model has no {role} named {_listed(unknown)}. Its {role}s are bound by name, "
            f"because it has several: {_listed(tensors)}. Use those names in {role}s=, or export "
            "the model with the fields' names."
        )
    return [_binding(role, name, {name: fields[name]}) for name in tensors if name in fields]


def _binding(role: Role, tensor: str, fields: Mapping[str, Field]) -> Binding:
    shapes = [field._shape for field in fields.values()]
    return Binding(
        role,
        tensor,
        {name: field.width for name, field in fields.items()},
        shapes[0] if len(shapes) == 1 else None,
        all(field.uniform for field in fields.values()),
    )


def long_axes(lengths: Lengths) -> list[int | None]:
    """An axis of length 1 cannot change the order of the values."""
    return [length for length in lengths if length != 1]


def _filled(declared: Lengths, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """`declared` with its open axes taken from `shape`, if they differ only by axes of 1."""
    for ours, theirs in (
        (shape, range(len(declared))),
        (long_axes(shape), [axis for axis, length in enumerate(declared) if length != 1]),
    ):
        lengths = dict(zip(theirs, ours, strict=False))
        if len(ours) == len(theirs) and all(declared[i] in (None, n) for i, n in lengths.items()):
            return tuple(lengths.get(axis) or 1 for axis in range(len(declared)))
    return None


def shown(lengths: Lengths) -> str:
    return str(tuple(lengths)).replace("None", "any")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
