"""The solvers in jobs/: how their own comments say to run them, and what they must compute."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from longship._native import installed

JOBS = Path(__file__).parents[2] / "jobs"

GFORTRAN = "gfortran", "-std=f2018", "-pedantic", "-Wall", "-Wextra", "-Werror"
GFORTRAN += "-Wno-uninitialized", "-Wno-maybe-uninitialized"  # about gfortran's own variables
FLANG = "flang-new-19", "-mmlir", "-allow-assumed-rank"
FORTRAN = {
    "gfortran-checked": (*GFORTRAN, "-O0", "-fcheck=all", "-finit-real=snan"),
    "gfortran-O2": (*GFORTRAN, "-O2"),
    # With the whole program in view, the optimiser drops whatever the module lets it.
    "gfortran-lto": (*GFORTRAN, "-O3", "-flto"),
    "flang-O0": (*FLANG, "-O0"),
    "flang-O2": (*FLANG, "-O2"),
}


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} is not installed")


def call(*command, status=0, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def build_flags():
    return shlex.split(
        call(sys.executable, "-m", "longship", "config", "--cflags", "--libs").stdout
    )


def fortran_builds(*names):
    return [pytest.param(FORTRAN[name], id=name, marks=needs(FORTRAN[name][0])) for name in names]


def build_fortran(command, source, folder, *flags):
    """Makes `a.out` in the folder, from the module and one source."""
    libs = shlex.split(call(sys.executable, "-m", "longship", "config", "--libs").stdout)
    return call(*command, *flags, installed.fortran_source(), source, *libs, cwd=folder)


def run_built(folder, programmes, *arguments, options=(), status=0):
    """Runs the folder's `a.out` on one rank."""
    files = [word for file in programmes for word in ("--programme", file)]
    run = sys.executable, "-m", "longship", "run", "-n", "1", "--run-dir", "run", *files, *options
    return call(*run, "--", "./a.out", *arguments, cwd=folder, status=status)


def instructions(name):
    """The shell commands at the top of a file. The last one runs the solver."""
    opening = "".join((JOBS / name).read_text().splitlines(keepends=True)[:8])
    lines = re.findall(r"^(?: \*|!|#) {5}(.*\n)", opening, flags=re.MULTILINE)
    return "".join(lines).replace("\\\n", "").splitlines()


def follow(commands, folder, env):
    (folder / "jobs").exists() or (folder / "jobs").symlink_to(JOBS)
    return call("bash", "-ec", "\n".join(commands), cwd=folder, env=env)


def read_state(path):
    step, *lines = path.read_text().splitlines()
    return int(step), np.loadtxt(lines)


def check_rod(path, tolerance=1e-11):
    """Returns the file's step."""
    step, rod = read_state(path)
    axis = np.arange(65) / 64
    T = np.tile(np.arange(50) / 100, 5)
    for _ in range(step):
        k = np.r_[1, np.interp(T, axis, 0.01 + axis**2.5)]
        T = T + 0.4 * np.diff(np.r_[(k[1:] + k[:-1]) / 2 * np.diff(np.r_[1, T]), 0])
    assert step > 0
    np.testing.assert_allclose(rod, T, rtol=0, atol=tolerance)
    return step


def check_mixtures(path):
    """Euler's method for A -> B -> C has a closed form. Returns the file's step."""
    step, Y = read_state(path)
    T = 300 + 15 * np.arange(1, 101)
    first, second = 0.2 * np.exp(-6000 / T), 0.5 * np.exp(-9000 / T)
    a = (1 - first) ** step
    b = first / (second - first) * (a - (1 - second) ** step)
    expected = np.where(T >= 600, [a, b, 1 - a - b], [[1], [0], [0]]).T
    assert step > 0
    np.testing.assert_allclose(Y, expected, rtol=0, atol=1e-10)
    return step
