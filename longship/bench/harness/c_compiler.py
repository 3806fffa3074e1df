"""Compiles a benchmark's own C."""

import os
import shlex
import subprocess
from pathlib import Path

from longship.bench.harness.timing import Unavailable


def compile_c(source: Path, result: Path, *flags: str) -> Path:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        subprocess.run([*compiler, str(source), "-o", str(result), *flags], check=True)
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable(f"{source.name} needs a working C compiler: set CC") from None
    return result
