"""A Python callable as a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship._native.backend import TensorType
from longship._native.callback import Batch, callback_backend
from longship.errors import ResponseRejected
from longship.models.loaded import LoadedModel
from longship.plan.field import Field
from longship.plan.programme import Programme


def load_function(programme: Programme) -> LoadedModel:
    def evaluate(batch: Batch) -> None:
        # A copy, because the model may keep its argument and the request's memory will go.
        store_answer(programme.model(batch.inputs[0].copy()), programme.outputs, batch.outputs[0])

    return LoadedModel(
        backend=callback_backend(evaluate, [joined(programme.inputs)], [joined(programme.outputs)]),
        input_fields=(tuple(programme.inputs),),
        output_fields=(tuple(programme.outputs),),
        kind="python",
        reason="a callable, given each request whole, one at a time",
        digest="",
        weight_bytes=0,
    )


def joined(fields: Mapping[str, Field]) -> TensorType:
    return TensorType(np.dtype(np.float64), sum(field.width for field in fields.values()))


def store_answer(answer: Any, fields: Mapping[str, Field], response: NDArray[Any]) -> None:
    """`answer` is one array of all outputs side by side, or a dict of one array each."""
    if not isinstance(answer, Mapping):
        response[:] = _checked(answer, response.shape, ", ".join(map(repr, fields)))
        return
    column = 0
    for name, field in fields.items():
        if name not in answer:
            raise ResponseRejected(f"It has no output {name!r}, only {list(answer)}.")
        part = response[:, column : column + field.width]
        part[:] = _checked(answer[name], part.shape, repr(name))
        column += field.width


def _checked(answer: Any, shape: tuple[int, ...], names: str) -> NDArray[Any]:
    try:
        array = np.asarray(answer)
    except ValueError:
        raise ResponseRejected(f"For {names} it gave a ragged sequence, not an array.") from None
    if array.dtype.kind != "f":
        given = "None" if answer is None else f"dtype {array.dtype}"
        raise ResponseRejected(f"For {names} it gave {given}, not floating-point numbers.")
    if array.shape[:1] != shape[:1] or array.size != shape[0] * shape[1]:
        raise ResponseRejected(f"For {names} it gave shape {array.shape}, not {shape}.")
    return array.reshape(shape)
