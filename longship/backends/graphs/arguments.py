"""The forms in which a model may take a field that is (entries, width) in the solver."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship._native.backend import Length, TensorType
from longship._native.backends.indices import plural
from longship.backends.common.python_models import Argument
from longship.compiler.binding import Binding, Lengths, shown
from longship.errors import PlanError
from longship.plan.field import Field

_MOST_GUESSES = 5  # arguments whose forms are tried in every combination


@dataclass(frozen=True)
class GraphArgument(Argument):
    length: Length = None
    transposed: bool = False  # to (width, entries), as PyTorch Geometric has its edges
    batch_axes: int = 0  # of length 1, before the entries

    @property
    def tensor(self) -> TensorType:
        return super().tensor._replace(length=self.length)

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    def axes(self, entries: Any) -> tuple[Any, ...]:
        """The shape that the model gets."""
        if self.form != "rows":
            return self.shape
        if self.transposed:
            return (*self.shape, entries)
        return (*[1] * self.batch_axes, entries, *self.shape)

    def shaped(self, array: NDArray[Any]) -> NDArray[Any]:
        if self.transposed:
            return np.ascontiguousarray(array.T)
        return array.reshape(self.axes(len(array)))

    def __str__(self) -> str:
        shape = str(self.axes(self.length or "cells")).replace("'", "")
        return f"'{self.binding.tensor}' as {'a number' if self.form == 'number' else shape}"


def length_of(binding: Binding, fields: Mapping[str, Field]) -> Length:
    lengths = {fields[name].length: name for name in binding.fields}
    if len(lengths) > 1:
        first, second, *_ = lengths.values()
        raise PlanError(
            f"'{first}' and '{second}' differ in length, so they cannot be joined in the model's "
            f"one {binding.role}. Give it an {binding.role} for each field, under the field's name."
        )
    return next(iter(lengths))


def guessed_forms(argument: Argument, inputs: Mapping[str, Field]) -> list[GraphArgument]:
    """For a model that states no shapes. A field that declares its shape gets just that."""
    binding = argument.binding
    plain = GraphArgument(**vars(argument), length=length_of(binding, inputs))
    if plain.form != "rows" or binding.shape:
        return [plain]
    if binding.width == 1:
        return [plain, replace(plain, shape=())]
    return (
        [plain, replace(plain, transposed=True)] if plain.length and plain.is_integer else [plain]
    )


def declared_forms(
    binding: Binding, inputs: Mapping[str, Field], dtype: str, declared: Lengths, remedy: str
) -> list[GraphArgument]:
    """Those that fit a stated shape. `remedy` says how to export with open axes."""
    length = length_of(binding, inputs)
    if binding.uniform and (once := binding.shape_without_rows(declared)) is not None:
        return [GraphArgument(binding, once, dtype, "once")]
    forms, refusals = [], []
    for axis in (axis for axis, size in enumerate(declared) if size is None):
        is_first = all(size == 1 for size in declared[:axis])
        if not (is_first or (axis == 1 and len(declared) == 2)):
            continue
        try:
            shape = binding.row_shape(declared[axis + 1 :] if is_first else declared[:1])
        except PlanError as refusal:
            refusals.append(refusal)
            continue
        form = {"batch_axes": axis} if is_first else {"transposed": True}
        forms.append(GraphArgument(binding, shape, dtype, length=length, **form))
    if forms:
        return forms
    if refusals:
        raise refusals[0]
    raise PlanError(
        f"the model's input '{binding.tensor}' has shape {shown(declared)}, which fixes the number "
        f"of {plural(length)}, but that differs by rank and by call. {remedy}"
    )


def mixes(forms: Sequence[Sequence[GraphArgument]]) -> Iterable[Sequence[GraphArgument]]:
    """One form for each argument. Among very many, those that are alike change together."""
    if sum(len(each) > 1 for each in forms) <= _MOST_GUESSES:
        return product(*forms)
    sorts = [(each[0].is_integer, each[-1].transposed, bool(each[0].length)) for each in forms]
    free = list({sort: 0 for sort, each in zip(sorts, forms, strict=True) if len(each) > 1})
    return (
        [
            each[dict(zip(free, ends, strict=True)).get(sort, 0)]
            for sort, each in zip(sorts, forms, strict=True)
        ]
        for ends in product((0, -1), repeat=len(free))
    )
