"""Reads what a model in Python returns, and refuses what could be misread."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship.backends.common.run_warnings import warn_user
from longship.compiler.binding import long_axes
from longship.errors import PlanError, ResponseRejected
from longship.plan.field import Field
from longship.plan.missing import has_missing
from longship.plan.spec import ProgrammeSpec

Fields = Mapping[str, Field]


class AnswerReader:
    """Stores a programme's answers, and warns once of a list that could be read in two ways."""

    def __init__(self, programme: ProgrammeSpec, *, labels: bool = False) -> None:
        self._name, self._outputs, self._labels = programme.name, programme.outputs, labels
        self._warned = False

    def store(self, answer: Any, response: NDArray[Any]) -> None:
        store_answer(answer, self._outputs, response, labels=self._labels)
        if self._warned or not isinstance(answer, list):
            return
        if not len(answer) == len(response) == len(self._outputs):
            return
        by_output = _is_by_output(answer, self._outputs, len(response))
        other = np.empty_like(response)
        with suppress(ResponseRejected):
            (_store_joined if by_output else _store_in_order)(
                answer, self._outputs, other, self._labels
            )
            if not np.array_equal(response, other, equal_nan=True):
                self._warned = True
                warn_user(
                    f"{self._name}: the model returned a list of {len(answer)} for as many rows "
                    f"and outputs. Each item was taken as one {'output' if by_output else 'row'}. "
                    "Return a tuple or a dict for the outputs, or one array for the rows."
                )


def store_answer(
    answer: Any, fields: Fields, response: NDArray[Any], *, labels: bool = False
) -> None:
    """`answer` has all outputs side by side, or one array for each, by name or in order.

    With `labels`, whole numbers and booleans are answers too, as a classifier's are.
    """
    if isinstance(answer, tuple):
        answer = named_if_possible(answer, fields)
    if _is_named(answer, fields):
        for name in fields:
            if name not in answer:
                raise ResponseRejected(f"It has no output {name!r}, only {list(answer)}.")
        _store_in_order([answer[name] for name in fields], fields, response, labels)
    elif isinstance(answer, tuple):
        if len(answer) != len(fields):
            raise ResponseRejected(
                f"It gave a tuple of {len(answer)}, for the outputs {list(fields)}. Return one "
                "array for each, or np.column_stack of them, or a dict."
            )
        _store_in_order(answer, fields, response, labels)
    elif isinstance(answer, list) and _is_by_output(answer, fields, len(response)):
        _store_in_order(answer, fields, response, labels)
    else:
        _store_joined(answer, fields, response, labels)


def named_if_possible(answer: Any, fields: Fields) -> Any:
    """A named tuple becomes a dict if it names any output. Otherwise its order counts."""
    names = getattr(answer, "_fields", ())
    return answer._asdict() if any(name in names for name in fields) else answer


def read_trial_answer(
    answer: Any, outputs: Fields, rows: int, *, labels: bool = False
) -> NDArray[np.float64]:
    table = np.empty((rows, sum(field.width for field in outputs.values())))
    try:
        store_answer(answer, outputs, table, labels=labels)
    except ResponseRejected as error:
        raise PlanError(
            f"the model's answer to {rows} trial rows does not fit outputs=. {error} "
            "Make the names and widths in outputs= match."
        ) from None
    return table


def _is_named(answer: Any, fields: Fields) -> bool:
    """A dict, or a DataFrame whose columns bear the outputs' names."""
    columns = getattr(answer, "columns", ())
    return isinstance(answer, Mapping) or all(name in columns for name in fields)


def _is_by_output(answer: list[Any], fields: Fields, rows: int) -> bool:
    """Rows that are matrices stay rows, unless their sizes are just those of the outputs."""
    if len(answer) != len(fields) or any(getattr(item, "ndim", 0) < 2 for item in answer):
        return False
    return len(answer) != rows or all(
        len(item) == rows and np.prod(item.shape[1:]) == field.width
        for item, field in zip(answer, fields.values(), strict=True)
    )


def _store_in_order(
    parts: Sequence[Any], fields: Fields, response: NDArray[Any], labels: bool
) -> None:
    column = 0
    for part, (name, field) in zip(parts, fields.items(), strict=True):
        _store_joined(part, {name: field}, response[:, column : column + field.width], labels)
        column += field.width


def _store_joined(answer: Any, fields: Fields, response: NDArray[Any], labels: bool) -> None:
    def refusal(what: str) -> ResponseRejected:
        return ResponseRejected(f"For {', '.join(map(repr, fields))} it gave {what}")

    array = _as_floats(answer, labels, refusal)
    rows, width = response.shape
    shapes: list[tuple[int, ...]] = [(width,)]
    if declared := [field._shape for field in fields.values() if field._shape]:
        shapes = declared + shapes if len(fields) == 1 else shapes
    fits = array.shape[:1] == (rows,) and array.size == rows * width
    if not fits or (declared and long_axes(array.shape[1:]) not in map(long_axes, shapes)):
        wanted = " or ".join(dict.fromkeys(str((rows, *shape)) for shape in shapes))
        is_list = isinstance(answer, list) and len(answer) == len(fields)
        advice = " A list is read as rows: return a tuple of the outputs." if is_list else ""
        raise refusal(f"shape {array.shape}, not {wanted}.{advice}")
    response[:] = array.reshape(rows, width)


def _as_floats(answer: Any, labels: bool, refusal: Callable[[str], Exception]) -> NDArray[Any]:
    try:
        array = np.asarray(_filled(answer))
        if labels and array.dtype.kind in "biuO":
            array = array.astype(np.float64)
    except ValueError:
        raise refusal("a ragged sequence, not an array.") from None
    if array.dtype.kind != "f":
        given = "None" if answer is None else f"dtype {array.dtype}"
        raise refusal(f"{given}, not floating-point numbers.")
    return array


def _filled(answer: Any) -> Any:
    """What lies under a mask is no answer."""
    if not has_missing(answer):
        return answer
    if isinstance(answer, list | tuple):
        return list(map(_filled, answer))
    if hasattr(answer, "isna"):
        return answer.to_numpy(np.float64, na_value=np.nan)
    masked = np.asanyarray(answer)
    return np.where(np.ma.getmaskarray(masked), np.nan, np.asarray(masked))
