"""Each call of longship.h, against NumPy."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from longship import Bypass, Field, Programme, Scale, StatefulEngineBackend, run_solver
from longship._native.installed import include_dir, lib_dir


def programmes():
    class Counter(StatefulEngineBackend):
        def initialise(self, cell_count):
            return {"sum": np.zeros(cell_count)}

        def advance(self, state, inputs, step):
            state["sum"][step.cells] += inputs[:, 0]
            return state["sum"][step.cells], state

    weights = np.arange(6.0).reshape(3, 2) - 2
    return [
        Programme("mix", lambda x: x @ weights, {"x": 3}, {"y": Field(2, bounds=(-99, 99))}),
        Programme(
            "ruled",
            lambda x: np.hstack([x, x]),
            {"x": Field(1, scale=Scale.log())},
            {"y": Field(2, bounds=(0, 2))},
            bypass=[Bypass("x", below=1, fill={"y": [0.25, 1.5]})],
            fallback={"y": 2},
        ),
        Programme("count", Counter(), {"x": 1}, {"y": 1}),
    ]


def test_the_c_interface(tmp_path):
    checks = Path(__file__).with_name("c_interface_checks.py")
    command = [sys.executable, checks, include_dir() / "longship.h", lib_dir() / "liblongship.so"]
    run = run_solver(programmes(), command, run_dir=tmp_path, profile_every=2)

    (k,) = run.telemetry.transport
    assert (k.programme, k.field, k.samples, k.cells, k.iterations) == ("mix", "k sgs", 2, 10, 3)
    assert (k.pre_solve_seconds, k.commit_seconds) == pytest.approx((0.1, 0.5))
    (capture,) = (tmp_path / "captures").iterdir()
    replay = [sys.executable, "-m", "longship", "replay", capture]
    done = subprocess.run(replay, capture_output=True, text=True, timeout=60)
    assert "cell 2" in done.stdout, done.stderr
