"""Solvers in C and Fortran pass a block with its halo, and an edge list, against NumPy."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.compiled_jobs import FORTRAN, build_flags, build_fortran, call, needs, run_built

from longship import Field, Programme

SOURCE = Path(__file__).with_name("neighbours_solver")


@pytest.mark.parametrize("language", ["c", pytest.param("fortran", marks=needs("gfortran"))])
def test_a_block_and_a_graph(tmp_path, language):
    def stencil(q):
        return np.roll(q[:, :1], 1, 2) + 100 * np.roll(q[:, 1:], -1, 3)

    def jumps(x, edges):
        return x[edges[:, 1]] - x[edges[:, 0]]

    Programme("stencil", stencil, {"q": 2}, {"r": 1}, halo=1).save(tmp_path / "stencil.h5")
    inputs = {"x": 1, "edges": Field(2, dtype="int64", length="edges")}
    Programme("graph", jumps, inputs, {"jump": Field(1, length="edges")}).save(
        tmp_path / "graph.h5"
    )
    if language == "c":
        call("cc", "-std=c99", "-Wall", "-Werror", f"{SOURCE}.c", *build_flags(), cwd=tmp_path)
    else:
        build_fortran(FORTRAN["gfortran-checked"], f"{SOURCE}.f90", tmp_path)
    lines = run_built(tmp_path, ["stencil.h5", "graph.h5"]).stdout.splitlines()
    printed = dict(line.split(" ", 1) for line in lines)

    c, i, j = np.indices((2, 5, 7))
    q = (i * i + 3 * j * j + 5 * c + i * j) % 11
    expected = np.pad(q[0, :-2, 1:-1] + 100 * q[1, 1:-1, 2:], 1)
    assert_array_equal(np.array(printed["r"].split(), float).reshape(5, 7), expected)
    assert printed["traits"].split() == ["1", "-1", "edges"]
    assert printed["jump"] == "9 -990 -99"
    component = 1 if language == "c" else 2
    assert f"'q' component {component} is nan at cell (0, 6)" in printed["ghost"]
    if language == "fortran":
        sources = np.pad(np.ones((3, 5)), 1, constant_values=9)
        sources[1, 4] = 0
        assert_array_equal(np.array(printed["sources"].split(), int).reshape(5, 7), sources)
