"""Counts and times a model's calls, with coalescing and without."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from longship.bench.cases.coalescing.ranks import CALL_SECONDS
from longship.bench.harness.ranks import on_ranks
from longship.bench.harness.timing import Figure, Result, Timing, Unavailable


def coalesce(rounds: int = 20, ranks: int = 8) -> Iterator[Result]:
    steps = 2 * rounds
    with TemporaryDirectory() as folder:
        found, _ = on_ranks(ranks, "coalescing.ranks", Path(folder), steps)
    yield Result(
        f"a step of {ranks} ranks, with a model that takes {1e3 * CALL_SECONDS:g} ms a call",
        f"{steps} steps from the launch on; each rank is a little late; a barrier ends a step",
        tuple(Timing.of(name, each["seconds"]) for name, each in found.items()),
        tuple(
            Figure(f"Calls a step, {name}", each["calls"] / steps, "x")
            for name, each in found.items()
        ),
    )
    if not find_spec("torch"):
        raise Unavailable("the rest of coalesce needs torch: pip install 'longship-hpc[torch]'")
    from longship.bench.cases.coalescing.chunks import compare

    for width, seconds, turns in (
        (64, CALL_SECONDS, rounds // 2 + 1),
        (1024, 0, rounds),
        (64, 0, 20 * rounds),
    ):
        with TemporaryDirectory() as folder:
            result = compare(width, seconds, Path(folder), turns)
        yield result
