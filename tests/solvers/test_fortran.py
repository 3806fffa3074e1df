"""The Fortran module under gfortran, against NumPy. fortran_solver.f90 makes the calls."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from support.compiled_jobs import call, needs

from longship import Field, Programme
from longship._native import installed
from longship.records.report import read_report

pytestmark = needs("gfortran")

LONGSHIP = sys.executable, "-m", "longship"
STRICT = "-std=f2018", "-pedantic", "-Wall", "-Wextra", "-Werror"
STRICT += "-Wno-uninitialized", "-Wno-maybe-uninitialized"  # about gfortran's own variables
BUILDS = {
    # With the whole program in view, the optimiser drops whatever the module lets it.
    "optimised": ["-O3", "-flto"],
    "checked": ["-O0", "-fcheck=all", "-finit-real=snan"],
}
WEIGHTS = np.array([[1.0, -3], [10, 5], [100, 0.5], [2, 7]])


def mix(x, s):
    return x @ WEIGHTS[:3] + np.outer(s, WEIGHTS[3])


def counted(rows, columns):
    return np.arange(1.0, rows * columns + 1).reshape((rows, columns), order="F")


def run(folder, *arguments, status=0):
    options = "-n", "1", "--programme", "mix.h5", "--run-dir", "run", "--profile-every", "1"
    return call(*LONGSHIP, "run", *options, "--", "./a.out", *arguments, cwd=folder, status=status)


class Solver:
    def __init__(self, folder, flags):
        self.folder = folder
        outputs = {"y": Field(2, bounds=(None, 1e6))}
        weights = WEIGHTS
        Programme("mix", lambda x: x @ weights, {"x": 3, "s": 1}, outputs).save(folder / "mix.h5")
        sources = installed.fortran_source(), Path(__file__).with_name("fortran_solver.f90")
        libs = shlex.split(call(*LONGSHIP, "config", "--libs").stdout)
        call("gfortran", *STRICT, *flags, *sources, *libs, cwd=folder)
        self.done = run(folder)
        self.report = read_report(folder / "run")
        self.said = dict(line.split(" ", 1) for line in self.done.stdout.splitlines())

    def saw(self, label, expected):
        seen = np.array(self.said[label].split(), float)
        np.testing.assert_array_equal(seen, np.ravel(expected, order="F"), label)


@pytest.fixture(scope="module", params=BUILDS)
def solver(request, tmp_path_factory):
    return Solver(tmp_path_factory.mktemp("fortran"), BUILDS[request.param])


def test_both_layouts_in_both_precisions(solver):
    s = np.arange(1, 6)
    solver.saw("real64", mix(counted(5, 3), s).T)
    solver.saw("real32", mix(counted(3, 5).T, s))
    solver.saw("square_rows", mix(counted(3, 3), s[:3]).T)
    solver.saw("square_columns", mix(counted(3, 3).T, s[:3]).T)
    solver.saw("one_cell", mix(counted(5, 3)[3:4], [2]))
    assert solver.said["empty"].split() == ["0"]


def test_sections_are_used_in_place(solver):
    q = counted(8, 11)
    q[np.ix_([7, 3], [0, 3, 6, 9])] = mix(q[np.ix_([6, 4, 2], [10, 7, 4, 1])].T, q[0, 8:1:-2]).T
    solver.saw("sections64", q)
    p = counted(8, 11)
    p[np.ix_([0, 2, 4, 6], [10, 3])] = mix(p[np.ix_([7, 5, 3, 1], [9, 5, 1])], p[3::-1, 0])
    solver.saw("sections32", p)
    solver.saw("components", mix(counted(4, 3), [5, 60, 7, 8]))
    y = mix(counted(3, 4).T, [5, 60, 7, 8]).T
    solver.saw("component_tables", [y[1], np.full(4, -1), y[0]])
    assert "temporary" not in solver.done.stderr


def test_the_compiler_sees_that_an_exchange_reads_and_writes(solver):
    y = np.zeros((1, 2))
    for _ in range(3):
        y = mix(np.ones((1, 3)), y[:, 0] + 1)
    solver.saw("loop", y)


def test_active_cells_count_from_one(solver):
    cells = np.arange(1, 7)
    active = {"mask": [5, 6], "int32": [1, 6], "int64": [2, 3], "none": [], "before_wait": []}
    for label, chosen in (active | {"submitted": [1, 3, 5, 6], "read_at_submit": cells}).items():
        solver.saw(label, np.where(np.isin(cells, chosen)[:, None], mix(counted(6, 3), cells), -1))


def test_declarations_and_the_stop_request(solver):
    assert solver.said["declared"] == "x 3 F s 1 F y 2 T"
    assert solver.said["programmes"] == "|mix|"
    assert solver.said["stopping"] == "F"
    assert solver.report["status"] == "ok"


def test_mistakes_give_a_status_and_a_message_and_change_nothing(solver):
    expected = {
        "unallocated": (2, "field 's' is not allocated"),
        "unbound": (2, "binding"),
        "no_such_dim": (2, "field 'x' needs cell_dim=1 for (n, w), or 2 for (w, n)."),
        "wrong_dim": (2, "'x'"),
        "no_such_programme": (2, "max"),
        "not_described": (2, "max"),
        "index_0": (2, "active(2) is 0, but the cells are numbered from 1 to 5"),
        "index_6": (2, "active(1) is 6"),
        "short_mask": (2, "mask"),
        "stale": (3, "topology"),
        "out_of_bounds": (3, "t=0.125"),
        "detached": (2, "binding"),
    }
    for label, (status, words) in expected.items():
        assert solver.said[label].startswith(f"{status} "), label
        assert words in solver.said[label]
    solver.saw("unchanged", np.full(10, -1))


@pytest.mark.parametrize("solver", ["checked"], indirect=True)
def test_without_status_a_failure_ends_the_run_with_its_cause(solver):
    done = run(solver.folder, "unchecked", status=1)
    assert "went on" not in done.stdout
    assert "'x' is missing" in read_report(solver.folder / "run")["cause"]


def test_a_field_that_would_be_a_copy_or_a_guess_does_not_compile(tmp_path):
    def compiles(arguments):
        (tmp_path / "one.f90").write_text(
            "use longship\nreal, target :: kept(3, 3)\nreal :: plain(3)\n"
            f"type(longship_field) :: field\nfield = longship_field('a', {arguments})\nend\n"
        )
        command = "gfortran -fsyntax-only one.f90 && echo yes || echo no"
        return call("sh", "-c", command, cwd=tmp_path).stdout == "yes\n"

    call("gfortran", "-fsyntax-only", installed.fortran_source(), cwd=tmp_path)
    assert compiles("kept, 1")
    assert compiles("kept(2, :)")
    assert not [*filter(compiles, ["kept", "plain", "2*kept(:, 1)", "kept([1, 3], 1)"])]
