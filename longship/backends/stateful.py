"""A stateful model as a backend.

The host cannot know whether a rank will accept an answer. So the state that comes with the answer
to exchange N is only a candidate, until a later request or query says that N was committed.
"""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from longship._native.backend import TensorType
from longship._native.backends.callback import Batch, Refusal, callback_backend
from longship.backends.common.answers import AnswerReader
from longship.backends.common.kind import LoadedModel, ModelKind
from longship.backends.common.python_models import joined, sole_argument
from longship.errors import FieldError
from longship.plan.spec import ProgrammeSpec
from longship.plan.stateful import (
    Snapshot,
    StatefulEngineBackend,
    Step,
    TransactionalEngine,
    as_engine,
    propose,
)


class _Candidate(NamedTuple):
    exchange: int
    before: Snapshot
    after: Snapshot


class RankStates:
    """Each rank's state. The lock is never held during `advance`, so a query need not wait."""

    def __init__(self, first: Snapshot) -> None:
        self._first = first
        self._committed: dict[int, Snapshot] = {}
        self._candidates: dict[int, _Candidate] = {}
        self._lock = threading.Lock()

    def committed_state(self, rank: int, committed: int, asking: int = 0) -> Snapshot:
        """The state after exchange `committed`. A request, `asking`, ends any earlier one."""
        with self._lock:
            state = self._committed.get(rank, self._first)
            if candidate := self._candidates.get(rank):
                # A restore may have replaced the state that the candidate grew from.
                if candidate.exchange == committed and candidate.before is state:
                    state = self._committed[rank] = candidate.after
                if candidate.exchange == committed or candidate.exchange < asking:
                    del self._candidates[rank]
            return state

    def propose(self, rank: int, exchange: int, before: Snapshot, after: Snapshot) -> None:
        with self._lock:
            pending = self._candidates.get(rank)
            if pending is None or pending.exchange < exchange:
                self._candidates[rank] = _Candidate(exchange, before, after)

    def replace(self, rank: int, snapshot: Snapshot) -> None:
        with self._lock:
            self._committed[rank] = snapshot
            self._candidates.pop(rank, None)


@dataclass(frozen=True)
class StatefulModel(LoadedModel):
    states: RankStates


def load_stateful(programme: ProgrammeSpec) -> LoadedModel:
    engine = as_engine(programme.model)
    assert engine is not None
    backend = engine.backend
    states = RankStates(Snapshot(**engine.checkpoint())._replace(generation=0))
    argument, reader = sole_argument(programme.inputs), AnswerReader(programme)

    def evaluate(batch: Batch) -> None:
        request = batch.request
        rank, exchange = request.rank, request.exchange
        before = states.committed_state(rank, request.committed, asking=exchange)
        index = None if request.time_index == -1 else request.time_index
        cells = batch.inputs[1][:, 0].astype(np.int64)
        step = Step(cells, request.cells, request.time, index, rank)
        inputs = argument.own_value(batch.inputs[0], programme)
        try:
            outputs, after = propose(backend, before, inputs, step, request.generation)
        except FieldError as error:
            raise Refusal(str(error)) from None
        reader.store(outputs, batch.outputs[0])
        states.propose(rank, exchange, before, after)

    tensors = [argument.tensor, TensorType(np.dtype(np.float64), 1)]
    return StatefulModel(
        backend=callback_backend(evaluate, tensors, [joined(programme.outputs)]),
        input_fields=(tuple(programme.inputs), ()),  # the empty one holds the cell numbers
        output_fields=(tuple(programme.outputs),),
        kind="stateful",
        reason=f"{type(backend).__name__}, with a state for each rank",
        unusable=("recreates_workspace", "alignment"),
        why_whole="a stateful model advances a rank's cells together",
        states=states,
    )


KIND = ModelKind(
    "stateful",
    load_stateful,
    backends=("python",),
    types=(StatefulEngineBackend, TransactionalEngine),
)
