"""Sizes that overflow 32 bits, and more ranks than the budget has room for."""

import json

import numpy as np
import pytest
from support import networks
from support.jobs import succeed

from longship import Longship, Programme


def test_a_request_above_2_gib(tmp_path, channel):
    width, rows = 1024, 2**18 + 100
    model = networks.save(networks.dense_network([width, 1], dtype=np.float64), tmp_path / "m.onnx")
    # Each row is the one before, moved along by one, so the solver's side takes no memory.
    x = np.lib.stride_tricks.sliding_window_view(
        np.random.default_rng(0).normal(size=rows + width - 1), width
    )
    assert x.nbytes > 2**31
    y, programme = np.zeros(rows), Programme("wide", model, {"x": width}, {"y": 1})
    with Longship.launch(
        programme, run_dir=tmp_path, channel=channel, receive_budget="3 GiB"
    ) as ship:
        ship.exchange("wide", {"x": x, "y": y})
    some = np.r_[0:rows:997, rows - 1]
    np.testing.assert_allclose(y[some], networks.reference(model, x[some])[0][:, 0], atol=1e-12)


CROWD = """
import json, sys, time
from pathlib import Path
import numpy as np
from longship import Longship, Programme

ROWS, STEPS = 2**18, 6
REQUEST = 2 * ROWS * 8

def held_by(pid):
    total = 0
    for link in Path(f"/proc/{pid}/fd").iterdir():
        try:
            if "memfd:longship " in str(link.readlink()):
                total += link.stat().st_blocks * 512
        except OSError:
            pass
    return total

served = []
def model(x):
    served.append(x[0, 0])
    time.sleep(0.01)
    x[0, 0], x[1, 0] = len(served), held_by("self")
    return x

programme = Programme("p", model, {"x": 1}, {"y": 1})
with Longship.launch(
    programme, run_dir="run", channel=sys.argv[1], receive_budget=2 * REQUEST,
    context_budget=REQUEST, profile_every=1, timeout=100,
) as ship:
    x, y, seen = np.full(ROWS, float(ship.comm.rank)), np.zeros(ROWS), []
    request = ship.comm.Ibarrier()
    while not request.Test():
        time.sleep(0.01)
    for _ in range(STEPS):
        ship.exchange("p", {"x": x, "y": y})
        assert (y[2:] == ship.comm.rank).all()
        seen.append(y[:2].tolist())
seen = ship.comm.gather(seen)
if seen:
    (host,) = ship.telemetry.model
    print(json.dumps([seen, host.peak_receive_bytes / REQUEST, host.peak_context_bytes / REQUEST]))
"""


@pytest.mark.timeout(400)
def test_sixteen_ranks_share_a_budget_that_fits_two(tmp_path, channel):
    outcome = succeed(CROWD, tmp_path, channel, ranks=16, limit=300)
    seen, receive_peak, context_peak = json.loads(outcome.stdout)
    turns, held = np.array(seen).transpose(2, 0, 1)
    assert sorted(turns.ravel()) == list(range(1, 16 * 6 + 1))
    # Between two turns of one rank, the others have had about one each.
    assert np.diff(turns, prepend=0).max() <= 2 * 16
    assert (receive_peak, context_peak) == (2, 1)
    # Two whole requests, and a few responses that are being read. Sixteen would be 64 MiB.
    assert held.max() <= 5 * 2**22
