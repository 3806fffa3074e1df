"""Ranks share calls, but none needs another in order to be answered."""

import time

import numpy as np
import pytest

from longship import Capabilities, Longship, Programme

pytestmark = pytest.mark.mpi(min_size=2)


def slow(x):
    time.sleep(0.02)
    return np.column_stack([2 * x, 0 * x + len(x)])


def test_ranks_share_calls_and_may_still_take_turns(world, folder):
    programme = Programme(
        "slow", slow, {"x": 1}, {"y": 1, "rows": 1}, capabilities=Capabilities(coalesce=True)
    )
    x, y, rows = np.full((3, 1), 1.0 + world.rank)
    with Longship.launch(programme, run_dir=folder, timeout=30) as ship:

        def exchange():
            y[:] = 0
            ship.exchange("slow", {"x": x, "y": y, "rows": rows})
            assert y[0] == 2 * x[0]
            return rows[0]

        together = [(world.Barrier(), exchange())[1] for _ in range(12)]
        in_turn = [
            (world.Barrier(), rank == world.rank and exchange())[1] for rank in range(world.size)
        ]
    assert max(together) > 1
    assert max(in_turn) == 1
