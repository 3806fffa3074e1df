import json
import re
from pathlib import Path

import pytest
from support.plugins import build

from longship.workflow import OptimizerLoop, Workflow

ROOT = Path(__file__).parents[3]


def test_scipy_finds_the_known_parameters(workstation):
    job = ROOT / "jobs/11_optimiser.py"
    workstation.run("longship", "workflow", "run", job, "-n", 2, "--run-dir", "run")
    nodes = json.loads((workstation.folder / "run/result.json").read_text())["nodes"]
    assert nodes["fit"]["outputs"]["algoResult"] == pytest.approx([0.7, 5.0], abs=1e-3)


@pytest.mark.timeout(60)
def test_the_manual_bisects_in_c(tmp_path):
    (source,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/optimiser.md").read_text(), re.S)
    workflow = Workflow()
    loop = workflow.add(OptimizerLoop("root", build(source, tmp_path / "libbisect.so"), "bisect"))
    loop.link(loop.add(lambda x: x * x - 2, "miss", x=loop.sample), loop.result)
    root = workflow.run(run_dir=tmp_path / "run")["root"]["algoResult"]
    assert root == pytest.approx(2**0.5, abs=1e-9)
