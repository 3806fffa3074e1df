import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ("def test(): pytest.skip('torch is not installed')", False),
        ("pytest.importorskip('not_installed')", False),
        ("def test(): pytest.skip('this processor has no AVX-512')", True),
    ],
)
def test_ci_fails_a_skipped_test_unless_it_is_excused(tmp_path, source, passes):
    (tmp_path / "test_one.py").write_text(f"import pytest\n{source}\n")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "support.no_skips"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode == 0) == passes, done.stdout
    assert ("no test may skip" in done.stdout) != passes
