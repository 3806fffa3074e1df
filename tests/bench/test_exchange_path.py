"""The benchmarks of the exchange itself run, and check their outputs."""

import json
import os
import subprocess
import sys

import pytest

from longship.bench.cases.exchange_path import linear, profiling
from longship.bench.cases.layouts import layouts
from longship.bench.harness.models import Fields
from longship.errors import LongshipError


def test_linear_counts_the_payload_as_memory():
    (result,) = linear(1, [100_000])
    figures = {figure.name: figure.value for figure in result.figures}
    assert [timing.name.split()[0] for timing in result.timings] == ["Longship", "memcpy"]
    assert 30 < figures["Peak memory of the host"] < 80  # ten float32 a row


def test_each_layout_gives_numpys_values_and_is_timed_beside_the_floor():
    results = list(layouts(1, rows=1600))
    assert len({result.work for result in results}) == 8
    for result in results:
        (ours, floor), (ratio,) = result.timings, result.figures
        assert (ours.name, floor.name.split(":")[0]) == ("Longship", "NumPy")
        assert ratio.value == ours.median_seconds / floor.median_seconds


def test_outputs_that_were_never_written_are_noticed():
    with pytest.raises(LongshipError, match="the outputs differ"):
        Fields(16).check()


def test_latency_is_timed_from_c_and_from_python():
    command = [sys.executable, "-m", "longship", "bench", "latency", "--rounds=1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if len(os.sched_getaffinity(0)) == 1:
        assert "needs two cores" in done.stderr
        return
    assert done.returncode == 0, done.stderr
    peers = [each["timings"][1]["name"] for each in json.loads(done.stdout)["benchmarks"]]
    assert [peer.split()[0] for peer in peers] == ["futex", "spinning", "mpi4py"]


def test_profiling_is_timed_on_and_off():
    (result,) = profiling(1, [16])
    assert [timing.name for timing in result.timings] == ["profile_every=100", "profile_every=0"]
