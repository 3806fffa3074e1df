"""The tutorial and the benchmark run as they are written."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
from support.openfoam import LONGSHIP, distance, values

JOBS = Path(__file__).parents[2] / "jobs"


def test_from_a_stock_run_to_a_network_to_a_coupled_run(foam, tmp_path):
    folder = tmp_path / "work"
    printed = foam.succeed("bash", JOBS / "09_openfoam.sh", folder, 20).stdout
    errors = {
        name: distance(*(values(folder / case / "0.0002" / name) for case in ("coupled", "stock")))
        for name in ("U", "nut")
    }
    assert 0 < errors["U"] < 0.01
    assert 0 < errors["nut"] < 0.2
    assert re.search(rf"nut differs by {errors['nut']:.2%}", printed)
    report = json.loads((folder / "coupled/run/report.json").read_text())
    assert "fused" in report["hosts"][0]["backends"]["closure"]

    # Far outside the flow that it was trained on, and in still fluid.
    sizes = np.append(0, np.logspace(-12, 8, 999))[:, None]
    grad_u = np.float32(sizes * np.random.default_rng(0).normal(size=(1000, 9)))
    network = onnxruntime.InferenceSession(folder / "closure.onnx")
    (nut,) = network.run(None, {"gradU": grad_u, "delta": np.full((1000, 1), 1e-3, np.float32)})
    assert nut[0] == 0
    assert np.all(nut[1:] > 0) and np.all(np.isfinite(nut))


def test_the_benchmark_reports_coupled_over_stock(foam):
    done = foam.succeed(
        *LONGSHIP, "bench", "openfoam", "--only=smagorinsky", "--rounds=2", "--json"
    )
    (result,) = json.loads(done.stdout)["benchmarks"]
    coupled, stock = (timing["median_seconds"] for timing in result["timings"])
    assert "12,225 cells" in result["work"]
    assert float(result["setting"].rpartition("coupled over stock ")[2]) > 0 < min(coupled, stock)
