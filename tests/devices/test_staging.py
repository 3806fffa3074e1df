"""Both libraries, on the CPU, behind Longship's own calls to CUDA."""

import gc
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.learning import linear_file

from longship import Capabilities, PeerFailure, Programme
from longship.backends.devices import driver
from longship.backends.devices.group import dealt
from longship.backends.devices.staging import is_out_of_memory
from longship.backends.onnx.on_device import import_runtime
from longship.backends.registry import load_model

WEIGHTS = np.random.default_rng(0).normal(size=(8, 3))


@pytest.fixture(params=["pytorch", "onnx"])
def load(request, tmp_path):
    if request.param == "onnx":
        model = linear_file(tmp_path / "linear.onnx", WEIGHTS, np.float64)
    else:
        model = torch.nn.Linear(8, 3, bias=False).double()
        model.weight.data = torch.from_numpy(WEIGHTS.T.copy())

    def load(rows=0, device="cuda"):
        declared = Capabilities(preferred_batch=rows)
        return load_model(
            Programme("p", model, {"x": 8}, {"y": 3}, device=device, capabilities=declared)
        )

    return load


def call(loaded, *parts):
    """As the host does, with the rows of each (rank, rows). Checks the answer."""
    rows = sum(count for _, count in parts)
    x, y = np.random.default_rng(rows).normal(size=(rows, 8)), np.full((rows, 3), np.nan)
    usage = SimpleNamespace(retries=0, device_bytes=0)
    loaded.devices.evaluate(SimpleNamespace(inputs=[x], outputs=[y], parts=parts, usage=usage))
    np.testing.assert_allclose(y, x @ WEIGHTS, atol=1e-13)
    return usage


def test_any_number_of_rows_is_answered_through_the_same_buffers(machine, load):
    (device,), loaded = machine().devices, load(rows=100)
    assert loaded.backend.struct.coalesces
    assert not loaded.backend.tile_rows
    assert call(loaded, (0, 1000)).device_bytes == device.used >= 3 * 100 * 8 * 8
    device.log.clear()
    for rows in 1, 99, 100, 101, 200, 301, *np.random.default_rng(0).integers(1, 900, 5):
        call(loaded, (0, int(rows)))
    assert device.count("allocated") == device.count("pinned") == 0


def test_copies_are_under_way_while_another_part_is_evaluated(machine, load):
    (device,), loaded = machine().devices, load(rows=10)
    (pipeline,) = loaded.devices.pipelines
    run = pipeline._run
    pipeline._run = lambda *given: (device.log.append(("run", device.count("run"))), run(*given))[1]
    device.log.clear()
    call(loaded, (0, 50))
    at = device.log.index
    assert device.count("run") == 5
    for part in range(5):
        assert at(("in ended", part)) < at(("run", part)) < at(("out started", part))
    for part in range(4):
        assert at(("in started", part + 1)) < at(("run", part)) < at(("in ended", part + 1))
        assert at(("out started", part)) < at(("run", part + 1)) < at(("out ended", part))


@pytest.mark.parametrize("wait", ["run_after", "wait"])
def test_the_stand_in_notices_a_missing_wait(machine, load, wait):
    (device,), loaded = machine().devices, load()
    setattr(loaded.devices.pipelines[0].device, wait, lambda _: None)
    with pytest.raises(AssertionError):
        call(loaded, (0, 7))
    for stream in device.streams:
        stream._queued.clear()


def test_ranks_are_dealt_evenly_and_in_order():
    assert dealt({9, 4, 5, 6, 7}, 2) == {4: 0, 5: 0, 6: 0, 7: 1, 9: 1}
    for ranks in range(1, 20):
        for devices in range(1, 9):
            given = list(dealt(range(ranks), devices).values())
            counts = np.bincount(given, minlength=devices)
            assert given == sorted(given)
            assert counts.max() - counts.min() <= 1


def test_each_device_takes_its_ranks_and_all_work_at_once(machine, load):
    devices, loaded = machine(3).devices, load()
    together, seen = threading.Barrier(3, timeout=30), {}
    for index, pipeline in enumerate(loaded.devices.pipelines):

        def run(buffer, inputs, rows, index=index, run=pipeline._run):
            seen[index] = rows
            together.wait()
            return run(buffer, inputs, rows)

        pipeline._run = run
    usage = call(loaded, (10, 1), (10, 2), (11, 4), (12, 8), (13, 16), (14, 32), (15, 64))
    assert seen == {0: 7, 1: 24, 2: 96}
    assert usage.device_bytes == sum(device.used for device in devices)
    seen.clear()
    together = threading.Barrier(1)
    call(loaded, (13, 5))
    assert seen == {1: 5}


def test_a_numbered_device_is_used_alone(machine, load):
    devices, loaded = machine(3).devices, load(device="cuda:1")
    call(loaded, (0, 5), (1, 5), (2, 5))
    assert [bool(device.log) for device in devices] == [False, True, False]


def test_running_out_of_memory_halves_the_parts_for_good(machine, load):
    (device,), loaded = machine().devices, load()
    device.limit = 3 << 15  # three slots of 512 rows
    assert call(loaded, (0, 4000)).retries == 3
    assert loaded.devices.pipelines[0].part_rows == 500
    assert call(loaded, (0, 4000)).retries == 0
    device.limit, loaded.devices.pipelines[0].part_rows = 0, 2000
    with pytest.raises(PeerFailure, match=r"cuda:0 \(CPU stand-in\) is out of memory for one row"):
        loaded.backend.evaluate([np.ones((2000, 8))])


def test_memory_may_run_out_in_the_middle_of_a_batch(machine, load):
    machine()
    loaded, sizes = load(rows=10), []
    (pipeline,) = loaded.devices.pipelines

    def run(buffer, inputs, rows, run=pipeline._run):
        sizes.append(rows)
        if len(sizes) == 4:
            raise torch.OutOfMemoryError("Tried to allocate 2 GiB.")
        return run(buffer, inputs, rows)

    pipeline._run = run
    assert call(loaded, (0, 50)).retries == 1
    assert sizes == [10] * 4 + [5] * 6  # the first two had been stored


def test_a_retired_model_frees_its_buffers(machine, load):
    (device,), loaded = machine().devices, load()
    assert device.used
    del loaded
    gc.collect()
    assert not device.used
    assert list(driver._library().objects.values()) in ([], [device])


def test_the_error_of_a_full_arena_is_known_as_out_of_memory(tmp_path):
    runtime = import_runtime()
    arena = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    runtime.create_and_register_allocator(
        runtime.OrtMemoryInfo("Cpu", arena, 0, runtime.OrtMemType.DEFAULT),
        runtime.OrtArenaCfg({"max_mem": 1 << 20}),
    )
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", "1")
    session = runtime.InferenceSession(linear_file(tmp_path / "m.onnx", np.ones((1, 999))), options)
    for rows, width, expected in (9999, 1, True), (1, 2, False):
        with pytest.raises(Exception, match="ONNXRuntimeError") as caught:
            session.run(None, {"features": np.ones((rows, width), np.float32)})
        assert is_out_of_memory(caught.value) == expected
