"""What is inferred from Slurm's lines. test_matrix.py has the real thing."""

import pytest

from longship.cli.report.inference import _explained
from longship.records.node_registry import NodeRegistry
from longship.records.report import Cause
from longship.records.slurm_step import STEP, SlurmStep, read_step, write_step

EARLIER = "srun: error: n9: task 9: Killed\n"
FORCED = "srun: forcing job termination\n"
ENDED = "slurmstepd-n1: error: *** {} ON n1 CANCELLED AT 2026-12-31T17:28:26 ***\n".format
TASKS = "srun: error: n1: task 0: Killed\nsrun: error: n2: task 3: Segmentation fault\n"


def step_in(folder, output):
    (folder / "out").write_text(EARLIER + output)
    return SlurmStep("c", "7.1", str(folder), "a", "the launcher", f"{folder}/out", len(EARLIER))


@pytest.mark.parametrize(
    ("output", "words", "blames_srun"),
    [
        (FORCED + ENDED("STEP 7.1") + TASKS, "SIGTERM", True),
        ("step 5\n" + ENDED("JOB 7"), "Nothing came", True),
        (FORCED + ENDED("STEP 7.0") + ENDED("STEP 7.1"), "step 7.1 ended", False),
        (ENDED("STEP 7.1") + TASKS, "task 3: Segmentation fault", False),
        (ENDED("STEP 7.1"), "step 7.1 ended", False),
    ],
)
def test_srun_is_blamed_only_on_evidence(tmp_path, output, words, blames_srun):
    cause = _explained(tmp_path, step_in(tmp_path, output))
    headline = cause.splitlines()[0]
    assert words in headline and ("the launcher" in headline) == blames_srun
    assert "n9" not in cause


def test_a_missing_output_is_no_evidence_and_a_silent_node_is_named(tmp_path):
    step = step_in(tmp_path, "")
    (tmp_path / "out").unlink()
    NodeRegistry(tmp_path, "a", 0, "node n1")
    NodeRegistry(tmp_path, "a", 1, "node n2").report_failure(Cause("failed", "rank 2 died"), 5)
    cause = _explained(tmp_path, step)
    assert "the launcher" not in cause
    assert cause.endswith("may be a consequence, is: rank 2 died. But node n1 wrote nothing.")


@pytest.mark.parametrize("damage", ["", "[]", "{}", '{"format": 1}', '{"format": 2}', "3"])
def test_a_damaged_record_is_ignored(tmp_path, damage):
    write_step(step := step_in(tmp_path, ""))
    assert read_step(tmp_path) == step
    (tmp_path / STEP).write_text(damage)
    assert read_step(tmp_path) is None
