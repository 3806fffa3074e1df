import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def test_scipy_finds_the_known_parameters(workstation):
    job = ROOT / "jobs/11_optimiser.py"
    workstation.run("longship", "workflow", "run", job, "-n", 2, "--run-dir", "run")
    nodes = json.loads((workstation.folder / "run/result.json").read_text())["nodes"]
    assert nodes["fit"]["outputs"]["algoResult"] == pytest.approx([0.7, 5.0], abs=1e-3)
