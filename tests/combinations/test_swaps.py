"""Swaps of models that see their neighbours, in forms that the drawn cases lack."""

import numpy as np
import onnx
import pytest

from longship import Field, Longship, PlanError, Programme

pytestmark = [pytest.mark.timeout(120), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
REVERSED = """<ir_version: 8, opset_import: ["": 17]>
    g (double[1, 1, n] x) => (double[1, 2, n] b, double[1, 1, n] a) {
        a = Neg(x) square = Mul(x, x) b = Concat<axis = 1>(x, square)
    }"""


def on_a_line(x):
    assert x.ndim == 3
    return np.concatenate([x, x, x], axis=1)


def edges_first(x, e, f):
    return x + e.sum() - f.sum()


def test_outputs_may_change_their_order_but_lengths_may_not(tmp_path):
    onnx.save(onnx.parser.parse_model(REVERSED), path := tmp_path / "reversed.onnx")
    grid = Programme("grid", on_a_line, {"x": 1}, {"a": 1, "b": 2}, halo=1)
    inputs = {"x": 1, "e": Field(1, length="edges"), "f": Field(1, length="faces")}
    graph = Programme("graph", edges_first, inputs, {"y": 1})
    x = np.arange(40_000.0)  # several pieces
    with Longship.launch([grid, graph], run_dir=tmp_path / "run") as ship:
        for backend in "fused", "onnxruntime":
            new = Programme("grid", path, grid.inputs, grid.outputs, halo=1, backend=backend)
            ship.update("grid", new)
            a, b = np.zeros_like(x), np.zeros((len(x), 2))
            ship.exchange("grid", {"x": x, "a": a, "b": b})
            assert (np.c_[a, b] == np.c_[-x, x, x * x])[1:-1].all()
        with pytest.raises(PlanError, match="arguments in the same order"):
            ship.update("graph", lambda x, f, e: x + e.sum() - f.sum())
