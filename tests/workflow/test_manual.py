"""The examples of the manual's pages on workflows run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    "page", ["workflows.md", "optimiser.md", "workflow-services.md", "streams.md", "recipes.md"]
)
def test_its_examples_run(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)
    assert examples
    (script := tmp_path / "examples.py").write_text("\n".join(examples))
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, timeout=120)
