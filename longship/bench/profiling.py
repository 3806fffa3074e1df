"""What `profile_every=100` costs: two runs side by side, which differ only in that."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import onnx

from longship.bench.inference import dense_network
from longship.bench.timing import Figure, Result, Timing, one_core
from longship.coupling.ship import Longship
from longship.errors import LongshipError
from longship.plan.programme import Programme

_EVERY = 100


def profiling(rounds: int = 40, sizes: Sequence[int] = (10_000, 16)) -> Iterator[Result]:
    return (_beside_no_profile(rounds, rows) for rows in sizes)


def _beside_no_profile(rounds: int, rows: int) -> Result:
    x, outputs = np.random.default_rng(1).normal(size=(rows, 9)), np.full((2, rows), np.nan)
    seconds = np.empty((2, (1 + rounds) * _EVERY))
    with TemporaryDirectory() as folder, one_core() as core, ExitStack() as stack:
        onnx.save(dense_network((9, 64, 64, 1), "Tanh"), model := Path(folder, "model.onnx"))
        programme = Programme("bench", model, {"x": 9}, {"y": 1})
        ships = [
            stack.enter_context(
                Longship.launch(programme, run_dir=Path(folder, str(every)), profile_every=every)
            )
            for every in (_EVERY, 0)
        ]
        calls = [ships[side].bind("bench", {"x": x, "y": outputs[side]}) for side in (0, 1)]
        for step in range(seconds.shape[1]):
            for side, call in enumerate(calls):
                start = perf_counter()
                call()
                seconds[side, step] = perf_counter() - start
    telemetry = ships[0].telemetry
    if not (np.array_equal(*outputs) and telemetry and telemetry.model[0].samples == 1 + rounds):
        raise LongshipError("the outputs or the samples are wrong, so the times mean nothing")

    # A round ends with its one sampled exchange. The first round only warms up.
    on, off = seconds.reshape(2, -1, _EVERY)[:, 1:]
    timings = (
        Timing.of(f"profile_every={_EVERY}", on.sum(1).tolist()),
        Timing.of("profile_every=0", off.sum(1).tolist()),
    )
    extra = float(np.median(on[:, -1] - on[:, -2]))
    figures = (
        Figure("Extra time of a round", 100 * float(np.median(on.sum(1) / off.sum(1)) - 1), "%"),
        Figure("Extra time of its sampled exchange", 1e6 * extra, "us"),
    )
    work = f"{_EVERY} exchanges of 9-64-64-1 tanh, {rows:,} rows"
    return Result(work, f"CPU {core} only", timings, figures)
