"""TransactionalEngine on its own."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from longship import (
    FieldError,
    PlanError,
    ResponseRejected,
    StatefulEngineBackend,
    TransactionalEngine,
)


class Total(StatefulEngineBackend):
    """Changes its state in place, and only then fails at a negative time."""

    def initialise(self, cell_count):
        return {"total": np.zeros(cell_count)}

    def advance(self, state, inputs, step):
        if step.topology_changed:
            state["total"] = np.resize(state["total"], step.cell_count)
        state["total"][step.cells] += inputs[:, 0]
        inputs[:] = np.nan
        if step.time < 0:
            raise ArithmeticError
        return state["total"], state


@pytest.mark.parametrize("preserves", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_any_history_matches_a_plain_sum(seed, preserves):
    rng, backend = np.random.default_rng(seed), Total()
    backend.preserves_state = preserves
    engine = TransactionalEngine(backend)
    count, total, generation, topology = 5, None, 0, 0
    saved = engine.checkpoint(), count, total, generation, False
    for action in rng.choice(5, 200, p=[0.5, 0.2, 0.1, 0.1, 0.1]):
        cells = rng.permutation(count)[: rng.integers(1, count + 1)]
        x = rng.normal(size=len(cells))
        if action == 0:
            outputs = engine.advance(x, cells=cells, cell_count=count)
            if total is None or (topology != generation and not preserves):
                total = np.zeros(count)
            total = np.resize(total, count) + np.bincount(cells, x, count)
            topology = generation = engine.generation if topology is None else topology
            assert_array_equal(outputs, total)
            outputs[:] = np.nan  # the caller's to keep
        elif action == 1:
            with pytest.raises(ArithmeticError):
                engine.advance(x, cells=cells, cell_count=count, time=-1)
        elif action == 2:
            engine.topology_changed()
            count = int(rng.integers(1, 9))
            topology = None if topology is None else topology + 1
        elif action == 3:
            saved = engine.checkpoint(), count, total, generation, topology != generation
        else:
            engine = TransactionalEngine(backend)
            checkpoint, count, total, generation, changed = saved
            engine.restore(checkpoint)
            topology = None if changed else generation
        assert engine.generation == generation
        assert_array_equal(engine.state.get("total", []), [] if total is None else total)


def test_state_cannot_be_changed_from_outside():
    class Reuser(Total):
        buffer = np.ones(2)

        def advance(self, state, inputs, step):
            return inputs, {"total": self.buffer}

    engine = TransactionalEngine(Reuser())
    engine.advance([1, 2])
    Reuser.buffer[:] = 7
    engine.checkpoint()["state"]["total"][:] = 8
    with pytest.raises(ValueError, match="read-only"):
        engine.state["total"][:] = 9
    assert_array_equal(engine.state["total"], [1, 1])


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (np.zeros(2), r"must return \(outputs, state\), not a ndarray"),
        ((0, {}, 0), "not a tuple of 3"),
        ((0, {"a": np.ma.masked_less([0, 1], 1)}), "'a' is masked"),
        ((0, None), "is a NoneType, not a dict"),
        ((0, {3: 1.0}), "has the key 3"),
        ((0, {"a": [[1], [1, 2]]}), "'a' is not an array of numbers"),
        ((0, {"a": "text"}), "'a' is not an array of numbers"),
    ],
)
def test_an_unfit_state_is_rejected(answer, words):
    backend = Total()
    backend.advance = lambda *_: answer
    engine = TransactionalEngine(backend)
    with pytest.raises(ResponseRejected, match=words):
        engine.advance([1, 2])
    assert not engine.state


def test_mistakes_are_named():
    with pytest.raises(PlanError, match="an instance of a StatefulEngineBackend"):
        TransactionalEngine(Total)
    engine = TransactionalEngine(Total())
    engine.advance([1, 2])
    with pytest.raises(FieldError, match=r"for 2 cells, but the fields have 3.*topology_changed"):
        engine.advance([1, 2, 3])
    with pytest.raises(FieldError, match="needs cell_count"):
        engine.advance([1], cells=[1])
    with pytest.raises(FieldError, match="from 0 to 1"):
        engine.advance([1], cells=[-1], cell_count=2)
    with pytest.raises(PlanError, match="checkpoint returned"):
        engine.restore({"total": 3})
    assert_array_equal(engine.state["total"], [1, 2])
