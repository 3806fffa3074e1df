"""The flow example learns a closure that helps, and its ranks do not change a bit."""

import re
from pathlib import Path

import pytest
from support.jobs import succeed

pytest.importorskip("torch")
JOBS = Path(__file__).parents[2] / "jobs"


def test_a_short_training_brings_the_coarse_run_closer(tmp_path):
    options = "--steps", 30, "--refinement", 2, "--iterations", 120
    succeed(JOBS / "21_flow_train.py", tmp_path, *options, limit=120)
    alone = succeed(JOBS / "21_flow.py", tmp_path, "--picture", "flow.png").stdout
    assert succeed(JOBS / "21_flow.py", tmp_path, ranks=4).stdout == alone
    assert re.match(r"backend: fused.*a reach of 3,", alone)
    without, learned = map(float, re.findall(r"velocity error (.*)%", alone))
    assert learned < 0.8 * without
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")
