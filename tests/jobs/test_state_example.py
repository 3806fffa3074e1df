from pathlib import Path

from support.jobs import succeed

EXAMPLE = Path(__file__).parents[2] / "jobs/04_state.py"


def test_a_second_run_goes_on_from_the_first(tmp_path):
    for steps in 50, 100:
        printed = succeed(EXAMPLE, tmp_path).stdout
        assert printed == f"tau = {1 - 0.98**steps:.6f} after {steps} steps\n"
