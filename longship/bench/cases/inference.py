"""Plain dense networks on one core, from float64 solver arrays to committed outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from numpy.typing import NDArray

from longship._native.backends.fused import bare_multiply_adds
from longship.bench.harness.models import dense_network
from longship.bench.harness.peer import InProcess
from longship.bench.harness.timing import Figure, Result, check_outputs, interleaved, one_core
from longship.coupling.python.ship import Longship
from longship.plan.programme import Programme

_CHUNKS = (128, 256, 512, 1024, 2048, 4096, 16384)


@dataclass(frozen=True)
class Work:
    widths: Sequence[int]
    activation: str
    rows: int = 131072
    rounds: int = 20
    dtype: str = "float32"
    against_peak: bool = False


_WORKS = (
    Work((9, 64, 64, 1), "Tanh"),
    Work((6, 20, 6), "LeakyRelu", rounds=100),
    Work((11, 1600, 800, 400, 1), "Gelu", rows=16384, rounds=5, against_peak=True),
    Work((557, 384, 1024, 640, 368), "Relu", rows=16, rounds=500),
    Work((9, 64, 64, 1), "Tanh", rounds=10, dtype="float64"),
)


def _compare(
    name: str,
    model: onnx.ModelProto,
    rows: int,
    rounds: int,
    others: Mapping[str, Callable[[], object]] | None = None,
) -> Result:
    """Times any model of one (rows, width) input and one such output beside ONNX Runtime.

    `others` take their turns in the same rounds, and their timings come last.
    """
    inputs, outputs = (
        value.type.tensor_type.shape.dim[1].dim_value
        for value in (*model.graph.input, *model.graph.output)
    )
    x = np.random.default_rng(1).normal(size=(rows, inputs))
    ours, whole, chunked = np.zeros((3, rows, outputs))
    with TemporaryDirectory() as folder, one_core() as core:
        path = Path(folder, "model.onnx")
        onnx.save(model, path)
        peer = InProcess(path)
        programme = Programme("bench", path, {"x": inputs}, {"y": outputs}, backend="fused")
        best = _best_chunk(peer, x, chunked, min(rounds, 3))
        with Longship.launch(programme, run_dir=folder) as ship:
            contestants = {
                "Longship": partial(ship.exchange, "bench", {"x": x, "y": ours}),
                "ONNX Runtime, whole batch": partial(peer.exchange, x, whole, rows),
            }
            if best:
                title = f"ONNX Runtime, best chunk ({best} rows)"
                contestants[title] = partial(peer.exchange, x, chunked, best)
            timings = interleaved({**contestants, **(others or {})}, rounds)
    for each in [ours, chunked] if best else [ours]:
        check_outputs(each, whole)
    setting = f"CPU {core} only; {ship.hosts[0].backends['bench']}"
    return Result(f"{name}, {rows:,} rows", setting, timings)


def _best_chunk(
    peer: InProcess, x: NDArray[np.float64], y: NDArray[np.float64], rounds: int
) -> int | None:
    """None if the batch is too small to be cut."""
    trials = {
        str(chunk): partial(peer.exchange, x, y, chunk) for chunk in _CHUNKS if chunk < len(x)
    }
    if not trials:
        return None
    return int(min(interleaved(trials, rounds), key=lambda timing: timing.median_seconds).name)


def _measure(work: Work, rounds: int) -> Result:
    name = f"{'-'.join(map(str, work.widths))} {work.activation}, {work.dtype}"
    model = dense_network(work.widths, work.activation, work.dtype)
    if not work.against_peak:
        return _compare(name, model, work.rows, rounds)
    needed = work.rows * sum(inputs * outputs for inputs, outputs in pairwise(work.widths))
    bare = partial(bare_multiply_adds, needed, np.dtype(work.dtype))
    result = _compare(name, model, work.rows, rounds, {"As many bare multiply-adds": bare})
    ours = 2e-9 * needed / result.timings[0].median_seconds
    peak = 2e-9 * bare() / result.timings[-1].median_seconds
    figures = (
        Figure("Longship", ours, "GFLOP/s"),
        Figure("Measured peak of this build", peak, "GFLOP/s"),
        Figure("Share of the peak", 100 * ours / peak, "%"),
    )
    return replace(result, figures=figures)


def inference(rounds: int | None = None, works: Sequence[Work] = _WORKS) -> Iterator[Result]:
    for work in works:
        yield _measure(work, rounds or work.rounds)
