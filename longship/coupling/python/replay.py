"""Runs a captured request again: a real launch, on one rank, without the solver."""

import json
import re
import secrets
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from longship.backends.common.answers import store_answer
from longship.backends.common.by_field import FieldArrays, evaluate_fields, split_fields
from longship.backends.common.python_models import joined, sole_argument
from longship.backends.registry import load_model, model_for_file
from longship.coupling.capture import for_one_request
from longship.coupling.python.ship import Longship
from longship.errors import FieldError, PeerFailure, PlanError, ResponseRejected, describe
from longship.launch.mpi import load_mpi
from longship.plan.plugin import Plugin
from longship.plan.programme import Programme
from longship.plan.spec import ProgrammeSpec
from longship.plan.stateful import (
    Snapshot,
    State,
    StatefulEngineBackend,
    Step,
    TransactionalEngine,
    as_engine,
    propose,
)
from longship.records.capture import Capture, opened_capture, rejected_cell
from longship.records.programme_file import declaration, inspect_group, load_from


@dataclass(frozen=True)
class Replay:
    capture: Capture
    outcome: Literal["passed", "rejected", "failed"]
    message: str | None
    cell: int | None  # the one that this replay rejects, or else the one that the run rejected
    inputs: dict[str, list[float]]  # of that cell
    answer: dict[str, list[float]]  # empty if it does not fit, or is a plug-in's and rejected
    scaled: list[str]  # the outputs whose answer is in the model's units

    @property
    def reproduced(self) -> bool:
        """Whether it was rejected at the same cell, with the same words as in the run."""
        return (
            self.outcome == "rejected"
            and self.cell in (None, self.capture.bad_cell)
            and _comparable(self.message) == _comparable(self.capture.message)
        )


def replay_capture(
    path: Path,
    *,
    model: Path | None = None,
    programme: ProgrammeSpec | None = None,
    warn: Callable[[str], None],
) -> Replay:
    """`warn` is called before any code from the capture, or named by it, is run."""
    with opened_capture(path) as (capture, group):
        if programme is None:
            programme = _programme(path, capture, group, model, warn)
    programme = for_one_request(programme, model=_resumed(programme._model_to_run, capture))
    with tempfile.TemporaryDirectory(prefix="longship-replay-") as scratch:
        try:
            message, answers = _run(programme, capture, Path(scratch))
        except (FieldError, PeerFailure) as error:
            return _result(capture, "failed", str(error), {}, [])
    if message is None:
        return _result(capture, "passed", None, answers, [])
    scaled = [name for name in answers if _is_scaled(programme, name)]
    return _result(capture, "rejected", message, answers, scaled)


def _is_scaled(programme: ProgrammeSpec, output: str) -> bool:
    if jacobian := programme._jacobians.get(output):
        inputs = (programme.inputs[name] for name in jacobian.wrt)
        return any(field.scale for field in (programme.outputs[jacobian.of], *inputs))
    return bool(programme.outputs[output].scale)


def _programme(
    path: Path, capture: Capture, group: Any, model: Path | None, warn: Callable[[str], None]
) -> ProgrammeSpec:
    if model is None and group is not None:
        contents = inspect_group(group)
        if not contents.runs_code:
            return contents.programme
        warn(f"{path} holds a {contents.kind} model: replaying it runs code from that file.")
        return load_from(group)
    plain = json.loads(capture.declaration)
    if model is not None:
        # They were declared for the captured model, and may be refused for another.
        plain |= {"backend": None, "capabilities": None}
    else:
        if not capture.model_path:
            raise PlanError(f"{path} holds no model. {capture.notes}")
        if not (model := Path(capture.model_path)).is_file():
            raise PlanError(f"{path} holds no model, and {model} is gone. Give --model FILE.")
        risk = "" if model.suffix == ".onnx" else " It can run code."
        warn(f"{path} holds no model. Using {model}, which may have changed since.{risk}")
    return declaration.from_plain(plain, model_for_file(model, capture.plugin_config))


class _OnRank(StatefulEngineBackend):
    """Tells a backend that it serves the rank of the capture."""

    def __init__(self, backend: StatefulEngineBackend, rank: int) -> None:
        self._backend, self._rank = backend, rank
        self.preserves_state = backend.preserves_state

    def initialise(self, cell_count: int) -> Mapping[str, ArrayLike]:
        return self._backend.initialise(cell_count)

    def advance(self, state: State, inputs: NDArray[np.float64], step: Step) -> Any:
        return self._backend.advance(state, inputs, step._replace(rank=self._rank))


def _resumed(model: object, capture: Capture) -> object:
    """A stateful model, as it stood before the request."""
    if (original := as_engine(model)) is None:
        return model
    snapshot = capture.snapshot or original.checkpoint()
    state = dict(snapshot["state"])
    for name, rows in capture.cut_state.items():
        state[name] = np.zeros((snapshot["cell_count"], *rows.shape[1:]), rows.dtype)
        state[name][capture.cells] = rows
    engine = TransactionalEngine(_OnRank(original.backend, capture.rank))
    engine.restore(snapshot | {"state": state})
    return engine


class _Recorder(StatefulEngineBackend):
    """Writes down what a model answers, since no part of a rejected answer reaches a field.

    It is a backend only so as to be given the scaled inputs and the step, in the ModelHost.
    """

    def __init__(self, programme: Programme, record: Path) -> None:
        self._programme, self._record = programme, record

    def initialise(self, cell_count: int) -> State:
        return {}

    def advance(self, state: State, inputs: NDArray[np.float64], step: Step) -> Any:
        try:
            answers = self._answers(inputs, step)
        except Exception as error:
            raise ResponseRejected(describe(error)) from None
        np.save(self._record, np.hstack([answers[name] for name in self._programme.outputs]))
        return np.zeros(len(inputs)), state

    def _answers(self, inputs: NDArray[np.float64], step: Step) -> FieldArrays:
        outputs = self._programme.outputs
        if engine := as_engine(self._programme._model_to_run):
            argument = sole_argument(self._programme.inputs)
            before = Snapshot(**engine.checkpoint())
            value = argument.own_value(inputs.astype(argument.tensor.dtype), self._programme)
            answer, _ = propose(engine.backend, before, value, step, before.generation)
            store_answer(answer, outputs, table := np.empty((len(inputs), joined(outputs).width)))
            return split_fields(table, outputs)
        given = split_fields(inputs, self._programme.inputs)
        return evaluate_fields(load_model(self._programme), given, outputs)


def _run(programme: Programme, capture: Capture, scratch: Path) -> tuple[str | None, FieldArrays]:
    """The rejection if there is one, and the answer for each of the capture's rows."""
    fields, record = _fields(programme, capture), scratch / "answer.npy"
    unused = f"recorder-{secrets.token_hex(4)}"
    flat = {
        name: replace(field, dtype=None, valid=None, _shape=None)
        for name, field in programme.inputs.items()
    }
    recorder = Programme(unused, _Recorder(programme, record), flat, {unused: 1})
    when: dict[str, Any] = {"active": capture.cells, "time": capture.time}
    when["time_index"] = None if capture.time_index == -1 else capture.time_index
    if programme._jacobians:  # which a rule may leave unfilled
        when["status"] = np.zeros(capture.cell_count, np.int8)
    with Longship.launch(
        [programme, recorder], comm=load_mpi().COMM_SELF, run_dir=scratch, capture_limit=0
    ) as ship:
        try:
            ship.exchange(programme.name, fields, **when)
            return None, {name: fields[name][capture.cells] for name in programme.outputs}
        except ResponseRejected as error:
            message = str(error)
        # The recorder does not pass on the time, which a plug-in may read.
        if isinstance(programme._model_to_run, Plugin):
            return message, {}
        try:
            ship.exchange(unused, fields | {unused: np.zeros(capture.cell_count)}, **when)
        except ResponseRejected:
            return message, {}
    return message, split_fields(np.load(record), programme.outputs)


def _fields(programme: Programme, capture: Capture) -> FieldArrays:
    """As long as the solver's. Pages that hold no captured cell are never touched."""
    saved = {name: rows.shape[1] for name, rows in capture.inputs.items()}
    fields = {}
    for name, field in {**programme.inputs, **programme.outputs}.items():
        dtype = capture.output_dtypes.get(name, "float64")
        fields[name] = np.zeros((capture.cell_count, field.width), dtype)
    for name, field in programme.inputs.items():
        if saved.get(name) != field.width:
            raise PlanError(
                f"{programme.name} needs the input {name!r} of width {field.width}, but the "
                f"capture has {saved}. Give a programme with those inputs."
            )
        fields[name][capture.cells] = capture.inputs[name]
        if field.uniform:
            fields[name] = capture.inputs[name][0]
    return fields


def _result(
    capture: Capture, outcome: Any, message: str | None, answers: FieldArrays, scaled: list[str]
) -> Replay:
    cell = rejected_cell(message or "")
    cell = capture.bad_cell if cell is None and capture.bad_cell >= 0 else cell
    rows = np.flatnonzero(capture.cells == cell)

    def at_cell(columns: FieldArrays) -> dict[str, list[float]]:
        return {name: array[row].tolist() for row in rows for name, array in columns.items()}

    return Replay(
        capture, outcome, message, cell, at_cell(capture.inputs), at_cell(answers), scaled
    )


def _comparable(message: str | None) -> str:
    """Without the numbers that a replay counts afresh, or not as the solver's language does."""
    return re.sub(
        r" (component|at cell) (-?\d+|\([-\d, ]+\))| on rank \d+ \(exchange \d+", "", message or ""
    )
