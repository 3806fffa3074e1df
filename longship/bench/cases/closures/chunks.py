"""A peer's whole exchange, and the search for its quickest variant and chunk size."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from longship.bench.cases.closures.peers import Buffers, Variant, Variants

_MOST_CHUNKS, _FEWEST_ROWS = 512, 4
_FINALISTS, _FINAL_ROUNDS = 4, 4
_WARM_UP = 3  # TorchScript optimises a module during its first calls with a shape


class Exchange(NamedTuple):
    setting: str
    run: Callable[[], None]


def _exchange(
    variant: Variant, chunk: int, dtype: str, inputs: Buffers, outputs: Buffers
) -> Callable[[], None]:
    """Convert, run, check that the answer is finite, and store it."""
    buffers = [array[:chunk].astype(dtype) for array in inputs]
    evaluate = variant(buffers)
    for _ in range(_WARM_UP):
        evaluate()
    parts = [
        [[array[first : first + chunk] for array in arrays] for arrays in (inputs, outputs)]
        for first in range(0, len(inputs[0]), chunk)
    ]

    def run() -> None:
        for sources, targets in parts:
            for buffer, source in zip(buffers, sources, strict=False):
                buffer[...] = source
            for target, answer in zip(targets, evaluate(), strict=False):
                if not np.isfinite(answer).all():
                    raise FloatingPointError("the answer is not finite")
                target[...] = answer

    return run


def cpu_seconds(run: Callable[[], None]) -> float:
    """In processor time, so that another load on the core cannot make a peer choose badly."""
    start = time.process_time()
    run()
    return time.process_time() - start


def quickest(variants: Variants, dtype: str, inputs: Buffers, outputs: Buffers) -> Exchange:
    """The rows are a power of two. Each candidate runs once, and the best few then take turns."""
    rows = len(inputs[0])
    fewest = min(rows, max(rows // _MOST_CHUNKS, _FEWEST_ROWS))
    finalists: list[tuple[float, Exchange]] = []
    for name, variant in variants.items():
        for chunk in (rows >> halvings for halvings in range((rows // fewest).bit_length())):
            run = _exchange(variant, chunk, dtype, inputs, outputs)
            finalists.append((cpu_seconds(run), Exchange(f"{name}, chunks of {chunk:,}", run)))
            finalists = sorted(finalists, key=lambda entry: entry[0])[:_FINALISTS]
    for _ in range(_FINAL_ROUNDS):
        finalists = [(min(least, cpu_seconds(each.run)), each) for least, each in finalists]
    return min(finalists, key=lambda entry: entry[0])[1]
