"""The manual states the very bounds that the C tests hold the kernels to."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_manual_gives_the_bounds_that_are_tested():
    source = (ROOT / "tests/native/kernels/formulas.c").read_text()
    manual = (ROOT / "docs/reference/kernels.md").read_text()
    tested = re.findall(r'\{"(\w+)", \d, ([\d.]+), ([\d.]+),', source)
    rows = re.findall(r"^\| (`[^|]+)(?:\|[^|]+)?\| ([\d.]+) \| ([\d.]+) \|", manual, re.MULTILINE)
    stated = {name: bounds for names, *bounds in rows for name in re.findall(r"`(\w+)`", names)}
    assert "power" in stated
    assert stated == {name: bounds for name, *bounds in tested if bounds != ["0", "0"]}
