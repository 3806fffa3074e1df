"""Compiles a PyTorch model from recordings of it, and compares the result with the model."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from longship._native.backend import TensorType
from longship._native.backends.fused import MAX_TENSORS
from longship.backends.common import compiled
from longship.backends.common.answers import store_answer
from longship.backends.common.kind import LoadedModel
from longship.backends.common.python_models import Argument
from longship.backends.pytorch.recording import check_types, recorded
from longship.backends.pytorch.runner import Runner
from longship.backends.pytorch.saved_state import SavedState
from longship.backends.pytorch.trial import VALUES, Trial, made_up
from longship.compiler.ir.rows import ANY_ROWS, Run, build_program
from longship.compiler.ir.tensor import Tensor
from longship.compiler.unsupported import Unsupported, attributed_to
from longship.errors import ResponseRejected
from longship.plan.spec import ProgrammeSpec


def compile_module(
    programme: ProgrammeSpec, trial: Trial, state: SavedState, source: str
) -> LoadedModel:
    """Raises `Unsupported` if it has to stay in Python. `trial` has run."""
    forward, names = trial.forward, tuple(programme.outputs)
    outputs = tuple((name,) for name in names) if len(names) <= MAX_TENSORS else (names,)
    widths = [sum(programme.outputs[name].width for name in joined) for joined in outputs]
    split = partial(np.split, indices_or_sections=np.cumsum(widths[:-1], dtype=int), axis=1)
    recording = _Recording(programme, trial, state)

    def model(run: Run) -> list[Tensor]:
        return [Tensor(part, run.builder) for part in split(recording.references(run))]

    def answer(arrays: compiled.Rows) -> Sequence[Any] | None:
        try:
            return split(trial.answer(max(map(len, arrays)), arrays))
        except Exception:
            return None

    check_types(forward.arguments)
    has_rows = not all(field.uniform for field in programme.inputs.values())
    inputs = [_tensor_type(argument, has_rows) for argument in forward.arguments]
    program = build_program(
        inputs, model, [forward.fixed_rows] * 2 if forward.fixed_rows else ANY_ROWS
    )
    fields = tuple(argument.binding.fields for argument in forward.arguments)
    fused = compiled.fused_model(program, fields, outputs, source)
    trials = _trials(trial, compiled.large_trial_rows(program))
    compiled.check_agreement(fused, trials, answer, "PyTorch")
    return fused


def _tensor_type(argument: Argument, has_rows: bool) -> TensorType:
    """A uniform field is sent once, even to a model that takes it with a row axis."""
    return (
        argument.tensor._replace(per_row=False)
        if argument.binding.uniform and has_rows
        else argument.tensor
    )


def _trials(trial: Trial, most_rows: int) -> Iterator[compiled.Rows]:
    for values in VALUES[:2]:
        arrays = made_up(trial.forward, compiled.TRIAL_ROWS, values, seed=2)
        yield arrays
    yield [
        12 * (array / 4 - 0.5) if array.dtype.kind == "f" else 1 - array.astype(int)
        for array in arrays
    ]
    for rows in 1, most_rows:
        yield made_up(trial.forward, rows, trial.values, seed=3)


class _Recording:
    def __init__(self, programme: ProgrammeSpec, trial: Trial, state: SavedState) -> None:
        self._outputs, self._trial, self._state = programme.outputs, trial, state
        self._runner = Runner(replace(trial.forward, fixed_rows=None), list(programme.outputs))
        # Each has other values, so that one which leaks into a constant makes them differ.
        self._numbers = itertools.count()

    def references(self, run: Run) -> Any:
        """(rows, outputs)"""
        forward, number = self._runner.forward, next(self._numbers)
        values = self._trial.values._replace(
            magnitude=self._trial.values.magnitude * (1 + number / 64)
        )
        arrays = made_up(forward, run.rows, values, number)
        inputs = [
            (
                argument.shaped(array),
                given.moved(np.broadcast_to, array.shape).moved(argument.shaped),
            )
            for argument, array, given in zip(forward.arguments, arrays, run.inputs, strict=True)
        ]
        answer = recorded(run, forward.call, forward.arguments, inputs, self._state)
        table = np.empty((run.rows, sum(field.width for field in self._outputs.values())))
        try:
            with attributed_to("its answer"):
                store_answer(
                    self._runner.arrays(answer, run.rows),
                    self._outputs,
                    table,
                )
        except ResponseRejected:
            raise Unsupported("its answer is not made of tensors", "return tensors") from None
        return table.astype(np.int64)
