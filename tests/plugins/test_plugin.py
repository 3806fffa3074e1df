"""The connector ABI, through a launch."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import plugins
from support.jobs import succeed
from support.plugins import ask, probe

from longship import (
    Capabilities,
    Longship,
    PeerFailure,
    PlanError,
    Plugin,
    Programme,
    ResponseRejected,
)
from longship.backends.registry import load_model

JOBS = Path(__file__).parents[2] / "jobs"

SUMS_IN_CPP = """
#include <longship_backend.h>
int longship_backend_create(const char *, longship_model *model, char *) {
    model->inputs = 3, model->outputs = 1, model->dtype = LONGSHIP_FLOAT32;
    model->evaluate = [](void *, longship_batch *batch) -> int {
        auto x = static_cast<const float *>(batch->inputs);
        for (uint64_t i = 0; i < batch->rows; i++, x += 3)
            static_cast<float *>(batch->outputs)[i] = x[0] + 2 * x[1] + 4 * x[2];
        return LONGSHIP_OK;
    };
    return LONGSHIP_OK;
}
"""


@pytest.fixture(scope="module")
def ship(tmp_path_factory, library, host_only):
    folder = tmp_path_factory.mktemp("run")
    sums = plugins.build(SUMS_IN_CPP, folder / "libsums.so", "-xc++", "-fno-exceptions")
    tiled = {"concurrent": 1, "preferred_batch": 100}
    programmes = [
        probe("old", host_only, gain=3, preferred_batch=10),
        probe("promoted", host_only, Capabilities(preferred_batch=7, alignment=128)),
        probe("tiled", library, **tiled),
        probe("aligned", library, **tiled, alignment=4096, workspace_bytes=8),
        probe("whole", library, alignment=2048, workspace_bytes=8),
        probe("recreated", library, recreates_workspace=1, workspace_bytes_per_row=1000),
        probe("reused", library, workspace_bytes=8),
        probe("short", library, size=16, **tiled),
        probe("long", library, size=88, **tiled),
        Programme("sums", Plugin(sums), {"b": 1, "a": 2}, {"y": 1}),
    ]
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})  # one worker, and so one workspace
    try:
        ship = Longship.launch(programmes, run_dir=folder)
    finally:
        os.sched_setaffinity(0, allowed)
    with ship:
        yield ship


def test_the_entry_point_is_enough(ship):
    x = np.arange(1000.0)
    first = ask(ship, "old", x).exchange[0]
    answer = ask(ship, "old", x, time=0.25)
    assert_array_equal(answer.y, 3 * x)
    assert (answer.rows[0], answer.time[0], answer.exchange[0]) == (1000, 0.25, first + 1)
    assert "no capabilities" in ship.hosts[0].backends["old"]


def test_float32_from_cpp_with_fields_joined_in_order(ship):
    x, y = np.random.default_rng(0).integers(99, size=(50, 3)).astype(float), np.zeros(50)
    ship.exchange("sums", {"a": x[:, 1:], "b": x[:, 0], "y": y})
    assert_array_equal(y, x @ [1, 2, 4])


@pytest.mark.parametrize(
    ("name", "tile", "alignment"),
    [
        ("tiled", 100, 8),
        ("aligned", 512, 4096),
        ("promoted", 16, 128),
        ("whole", 10**6, 2048),
        ("short", 10**6, 8),  # its batch lies beyond its size
        ("long", 100, 8),  # from a later header, with the new member left zero
    ],
)
def test_batch_and_alignment(ship, name, tile, alignment):
    for rows in 1, *np.random.default_rng(0).integers(2, 3000, 5):
        answer = ask(ship, name, x := np.arange(rows))
        assert_array_equal(answer.y, 2 * x)
        assert_array_equal(answer.rows, np.minimum(tile, rows - x // tile * tile))
        assert answer.alignment.min() >= alignment


def test_a_workspace_is_recreated_when_the_shape_or_its_user_changes(ship):
    calls = [ask(ship, "recreated", [1] * rows).calls[0] for rows in (5, 5, 5, 900, 900, 5, 5)]
    assert calls == [1, 2, 3, 1, 2, 1, 2]
    ask(ship, "reused")
    assert ask(ship, "recreated", [1] * 5).calls[0] == 1


@pytest.mark.parametrize(("x", "cause"), [(-2, "rejected the batch: x is -2"), (-4, "'y' is nan")])
def test_a_bad_answer_changes_nothing_and_the_run_goes_on(ship, x, cause):
    fields = plugins.fields([1] * 200 + [x])
    with pytest.raises(ResponseRejected, match=cause):
        ship.exchange("tiled", fields)
    assert not fields["y"].any()
    assert ask(ship, "tiled").y[0] == 2


def test_retries_and_device_memory_reach_the_observer(tmp_path, monkeypatch, library):
    monkeypatch.chdir(tmp_path)
    observed = []
    programme = probe(
        "p", library, retries=3, device_bytes=1 << 33, preferred_batch=2, destroy_mark=1
    )
    with Longship.launch(programme, observer=observed.append) as ship:
        assert_array_equal(ask(ship, "p", [1, 2, 3]).attempt, 3)
    assert [(o.retries, o.device_bytes) for o in observed] == [(6, 1 << 33)]
    assert (tmp_path / "destroyed-1").exists()


@pytest.mark.parametrize(
    ("x", "retries", "cause"),
    [(-1, 0, "status 1: x is -1"), (1, 4, "retry after 3: x is 1"), (-3, 0, "SIGSEGV")],
)
def test_a_failure_ends_the_run_with_its_cause(tmp_path, library, x, retries, cause):
    launch = Longship.launch(probe("p", library, retries=retries), run_dir=tmp_path)
    with pytest.raises(PeerFailure, match=cause), launch as ship:
        ask(ship, "p", [x])


def test_a_crash_while_loading_ends_the_launch(tmp_path, library):
    with pytest.raises(PeerFailure, match="SIGSEGV"):
        Longship.launch(probe("p", library, crash=1), run_dir=tmp_path)


def test_a_staged_plan_is_refused_before_execution(tmp_path, library):
    with pytest.raises(PlanError, match=r"p: .* only direct.* input boundary \(device\) is staged"):
        Longship.launch(probe("p", library, input_memory=2), run_dir=tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"refuse": "1é"}, "could not create its model .*no licence for refuse=1é"),
        ({"inputs": 4}, "has 4 inputs, but the programme declares 3"),
        ({"inputs": 0}, "has 0 inputs and 11 outputs"),
        ({"dtype": 2}, "LONGSHIP_FLOAT32 or"),
        ({"idle": 1}, "evaluate NULL"),
        ({"version": 2}, "version 2, .* Upgrade Longship"),
        ({"version": 0}, "Set version to"),
        ({"size": 0}, "size to sizeof"),
        ({"size": 1 << 20}, "size to sizeof"),
        ({"size": 96, "from_the_future": 1}, "does not know, at byte 88"),
        ({"alignment": 48}, "power of two"),
        ({"input_memory": 9}, "input_memory must be one of"),
        ({"workspace_bytes": -1}, "workspace_bytes = 18446744073709551615"),
        ({"output_memory": 1}, r"output boundary \(pinned_host\) is staged"),
        ({"completion": 1}, r"completion boundary \(event\) is unsupported"),
        ({"capabilities": Capabilities(concurrent=True)}, "itself declares concurrent=False"),
    ],
)
def test_wrong_declarations_are_refused(library, options, cause):
    with pytest.raises(PlanError, match=f"^p: .*{cause}"):
        load_model(probe("p", library, **options))


def test_wrong_files_are_refused(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    plugins.build("int other;", tmp_path / "other.so")
    plugins.build("void absent(void); void (*use)(void) = absent;", tmp_path / "unlinked.so")
    for name, cause in {
        "missing.so": "is not a file",
        ".": "is not a file",
        "text.so": "cannot be loaded",
        "other.so": "does not export longship_backend_create",
        "unlinked.so": "undefined symbol: absent",
    }.items():
        with pytest.raises(PlanError, match=cause):
            load_model(probe("p", tmp_path / name))


@pytest.mark.parametrize(
    "arguments", [(3,), ("",), ("a\0",), ("a.so", {"gain": 2}), ("a.so", "\0"), ("a.so", "\udc80")]
)
def test_wrong_descriptions_are_refused(arguments):
    with pytest.raises(PlanError, match="Plugin"):
        Plugin(*arguments)


def test_the_digest_covers_the_library_and_its_config(library, host_only):
    variants = probe("p", library), probe("p", library, gain=3), probe("p", host_only)
    assert len({load_model(programme).digest for programme in variants * 2}) == 3


def test_the_example_builds_and_runs_as_it_says(tmp_path):
    (tmp_path / "jobs").symlink_to(JOBS)
    command = re.search("^cc .*", (JOBS / "05_plugin.py").read_text(), re.MULTILINE)[0]
    command = command.replace("$(longship config --cflags)", shlex.join(plugins.cflags()))
    subprocess.run(shlex.split(command), cwd=tmp_path, check=True, timeout=60)
    printed = succeed(JOBS / "05_plugin.py", tmp_path, ranks=2).stdout
    assert printed.startswith("mu = 1.846e-05 Pa s")  # air at 300 K


def test_a_saved_plugin_is_refused_by_its_own_name(tmp_path, library):
    (tmp_path / "libtext.so").write_text("not a library")
    for programme in probe("p", tmp_path / "libtext.so"), probe("p", library, inputs=4):
        programme.save(tmp_path / "p.h5")
        with pytest.raises(PlanError, match=rf"{programme.model.name} \(a saved copy\)") as caught:
            load_model(Programme.load(tmp_path / "p.h5"))
        assert "/proc/" not in str(caught.value)


def test_a_plugin_that_coalesces_gets_one_time_a_call(library, tmp_path):
    with Longship.launch(probe("p", library, coalesce=1), run_dir=tmp_path) as ship:
        given = [plugins.fields([0.0], meet=2, max_wait=0.3), *map(plugins.fields, [[1.0]] * 6)]
        times = [0.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0]
        for pending in [ship.submit("p", f, time=t) for f, t in zip(given, times, strict=True)]:
            pending.wait()
    assert [each["time"][0] for each in given] == times
    assert 1 < max(each["rows"][0] for each in given) <= 3
