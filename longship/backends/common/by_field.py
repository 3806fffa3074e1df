"""Evaluates a loaded model outside a host, on arrays that are named by field."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship.backends.common.kind import LoadedModel
from longship.plan.field import Field

FieldArrays = dict[str, NDArray[Any]]  # each is (rows, width)


def evaluate_fields(
    model: LoadedModel, inputs: FieldArrays, outputs: Mapping[str, Field]
) -> FieldArrays:
    """One call, in the model's units. Of an input that it takes once, only the first row counts."""
    tensors = [np.hstack([inputs[name] for name in names]) for names in model.input_fields]
    answers: FieldArrays = {}
    for table, names in zip(model.backend.evaluate(tensors), model.output_fields, strict=True):
        answers |= split_fields(table, {name: outputs[name] for name in names})
    return answers


def split_fields(table: NDArray[Any], fields: Mapping[str, Field]) -> FieldArrays:
    """`table` has the fields side by side."""
    ends = np.cumsum([field.width for field in fields.values()])
    return dict(zip(fields, np.hsplit(table, ends[:-1]), strict=True))
