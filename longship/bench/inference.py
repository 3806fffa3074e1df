"""A whole exchange, from float64 solver arrays to committed outputs, on one core."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, numpy_helper

from longship.bench.peer import InProcess
from longship.bench.timing import Result, interleaved, one_core
from longship.coupling.ship import Longship
from longship.errors import LongshipError
from longship.plan.programme import Programme

_CHUNKS = (128, 256, 512, 1024, 2048, 4096, 16384)


def dense_network(widths: Sequence[int], activation: str) -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    nodes, weights, value = [], [], "x"
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        if layer:
            nodes.append(helper.make_node(activation, [value], [value := f"a{layer}"]))
        for name, shape in (f"w{layer}", (inputs, outputs)), (f"b{layer}", (outputs,)):
            array = (rng.normal(size=shape) / np.sqrt(inputs)).astype(np.float32)
            weights.append(numpy_helper.from_array(array, name))
        operands = [value, f"w{layer}", f"b{layer}"]
        nodes.append(helper.make_node("Gemm", operands, [value := f"z{layer}"]))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["rows", widths[0]])
    y = helper.make_tensor_value_info(value, onnx.TensorProto.FLOAT, ["rows", widths[-1]])
    graph = helper.make_graph(nodes, "dense", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def inference(
    rounds: int = 50,
    widths: Sequence[int] = (9, 64, 64, 1),
    activation: str = "Tanh",
    rows: int = 131072,
) -> Result:
    x = np.random.default_rng(1).normal(size=(rows, widths[0]))
    ours, whole, chunked = np.zeros((3, rows, widths[-1]))
    with TemporaryDirectory() as folder, one_core() as core:
        model = Path(folder, "model.onnx")
        onnx.save(dense_network(widths, activation), model)
        peer = InProcess(model)
        trials = {str(chunk): partial(peer.exchange, x, chunked, chunk) for chunk in _CHUNKS}
        best = min(interleaved(trials, min(rounds, 5)), key=lambda t: t.median_seconds).name
        programme = Programme("bench", model, {"x": widths[0]}, {"y": widths[-1]})
        with Longship.launch(programme, run_dir=folder) as ship:
            timings = interleaved(
                {
                    "Longship": partial(ship.exchange, "bench", {"x": x, "y": ours}),
                    "ONNX Runtime, whole batch": partial(peer.exchange, x, whole, rows),
                    f"ONNX Runtime, best chunk ({best} rows)": trials[best],
                },
                rounds,
            )
    if not (np.allclose(ours, whole, 1e-4, 1e-4) and np.allclose(chunked, whole, 1e-4, 1e-4)):
        raise LongshipError("the outputs differ from ONNX Runtime's, so the times mean nothing")
    work = f"{'-'.join(map(str, widths))} {activation.lower()}, {rows:,} rows"
    return Result(work, f"CPU {core} only; {ship.hosts[0].backends['bench']}", timings)
