"""A Python callable as a model."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship._native.backend import TensorType
from longship._native.callback import Batch, Evaluate, callback_backend
from longship.errors import ResponseRejected
from longship.models.loaded import LoadedModel
from longship.plan.field import Field
from longship.plan.programme import Programme


def load_function(programme: Programme) -> LoadedModel:
    owns_threads = programme.capabilities and programme.capabilities.owns_threads

    def evaluate(batch: Batch) -> None:
        if owns_threads:
            use_torch_threads(batch.threads)
        answer = programme.model(own_copy(batch.inputs[0], programme))
        store_answer(answer, programme.outputs, batch.outputs[0])

    return python_model(programme, evaluate, "a callable")


def python_model(programme: Programme, evaluate: Evaluate, reason: str) -> LoadedModel:
    """With the inputs joined in one float64 tensor, and the outputs in another."""
    return LoadedModel(
        backend=callback_backend(evaluate, [joined(programme.inputs)], [joined(programme.outputs)]),
        input_fields=(tuple(programme.inputs),),
        output_fields=(tuple(programme.outputs),),
        kind="python",
        reason=reason,
        digest="",
        weight_bytes=0,
    )


def own_copy(array: NDArray[Any], programme: Programme) -> NDArray[Any]:
    """A model may keep or change its argument, and the request's memory will go."""
    alignment = programme.capabilities and programme.capabilities.alignment
    if not alignment:
        return array.copy()
    alignment = max(alignment, array.itemsize)
    padded = np.empty(array.nbytes + alignment, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, padded, -padded.ctypes.data % alignment)
    copy[...] = array
    return copy


def use_torch_threads(threads: int) -> None:
    """The count belongs to the calling thread, and any worker may be that."""
    if (torch := sys.modules.get("torch")) and torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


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
