"""One rank of `coalesce`."""

import itertools
import json
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship.bench.harness.timing import check_outputs
from longship.coupling.python.ship import Longship
from longship.launch.mpi import load_mpi, wait_for
from longship.plan.capabilities import Capabilities
from longship.plan.programme import Programme

CALL_SECONDS = 0.02
_ROWS = 1000
_MOST_LATE = 0.005  # each rank's step takes a random time, up to this


class FixedCost:
    """It answers with the number of its call too."""

    def __init__(self) -> None:
        self._calls = 0

    def __call__(self, x: NDArray[Any]) -> NDArray[Any]:
        self._calls += 1
        time.sleep(CALL_SECONDS)
        return np.column_stack([2 * x, np.full(len(x), self._calls)])


def main(folder: str, steps: str) -> None:
    world = load_mpi().COMM_WORLD
    random, found = np.random.default_rng(world.rank), {}
    programmes = [
        Programme(name, FixedCost(), {"x": 1}, {"y": 1, "call": 1}, capabilities=declared)
        for name, declared in (("coalesced", Capabilities(coalesce=True)), ("not coalesced", None))
    ]
    x, y, call = random.normal(size=(3, _ROWS))
    with Longship.launch(programmes, run_dir=folder) as ship:
        for programme in programmes:
            wait_for(world.Ibarrier())
            ends = [time.perf_counter()]
            for _ in range(int(steps)):
                time.sleep(random.uniform(0, _MOST_LATE))
                ship.exchange(programme.name, {"x": x, "y": y, "call": call})
                check_outputs(y, 2 * x, "NumPy")
                wait_for(world.Ibarrier())
                ends.append(time.perf_counter())
            seconds = [end - start for start, end in itertools.pairwise(ends)]
            found[programme.name] = {"seconds": seconds, "calls": max(world.allgather(call[0]))}
    if world.rank == 0:
        print(json.dumps(found))
