"""Requests that wait for one model are joined, and each still has its own outcome."""

import threading
import time
from functools import partial

import numpy as np
import pytest

from longship import (
    Capabilities,
    Field,
    FieldError,
    Longship,
    PeerFailure,
    PlanError,
    Programme,
    ResponseRejected,
)
from longship.backends.registry import load_model

JOINING = Capabilities(coalesce=True)
OUTPUTS = {"y": 1, "call": 1, "rows": 1}


class Gated:
    """Doubles x, and says which call that was. A first value of -1 holds it until a file exists."""

    def __init__(self, gate, factor=2):
        self.gate, self.factor, self.calls = gate, factor, 0

    def __call__(self, x, gain=1):
        self.calls += 1
        while x[0, 0] == -1 and not self.gate.exists():
            self.gate.with_suffix(".reached").touch()
            time.sleep(0.002)
        if (x == -3).any():
            raise ValueError("three")
        if (x == -5).any() and len(x) > 1:
            raise MemoryError("too many rows")
        y = np.where(x == -2, np.nan, self.factor * x * gain)
        answer = np.column_stack([y, 0 * x + self.calls, 0 * x + len(x)])
        return answer[:-1] if (x == -4).any() else answer


class Queue:
    """Requests that all wait behind one which the model holds."""

    def __init__(self, ship, gate, **more):
        self.ship, self.gate, self.fields, self.pending = ship, gate, [], []
        gate.unlink(missing_ok=True), gate.with_suffix(".reached").unlink(missing_ok=True)
        self.add([-1], **more)
        self.first, _ = self.pending.pop(), self.fields.pop()
        while not gate.with_suffix(".reached").exists():
            time.sleep(0.002)

    def add(self, x, time_index=None, **more):
        self.fields.append(
            {"x": np.array(x, float), **{n: np.zeros(len(x)) for n in OUTPUTS}, **more}
        )
        self.pending.append(self.ship.submit("model", self.fields[-1], time_index=time_index))

    def open(self):
        self.ship.exchange("other", {"x": np.ones(1), "y": np.ones(1)})  # so all have been read
        self.gate.touch()
        self.first.wait()

    def outcomes(self):
        self.open()
        for pending, fields in zip(self.pending, self.fields, strict=True):
            try:
                pending.wait()
                yield fields["y"].tolist(), fields["rows"][0]
            except (FieldError, ResponseRejected) as error:
                assert not fields["y"].any()
                yield type(error)


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


def launched(gate, inputs=None, call=None, capabilities=JOINING, **options):
    model = Gated(gate)
    programmes = [
        Programme(
            "model",
            partial(call, model) if call else model,
            inputs or {"x": 1},
            OUTPUTS,
            capabilities=capabilities,
        ),
        Programme("other", lambda x: x, {"x": 1}, {"y": 1}),
    ]
    return Longship.launch(programmes, run_dir=gate.parent / "run", timeout=30, **options)


def test_each_request_keeps_its_own_outcome(gate):
    with launched(gate, capture_limit=0) as ship:
        assert "waiting requests joined" in ship.hosts[0].backends["model"]
        queue = Queue(ship, gate)
        queue.add([1, 2]), queue.add([3, -2]), queue.add([7, 7, 7]), queue.add([4])
        queue.pending[2].cancel()
        first, bad, cancelled, last = queue.outcomes()
        assert (first[0], bad, cancelled, last[0]) == ([2, 4], ResponseRejected, FieldError, [8])
        assert first[1] == last[1] >= 5

        queue = Queue(ship, gate)
        queue.add([1]), queue.add([-4, 1]), queue.add([5, 6])
        assert list(queue.outcomes()) == [([2], 1), ResponseRejected, ([10, 12], 2)]


def given_once(model, x, gain: float):
    return model(x, gain)


def from_the_first_row(model, both):
    return model(both[:, :1], both[0, 1])


@pytest.mark.parametrize("call", [given_once, from_the_first_row])
def test_only_requests_with_equal_uniform_values_share_a_call(gate, call):
    with launched(gate, {"x": 1, "gain": Field(1, uniform=True)}, call, profile_every=2) as ship:
        queue = Queue(ship, gate, gain=1.0)
        for x, gain in (1, 1.0), (2, 10.0), (3, 1.0), (4, 10.0), (5, 100.0):
            queue.add([x], gain=gain)
        assert list(queue.outcomes()) == [([2], 2), ([40], 2), ([6], 2), ([80], 2), ([1000], 1)]
    # Of the sampled exchanges, the second and fourth shared a call and the sixth had its own.
    assert ship.telemetry.model[0].tiles == pytest.approx((0.5 + 0.5 + 1) / 3)


@pytest.mark.parametrize(
    ("limits", "most"),
    [
        ({"capabilities": Capabilities(coalesce=True, preferred_batch=250)}, 200),
        ({"context_budget": 30_000}, 400),
    ],
)
def test_a_joined_call_keeps_to_the_tile_and_the_budget(gate, limits, most):
    with launched(gate, **limits) as ship:
        queue = Queue(ship, gate)
        for first in range(6):
            queue.add(first + np.arange(100))
        answers, rows = zip(*queue.outcomes(), strict=True)
    assert np.array_equal(answers, 2 * np.add.outer(np.arange(6), np.arange(100)))
    assert max(rows) == most


@pytest.mark.parametrize(
    ("value", "cause"), [(-3, r"(?s)exchange 3,.*three"), (-5, r"(?s)2 joined requests.*too many")]
)
def test_a_failure_names_the_request_that_caused_it(gate, value, cause):
    with pytest.raises(PeerFailure, match=cause), launched(gate) as ship:
        queue = Queue(ship, gate)
        queue.add([1]), queue.add([value])
        list(queue.outcomes())


def test_threads_that_come_and_go_get_their_own_answers_across_an_update(gate):
    def solve(seed, factor, wrong):
        random = np.random.default_rng(seed)
        for _ in range(random.integers(20, 60)):
            fields = {
                name: random.random(rows)
                for rows in [random.integers(40)]
                for name in ("x", *OUTPUTS)
            }
            ship.exchange("model", fields)
            wrong += [seed] * (not np.array_equal(fields["y"], factor * fields["x"]))

    with launched(gate) as ship:
        for factor in 2, 3:
            wrong = []
            threads = [threading.Thread(target=solve, args=(n, factor, wrong)) for n in range(6)]
            [each.start() for each in threads], [each.join(60) for each in threads]
            assert not wrong
            assert not any(each.is_alive() for each in threads)
            ship.update("model", Gated(gate, 3))


def test_a_graph_that_counts_its_rows_is_refused(tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    graph = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]> share (float[N, 1] x) => (float[N, 1] y) {
            rows = Shape <end = 1> (x)
            count = Cast <to = 1> (rows)
            y = Div (x, count)
        }"""
    )
    onnx.save(graph, path := tmp_path / "share.onnx")
    with pytest.raises(PlanError, match=r"cannot be joined.*number of rows"):
        load_model(Programme("p", path, {"x": 1}, {"y": 1}, capabilities=JOINING))


def test_it_is_saved_and_refused_where_rows_are_not_independent(tmp_path):
    Programme("p", np.sin, {"x": 1}, {"y": 1}, capabilities=JOINING).save(tmp_path / "p.h5")
    assert Programme.load(tmp_path / "p.h5").capabilities == JOINING
    with pytest.raises(PlanError, match="halo= cannot go with coalesce"):
        Programme("p", np.sin, {"x": 1}, {"y": 1}, capabilities=JOINING, halo=1)
    with pytest.raises(PlanError, match="cuts them apart"):
        Capabilities(coalesce=True, processes=2)
    softmax = pytest.importorskip("torch").nn.Softmax(dim=0)
    from support.grids import Function

    for mixing in softmax, Function(lambda x: x / len(x)):
        with pytest.raises(PlanError, match="one rank's rows would change another's"):
            load_model(Programme("p", mixing, {"x": 1}, {"y": 1}, capabilities=JOINING))
