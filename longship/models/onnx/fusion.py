"""Reads a traced graph as a chain of dense layers.

The walk goes back from the output, and each step accounts for one tensor as a function of exactly
one earlier tensor. If it reaches the inputs, the chain is the graph. A branch stops it at the node
where the branches meet. Tracing has already checked shapes, so only meanings are checked here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship._native.dense import Layer
from longship.models.onnx.activations import Matcher
from longship.models.onnx.folding import RESHAPING
from longship.models.onnx.graph import Node, Obstacle, Port
from longship.models.onnx.schema import TYPE_CODES
from longship.models.onnx.tracing import Trace, blaming
from longship.models.onnx.values import Call, Shape, at_rows, layout, row_size

Step = tuple[str, list[Layer]]  # a node's one source, and what the node does to it

# An attribute that is not listed might change an operator's meaning.
_ATTRIBUTES = {
    "BatchNormalization": {"epsilon", "momentum", "training_mode"},
    "Cast": {"to", "saturate", "round_mode"},
    "Concat": {"axis"},
    "Dropout": {"ratio", "seed"},
    "Elu": {"alpha"},
    "Flatten": {"axis"},
    "Gelu": {"approximate"},
    "Gemm": {"alpha", "beta", "transA", "transB"},
    "LeakyRelu": {"alpha"},
    "Reshape": {"allowzero"},
    "Squeeze": {"axes"},
    "Swish": {"alpha"},
    "Unsqueeze": {"axes"},
    "ai.onnx.ml.LinearRegressor": {"coefficients", "intercepts", "post_transform", "targets"},
    "ai.onnx.ml.Scaler": {"offset", "scale"},
}


@dataclass(frozen=True)
class DenseNetwork:
    layers: list[Layer]
    dtype: np.dtype[Any]
    inputs: list[Port]  # in column order


def dense_network(trace: Trace) -> DenseNetwork:
    """Raises `Obstacle` unless every node is understood."""
    if len(trace.graph.outputs) > 1:
        raise Obstacle("the programme uses several of the model's outputs")
    (output,) = trace.graph.outputs
    walk = _Walk(trace, output.dtype)
    layers, start = walk.chain(output.name)
    names = walk.joined(start)
    ports = {port.name: port for port in trace.graph.inputs}
    if sorted(names) != sorted(ports):
        raise Obstacle("the network does not read each input exactly once")
    if any(port.dtype != output.dtype for port in ports.values()):
        raise Obstacle("the model's inputs and output differ in type")
    layers = _merged(layers) or [_scaling(np.ones(output.binding.width))]
    return DenseNetwork(layers, output.dtype, [ports[name] for name in names])


class _Walk:
    def __init__(self, trace: Trace, dtype: np.dtype[Any]) -> None:
        self._trace, self._dtype = trace, dtype
        self._makers = {name: node for node in trace.nodes for name in node.outputs}
        self._matcher = Matcher(self._makers, trace.values, dtype)

    def chain(self, name: str) -> tuple[list[Layer], str]:
        """The layers that lead to `name` from an input or a Concat, and that tensor's name."""
        backwards: list[Layer] = []
        while (node := self._makers.get(name)) and node.op != "Concat":
            with blaming(node):
                self._check(node, name)
                name, layers = self._step(node)
            backwards += reversed(layers)
        return backwards[::-1], name

    def joined(self, name: str) -> list[str]:
        """The inputs whose columns make up `name`."""
        inputs: list[str] = []
        waiting = [name]
        while waiting and len(inputs) <= len(self._trace.graph.inputs):
            node = self._makers.get(name := waiting.pop())
            if node is None:
                inputs.append(name)
                continue
            call, chains = self._trace.call(node), [self.chain(part) for part in node.inputs]
            with blaming(node):
                self._check(node, name)
                if row_size(call.shape()[: call.axis()]) != 1:
                    raise Obstacle("interleaves its inputs")
                if any(layers for layers, _ in chains):
                    raise Obstacle("joins branches")
            waiting += [start for _, start in reversed(chains)]
        return inputs

    def _check(self, node: Node, name: str) -> None:
        memory = layout(self._trace.values[name].shape)
        if memory is None or memory.outer != 1 or name != node.outputs[0]:
            raise Obstacle("does not give one run of values for each row")

    def _step(self, node: Node) -> Step:
        call = self._trace.call(node)
        if match := self._matcher.activation(node):
            scaling = _scaling(np.ones(row_size(self._shape(match.source))))
            step = match.source, [replace(scaling, activation=match.activation, alpha=match.alpha)]
        elif self._matcher.guards_softplus(node):
            step = node.inputs[2], []
        elif node.op in (*RESHAPING, "Dropout", "Cast"):
            if node.op == "Cast" and call.get("to") != TYPE_CODES[self._dtype]:
                raise Obstacle("changes the type")
            step = node.inputs[0], []
        elif node.op in _AFFINE:
            step = self._affine(call)
        else:
            raise Obstacle("is not part of a dense network")
        if unknown := node.attributes.keys() - _ATTRIBUTES.get(node.op, set()):
            raise Obstacle(f"has the unknown attribute {min(unknown)!r}")
        return step

    def _shape(self, name: str) -> Shape:
        return self._trace.values[name].shape

    def _affine(self, call: Call) -> Step:
        node = call.node
        sources = [name for name in node.inputs if self._trace.holds_rows(name)]
        if len(sources) != 1:
            raise Obstacle("joins two branches")
        if node.op.startswith("ai.onnx.ml.") and self._dtype != np.float32:
            raise Obstacle("computes in float32 only")
        if any(v and v.known is not None and v.known.dtype != self._dtype for v in call.values):
            raise Obstacle(f"has a constant that is not {self._dtype}")
        result = at_rows(self._shape(node.outputs[0]), 1)
        with np.errstate(all="ignore"):
            layers = _AFFINE[node.op](call, result)
            arrays = [
                a.astype(self._dtype, copy=False) for x in layers for a in (x.weights, x.bias)
            ]
        if not all(np.isfinite(array).all() for array in arrays):
            raise Obstacle("has a constant that is not finite, or divides by zero")
        if len(layers[0].weights) != row_size(self._shape(sources[0])):
            raise Obstacle("does not act on each row as a whole")
        return sources[0], layers


def _scaling(factor: NDArray[Any]) -> Layer:
    return Layer(factor, np.zeros_like(factor))


def _shift(offset: NDArray[Any]) -> Layer:
    return Layer(np.ones_like(offset), offset)


def _columns(array: Any, row: tuple[int, ...]) -> NDArray[Any]:
    """An operand that broadcasts over one row of this shape, as one number a column."""
    return np.broadcast_to(np.asarray(array, np.float64), row).ravel()


def _arithmetic(call: Call, row: tuple[int, ...]) -> list[Layer]:
    constant_first = layout(call.shape(0)) is None
    operand = _columns(call.known(0 if constant_first else 1), row)
    match call.node.op, constant_first:
        case "Add", _:
            return [_shift(operand)]
        case "Mul", _:
            return [_scaling(operand)]
        case "Sub", False:
            return [_shift(-operand)]
        case "Sub", True:
            return [Layer(-np.ones_like(operand), operand)]
        case "Div", False:
            return [_scaling(1 / operand)]
    raise Obstacle("divides by its input")


def _matmul(call: Call, row: tuple[int, ...]) -> list[Layer]:
    weights = call.known(1)
    if weights.ndim > 2 or layout(call.shape(0)) is None:
        raise Obstacle("does not multiply the rows by one matrix")
    weights = weights.reshape(len(weights), -1)
    return [Layer(weights, np.zeros(weights.shape[1]))]


def _gemm(call: Call, row: tuple[int, ...]) -> list[Layer]:
    if call.get("transA") or layout(call.shape(0)) is None:
        raise Obstacle("does not multiply the rows by one matrix")
    weights = call.known(1).T if call.get("transB") else call.known(1)
    alpha, bias = call.get("alpha", 1.0), _columns(call.known(2) if call.has(2) else 0, row)
    return [Layer(weights if alpha == 1 else alpha * weights, call.get("beta", 1.0) * bias)]


def _batch_norm(call: Call, row: tuple[int, ...]) -> list[Layer]:
    channels = (row[1], *[1] * (len(row) - 2))
    scale, bias, mean, variance = (
        _columns(call.known(i).reshape(channels), row) for i in range(1, 5)
    )
    epsilon = call.get("epsilon", float(np.float32(1e-5)))
    return [_shift(-mean), Layer(scale / np.sqrt(variance + epsilon), bias)]


def _scaler(call: Call, row: tuple[int, ...]) -> list[Layer]:
    offset, scale = (_columns(call.node.attributes[name], row) for name in ("offset", "scale"))
    return [_shift(-offset), _scaling(scale)]


def _linear_regressor(call: Call, row: tuple[int, ...]) -> list[Layer]:
    if call.get("post_transform", b"NONE") != b"NONE":
        raise Obstacle("has a post_transform")
    targets = row[1]
    weights = np.array(call.get("coefficients")).reshape(targets, -1).T
    return [Layer(weights, np.array(call.get("intercepts", [0.0] * targets)).reshape(targets))]


_AFFINE: dict[str, Callable[[Call, tuple[int, ...]], list[Layer]]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    "BatchNormalization": _batch_norm,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "ai.onnx.ml.LinearRegressor": _linear_regressor,
    "ai.onnx.ml.Scaler": _scaler,
}


def _merged(layers: list[Layer]) -> list[Layer]:
    """Put each bias and activation into the layer before it, where that has room for them.

    Nothing else is folded: (x - mean) * scale as x * scale - mean * scale would cancel away the
    digits of a field that varies little about its mean.
    """
    merged: list[Layer] = []
    for layer in layers:
        last = merged[-1] if merged else None
        only_shifts = layer.weights.ndim == 1 and bool(np.all(layer.weights == 1))
        if (
            last
            and last.activation == "none"
            and only_shifts
            and not (last.bias.any() and layer.bias.any())
        ):
            merged[-1] = replace(layer, weights=last.weights, bias=last.bias + layer.bias)
        else:
            merged.append(layer)
    return merged
