"""One thread's many small requests to a PyTorch model, beside one request for all their rows."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from longship.bench.harness.timing import Figure, Result, check_outputs, interleaved
from longship.coupling.python.ship import Longship
from longship.plan.capabilities import Capabilities
from longship.plan.programme import Programme

_CHUNKS, _ROWS, _INPUTS = 32, 16, 9


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, seconds: float) -> None:
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Linear(_INPUTS, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
        self.layers, self.seconds = nn.Sequential(*layers, nn.Linear(width, 1)), seconds

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.seconds:
            time.sleep(self.seconds)
        return self.layers(x)


def compare(width: int, seconds: float, folder: Path, rounds: int) -> Result:
    network, joining = Network(width, seconds), Capabilities(coalesce=True)
    programmes = [
        Programme(name, network, {"x": _INPUTS}, {"y": 1}, backend="python", capabilities=declared)
        for name, declared in (("joined", joining), ("plain", None))
    ]
    x = np.random.default_rng(0).normal(size=(_CHUNKS, _ROWS, _INPUTS))
    joined, packed, apart = np.zeros((3, _CHUNKS, _ROWS))
    with Longship.launch(programmes, run_dir=folder) as ship:

        def in_chunks(name: str, chunks: list[dict[str, object]]) -> None:
            for pending in [ship.submit(name, fields) for fields in chunks]:
                pending.wait()

        chunked = [[{"x": a, "y": b} for a, b in zip(x, y, strict=True)] for y in (joined, apart)]
        contestants = {
            "chunks, coalesced": partial(in_chunks, "joined", chunked[0]),
            "one packed request": partial(ship.exchange, "plain", {"x": x, "y": packed}),
            "chunks, not coalesced": partial(in_chunks, "plain", chunked[1]),
        }
        timings = interleaved(contestants, rounds)
    check_outputs(joined, packed, "the packed request")
    check_outputs(apart, packed, "the packed request")
    ratio = Figure(
        "Chunks over one request", timings[0].median_seconds / timings[1].median_seconds, "x"
    )
    work = f"{_CHUNKS} chunks of {_ROWS} rows, {_INPUTS}-{width}-{width}-1 tanh in PyTorch"
    cost = f"each call also waits {1e3 * seconds:g} ms" if seconds else "no other cost"
    return Result(work, f"one thread submits them all, and then waits; {cost}", timings, (ratio,))
