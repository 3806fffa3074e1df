"""The ONNX models that several benchmarks evaluate."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from longship.bench.harness.timing import check_outputs
from longship.plan.programme import Programme

WIDTH = 9
WEIGHTS = np.random.default_rng(0).normal(size=WIDTH).astype(np.float32)


class GraphBuilder:
    """A model from the input "x" to the last operation's result. Weights are random, but fixed."""

    def __init__(self, dtype: str = "float32") -> None:
        self._dtype, self._rng = np.dtype(dtype), np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def op(self, op: str, *operands: Any, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        name = f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        weights = self._rng.normal(size=(inputs + 1, outputs)) / np.sqrt(inputs)
        return self.op("Gemm", x, weights[:-1], weights[-1])

    def model(
        self, inputs: int | list[Any] = WIDTH, outputs: int | list[Any] = 1
    ) -> onnx.ModelProto:
        """Each is a row's width, or a whole shape."""
        shapes: list[Any] = [n if isinstance(n, list) else ["rows", n] for n in (inputs, outputs)]
        element = helper.np_dtype_to_tensor_dtype(self._dtype)
        x = helper.make_tensor_value_info("x", element, shapes[0])
        y = helper.make_tensor_value_info(self._nodes[-1].output[0], element, shapes[1])
        graph = helper.make_graph(self._nodes, "bench", [x], [y], self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"w{len(self._weights)}"
        array = array.astype(self._dtype) if array.dtype.kind == "f" else array
        self._weights.append(numpy_helper.from_array(array, name))
        return name


def dense_network(
    widths: Sequence[int], activation: str, dtype: str = "float32"
) -> onnx.ModelProto:
    graph, value = GraphBuilder(dtype), "x"
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        value = graph.linear(graph.op(activation, value) if layer else value, inputs, outputs)
    return graph.model(widths[0], widths[-1])


def save_tanh_network(folder: str) -> Path:
    """The 9-64-64-1 network that stands for a typical closure."""
    onnx.save(dense_network((9, 64, 64, 1), "Tanh"), path := Path(folder, "model.onnx"))
    return path


def linear_programme(folder: str) -> Programme:
    """The cheapest model, 9 to 1 and linear. It leaves only the cost of the exchange itself."""
    graph = GraphBuilder()
    graph.op("MatMul", "x", WEIGHTS[:, None])
    onnx.save(graph.model(), path := Path(folder, "linear.onnx"))
    return Programme("bench", path, {"x": WIDTH}, {"y": 1}, backend="fused")


class Fields:
    """A solver's float64 arrays, for the linear programme."""

    def __init__(self, rows: int) -> None:
        self.x = np.random.default_rng(1).random((rows, WIDTH))
        self.y = np.full(rows, np.nan)

    def check(self) -> None:
        check_outputs(self.y, self.x @ WEIGHTS, "NumPy", 1e-5)
