import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.jobs import run_job, succeed

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What one rank saw alone, and what each of four saw."""
    folder = tmp_path_factory.mktemp("ranks")
    for ranks in None, 4:
        succeed(
            HERE / "ranks_driver.py",
            folder,
            ranks=ranks,
            env={"PYTHONPATH": f"{HERE.parent}:{HERE.parents[1]}"},
        )
    alone, *four = (pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.pickle")))
    return alone, four


@pytest.mark.parametrize("scheme", ["upwind", "linear", "van_leer"])
def test_four_ranks_agree_with_one(seen, scheme):
    alone, four = seen
    cells, values = map(np.concatenate, zip(*(rank[scheme] for rank in four), strict=True))
    assert sorted(cells) == list(range(343))
    assert not len(four[2][scheme][0])
    np.testing.assert_allclose(values, alone[scheme][1][cells], rtol=1e-11)


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("missing", "FieldError", "flux 'flux' is missing on rank 1"),
        ("input", "FieldError", "input 's' is nan"),
        ("response", "ResponseRejected", "output 'D'"),
        ("old", "FieldError", "on rank 1: the old value is inf"),
        ("derived", "ResponseRejected", "derived field 'z' is nan"),
        ("sign", "FieldError", "flux out of its own cell"),
        ("count", "FieldError", "faces with rank 1, which lists"),
        ("order", "FieldError", "in the same order"),
        ("cancel", "FieldError", "cancelled on rank 1"),
        ("hasty", "ResponseRejected", "did not converge"),
    ],
)
def test_a_fault_on_one_rank_is_the_same_error_on_all(seen, fault, kind, words):
    (error,) = {rank[fault] for rank in seen[1]}
    assert error.startswith(kind)
    assert words in error


def test_ranks_that_wait_for_a_failed_one_get_its_cause(seen):
    for rank in 0, 2, 3:
        assert "PeerFailure('rank 1 raised ZeroDivisionError" in seen[1][rank]["end"]


EXAMPLE = HERE.parents[1] / "jobs" / "06_transport.py"


def test_a_rank_that_skips_a_step_ends_the_job(tmp_path):
    source = EXAMPLE.read_text().replace("profile_every=10", "run_dir='run', timeout=2")
    outcome = run_job(source.replace("101)", "3 - ship.comm.rank)"), tmp_path, ranks=2)
    assert outcome.status != 0
    assert "every rank must make it" in outcome.report["cause"]


def test_the_example_reaches_the_balance_of_production_and_dissipation(tmp_path):
    k = float(succeed(EXAMPLE, tmp_path, ranks=2).stdout.split()[2])
    assert k == pytest.approx(0.094 * np.tanh(5) / 1.048 * (0.005 * 100) ** 2, rel=0.01)


COUNTING = """
counts = np.memmap("counts", np.int64, "r", shape=3)
with Longship.launch(closure) as ship:
    ship.exchange("closure", fields)
    advance = ship.bind("closure", fields)
    before = np.array(counts)
    for _ in range(50):
        advance()
    print(counts[0], before[2], counts[2] - before[2])
"""


def test_a_steady_step_allocates_nothing_and_reads_no_clock(tmp_path):
    source, library = HERE.parent / "coupling" / "count_calls.c", tmp_path / "count_calls.so"
    compile_it = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library, "-ldl"]
    subprocess.run(compile_it, check=True, timeout=60)
    (tmp_path / "counts").write_bytes(bytes(4096))
    env = {"LD_PRELOAD": str(library), "COUNTS": str(tmp_path / "counts")}
    driver = EXAMPLE.read_text().partition("with Longship")[0] + COUNTING
    clock_reads, at_start, steady = map(int, succeed(driver, tmp_path, env=env).stdout.split())
    assert (clock_reads, steady) == (0, 0)
    assert at_start > 0
