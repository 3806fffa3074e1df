from pathlib import Path

from support.jobs import succeed

from longship.cli.report.telemetry import print_telemetry
from longship.records.telemetry import read_telemetry

TESTS = Path(__file__).parents[1]
DRIVER = """
import itertools, sys
import numpy as np, torch
from mpi4py import MPI
from support.learning import linear_file, until
from longship import Field, Learner, Longship, PlanError, Programme, Record

class Scaling(torch.nn.Linear):
    def __init__(self, factor):
        super().__init__(1, 1, bias=False, dtype=torch.float64)
        self.weight.data[:] = factor

    def __setstate__(self, state):
        super().__setstate__(state)
        # Only in the host, so the trainer would fail if it asked for a device.
        if "longship.host.main" in sys.modules and "support.stand_in" not in sys.modules:
            __import__("support.stand_in").stand_in.Machine(2).install()

def fit(model, samples):
    assert type(model).__name__ == "Scaling" and model.weight.device.type == "cpu"
    model.weight.data[:] = 5
    return model

rank, seen, steps = MPI.COMM_WORLD.rank, [], itertools.count()
file = linear_file(f"exact{rank}.onnx", [[5.0]], np.float64)
exact = Programme("exact", file, {"x": 1}, {"y": 1}, device="cuda:1")
net = Programme(
    "net", Scaling(2), {"x": Field(1, valid=(0, 100))}, {"y": 1}, device="cuda",
    exact=exact, record=Record(500), learn=Learner(fit, every=100),
)
x, y = np.linspace(1, 2, 300_000 + rank) + rank, np.zeros(300_000 + rank)

def factor():
    ship.exchange("net", {"x": x, "y": y}, time_index=next(steps))
    found = float(y[0] / x[0])
    assert np.array_equal(y, np.where(x > 100, 5 * x, found * x))
    return found

with Longship.launch([net], run_dir="run", observer=seen.append, profile_every=1) as ship:
    backends = ship.hosts[0].backends
    assert "cuda:0 (CPU stand-in) and cuda:1 (CPU stand-in)" in backends["net"], backends
    assert "ONNX Runtime, on cuda:1 (CPU stand-in)." in backends["net/exact"], backends
    assert factor() == factor() == 2
    ship.update("net", Scaling(4))
    assert factor() == 4
    try:
        ship.update("net", np.tanh)
        sys.exit("a function was accepted")
    except PlanError as error:
        assert "cannot run on device='cuda'" in str(error), error
    x[-200:] += 200
    until(lambda: MPI.COMM_WORLD.allreduce(factor() == 5, MPI.LAND))
assert min(each.device_bytes for each in seen) > 0
"""


def test_two_ranks_use_devices_through_an_update_and_a_learned_version(tmp_path, capsys):
    succeed(DRIVER, tmp_path, ranks=2, env={"PYTHONPATH": str(TESTS)}, limit=120)
    telemetry = read_telemetry(tmp_path / "run/telemetry.h5")
    assert [row.peak_device_bytes > 0 for row in telemetry.model] == [True, True]
    print_telemetry(telemetry)
    assert "peak device" in capsys.readouterr().out
    released = read_telemetry(TESTS / "stored/format-1/coupled/run/telemetry.h5")
    assert {row.peak_device_bytes for row in released.model} == {0}
