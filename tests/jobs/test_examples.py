"""The examples run as they are written."""

from pathlib import Path

import pytest
from support.jobs import succeed

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("ranks", [None, 3])
def test_first_exchange(tmp_path, ranks):
    printed = succeed(ROOT / "jobs/01_first_exchange.py", tmp_path, ranks=ranks).stdout
    # In simple shear, the strain rate's magnitude is the shear rate.
    assert printed.startswith(f"nut = {(0.17 * 0.01) ** 2 * 100:.4g}.")
