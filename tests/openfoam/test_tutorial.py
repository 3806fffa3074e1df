"""The tutorial and the benchmark run as they are written."""

import json
import re
from pathlib import Path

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


def test_the_benchmark_reports_coupled_over_stock(foam):
    done = foam.succeed(
        *LONGSHIP, "bench", "openfoam", "--only=smagorinsky", "--rounds=2", "--json"
    )
    (result,) = json.loads(done.stdout)["benchmarks"]
    coupled, stock = (timing["median_seconds"] for timing in result["timings"])
    assert "12,225 cells" in result["work"]
    assert f"coupled over stock {coupled / stock:.3f}" in result["setting"]
