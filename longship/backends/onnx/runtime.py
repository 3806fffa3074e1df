"""Hands a graph to ONNX Runtime, with a tile size and a cost that come from its sizes alone."""

import math
from collections.abc import Sequence
from typing import Any

from longship._native.backends.onnxruntime import NamedTensor, Session, Workload
from longship.compiler.onnx_graph.graph import RECURRENT, Graph, Node, Port
from longship.compiler.onnx_graph.schema import DTYPES, TYPE_CODES, messages, tensor_of
from longship.compiler.onnx_graph.tracing import Trace
from longship.compiler.onnx_graph.values import row_size
from longship.errors import PlanError

_IR_WITH_PLAIN_INITIALIZERS = 4  # before it, each had to be listed as an input too
# Exporters write the newest, which a runtime may not know. Later ones only add to this one.
_IR_OF_THE_OLDEST_RUNTIME = 9
CACHE_BYTES = 1 << 20  # about a second-level cache. Less loses more to the cost of each run
LIVE_TENSORS = 3  # a node's operands and result
MAX_TILE_ROWS = 4096
SINGLE_ROWS_A_TILE = 16
_HALF_TYPES = {messages.TensorProto.FLOAT16: "float16", messages.TensorProto.BFLOAT16: "bfloat16"}

_NANOSECONDS_PER_PRODUCT = 0.03
_NANOSECONDS_PER_ELEMENT = 0.4
_NANOSECONDS_PER_TREE = 30.0
_NANOSECONDS_PER_NODE = 1000.0  # of each run, which only single rows feel


def half_types(model: Any) -> dict[str, str | None]:
    return {v.name: _HALF_TYPES.get(v.type.tensor_type.elem_type) for v in model.graph.input}


def open_session(model: Any, graph: Graph, trace: Trace | None) -> Session:
    half = half_types(model)
    inputs = [_named(port, port.row_shape, half[port.binding.tensor]) for port in graph.inputs]
    outputs = [_named(port, port.binding.row_shape(None)) for port in graph.outputs]
    return session_on(model, graph, trace, inputs, outputs)


def session_on(
    model: Any,
    graph: Graph,
    trace: Trace | None,
    inputs: Sequence[NamedTensor],
    outputs: Sequence[NamedTensor],
) -> Session:
    content = rebuilt_model(model, graph, trace).SerializeToString()
    try:
        return Session(content, inputs, outputs, proven=trace is not None)
    except PlanError as error:
        raise PlanError(f"{str(error).rstrip('.')}. {_remedy(str(error), graph)}") from None


def _named(port: Port, shape: tuple[int, ...], half_type: str | None = None) -> NamedTensor:
    return NamedTensor(
        port.name, port.dtype, TYPE_CODES[port.dtype], shape, port.per_row, half_type
    )


def _remedy(cause: str, graph: Graph) -> str:
    about_types = "implementation" in cause or "tensor(double)" in cause or "float16" in cause
    if about_types and any(
        port.dtype == "float64" or f" as {port.dtype}" in port.name for port in graph.inputs
    ):
        return "Many operators exist only in float32: export the model in that type."
    return "Export the model with standard operators and an opset that it supports, or upgrade it."


def rebuilt_model(model: Any, graph: Graph, trace: Trace | None) -> Any:
    """Only what the chosen outputs need, and none of the shapes that the exporter noted."""
    rebuilt = messages.ModelProto(
        ir_version=min(
            max(model.ir_version, _IR_WITH_PLAIN_INITIALIZERS), _IR_OF_THE_OLDEST_RUNTIME
        ),
        opset_import=model.opset_import,
        functions=model.functions,
    )
    body = rebuilt.graph
    body.name = "longship"
    body.node.extend(map(_node_proto, (trace or graph).nodes))
    body.initializer.extend(graph.initializers.values())
    body.sparse_initializer.extend(model.graph.sparse_initializer)
    if trace:
        body.initializer.extend(tensor_of(*added) for added in trace.added_constants.items())
    for port in graph.inputs:
        shape = _declare(body.input, port).shape
        shape.SetInParent()  # a scalar's has no axes
        if port.per_row:
            shape.dim.add(dim_param="rows")
        if port.per_row or None not in (port.shape or ()):
            for length in port.row_shape:
                shape.dim.add(dim_value=length)
        else:  # several axes follow the request
            for size, name in zip(port.shape or (), port.axis_names, strict=True):
                shape.dim.add(**{"dim_value": size} if size else {"dim_param": name})
    for port in graph.outputs:
        _declare(body.output, port)
    return rebuilt


def _declare(values: Any, port: Port) -> Any:
    tensor = values.add(name=port.name).type.tensor_type
    tensor.elem_type = TYPE_CODES[port.dtype]
    return tensor


def _node_proto(node: Node) -> Any:
    proto = messages.NodeProto(name=node.name, op_type=node.op, output=node.outputs)
    if node.proto is None:
        for name, value in node.attributes.items():
            if isinstance(value, int):
                proto.attribute.add(name=name, type="INT", i=value)
            else:
                proto.attribute.add(name=name, type="INTS", ints=value)
    else:
        proto.CopyFrom(node.proto)
    proto.input[:] = node.inputs
    return proto


def weight_bytes(graph: Graph) -> int:
    """Counts the initializers, and what nodes such as Constant and tree ensembles hold."""
    stored = sum(
        math.prod(tensor.dims)
        * (DTYPES[tensor.data_type].itemsize if tensor.data_type in DTYPES else 2)
        for tensor in graph.initializers.values()
    )
    protos = [node.proto for node in graph.nodes if node.proto is not None]
    return stored + sum(a.ByteSize() for proto in protos for a in proto.attribute)


def tiled(trace: Trace) -> Workload:
    graph = trace.graph
    sizes = [row_size(trace.values[name].shape) for name in trace.values if trace.holds_rows(name)]
    bytes_per_row = LIVE_TENSORS * max(sizes) * _element_bytes(graph)
    # Every tile reads all the weights, so a large model needs rows enough to pay for that.
    rows = max(CACHE_BYTES, weight_bytes(graph)) // bytes_per_row
    tile_rows = min(1 << max(rows.bit_length() - 1, 0), MAX_TILE_ROWS)
    products = sum(_products(trace, node) for node in trace.nodes)
    return Workload(tile_rows, bytes_per_row, _nanoseconds(graph, products, sum(sizes)))


def untraced(graph: Graph) -> Workload:
    """Shapes are unknown, so the longest axis of any weight stands for every tensor's width."""
    shapes = [tuple(tensor.dims) for tensor in graph.initializers.values()]
    widths = [port.binding.width for port in (*graph.inputs, *graph.outputs)]
    widest = max(widths + [length for shape in shapes for length in shape])
    nanoseconds = _nanoseconds(graph, sum(map(math.prod, shapes)), widest * len(graph.nodes))
    if graph.fixed_rows == 1:
        nanoseconds += len(graph.nodes) * _NANOSECONDS_PER_NODE
    tile_rows = SINGLE_ROWS_A_TILE if graph.fixed_rows == 1 else 0
    return Workload(tile_rows, LIVE_TENSORS * widest * _element_bytes(graph), nanoseconds)


def _element_bytes(graph: Graph) -> int:
    return max([4] + [port.dtype.itemsize for port in graph.inputs if port.dtype.kind == "f"])


def _products(trace: Trace, node: Node) -> int:
    """Multiplications for each row, in the operators that they dominate."""
    if node.op in RECURRENT:
        call = trace.call(node)
        return row_size(call.shape()[:2]) * (row_size(call.shape(1)) + row_size(call.shape(2)))
    if node.op not in ("Conv", "Gemm", "MatMul") or not trace.holds_rows(node.outputs[0]):
        return 0
    call = trace.call(node)
    summed = call.shape(1)[1:] if node.op == "Conv" else call.shape(0)[-1:]
    return row_size(trace.values[node.outputs[0]].shape) * row_size(summed)


def _nanoseconds(graph: Graph, products: int, elements: int) -> float:
    trees = sum(
        len(set(node.attributes.get("nodes_treeids", node.attributes.get("tree_roots", ()))))
        for node in graph.nodes
    )
    return (
        products * _NANOSECONDS_PER_PRODUCT
        + elements * _NANOSECONDS_PER_ELEMENT
        + trees * _NANOSECONDS_PER_TREE
    )
