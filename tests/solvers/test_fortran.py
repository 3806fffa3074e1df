"""The Fortran module under each compiler, against NumPy. fortran_solver.f90 makes the calls."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.compiled_jobs import FORTRAN, build_fortran, call, fortran_builds, run_built

from longship import Field, Programme
from longship._native import installed
from longship.records.report import read_report

WEIGHTS = np.array([[1.0, -3], [10, 5], [100, 0.5], [2, 7]])


def mix(x, s):
    return x @ WEIGHTS[:3] + np.outer(s, WEIGHTS[3])


def counted(rows, columns):
    return np.arange(1.0, rows * columns + 1).reshape((rows, columns), order="F")


def run(folder, *arguments, status=0):
    options = "--profile-every", "1"
    return run_built(folder, ["mix.h5"], *arguments, options=options, status=status)


class Solver:
    def __init__(self, folder, command):
        self.folder = folder
        self.is_gfortran = command[0] == "gfortran"
        outputs = {"y": Field(2, bounds=(None, 1e6))}
        weights = WEIGHTS
        Programme("mix", lambda x: x @ weights, {"x": 3, "s": 1}, outputs).save(folder / "mix.h5")
        build_fortran(command, Path(__file__).with_name("fortran_solver.f90"), folder)
        self.done = run(folder)
        self.report = read_report(folder / "run")
        self.said = dict(line.split(" ", 1) for line in self.done.stdout.splitlines())

    def saw(self, label, expected):
        seen = np.array(self.said[label].split(), float)
        np.testing.assert_array_equal(seen, np.ravel(expected, order="F"), label)


@pytest.fixture(scope="module", params=fortran_builds(*FORTRAN))
def solver(request, tmp_path_factory):
    return Solver(tmp_path_factory.mktemp("fortran"), request.param)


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
    assert solver.said["traits"] == "FF"
    assert solver.said["programmes"] == "|mix|"
    assert solver.said["stopping"] == "F"
    assert solver.report["status"] == "ok"


def test_mistakes_give_a_status_and_a_message_and_change_nothing(solver):
    expected = {
        "unallocated": (2, "field 's' is not allocated"),
        "unbound": (2, "binding"),
        "no_such_dim": (2, "field 'x' has rank 2, so its cells cannot lie along dimension 3."),
        "dim_0": (2, "field 'x' has rank 2, so its cells cannot lie along dimension 0."),
        "no_dim": (2, "cell_dim"),
        "repeated_dim": (2, "field 'x' has dimension 1 twice in cell_dims."),
        "both_dims": (2, "field 'x' has both cell_dim and cell_dims."),
        "null_pointer": (2, "field 'x' is not allocated or associated."),
        "rank_8": (2, "field 'x' has more than 7 dimensions."),
        "integer_output": (2, "'y'"),
        "wide_mask": (2, "shape"),
        "short_status": (2, "4 entries for 5 cells"),
        "wrong_dim": (2, "'x'"),
        "no_such_programme": (2, "max"),
        "not_described": (2, "max"),
        "index_0": (2, "active lists cell 0"),
        "index_6": (2, "active lists cell 6"),
        "short_mask": (2, "mask"),
        "stale": (3, "topology"),
        "out_of_bounds": (3, "t=0.125"),
        "detached": (2, "binding"),
    }
    for label, (status, words) in expected.items():
        assert solver.said[label].startswith(f"{status} "), label
        assert words in solver.said[label]
    solver.saw("unchanged", np.full(10, -1))


def test_messages_give_the_indices_that_the_solver_uses(solver):
    assert re.search(r"^2 .*'s'.*\(-1, 4\)", solver.said["not_finite"])


def test_a_component_that_gfortran_misplaces_is_refused(solver):
    for label in ("logical_component", "status_component"):
        if solver.is_gfortran:
            assert re.match("2 .* is a component, .* Point at it", solver.said[label])
        else:
            assert solver.said[label].split() == ["0"]


def test_the_constants_of_a_cells_status(solver):
    assert solver.said["constants"] == "0 1 2 3"


def test_without_status_a_failure_ends_the_run_with_its_cause(solver):
    done = run(solver.folder, "unchecked", status=1)
    assert "went on" not in done.stdout
    assert "'x' is missing" in read_report(solver.folder / "run")["cause"]


@pytest.mark.parametrize("command", fortran_builds("gfortran-O2", "flang-O2"))
def test_a_call_that_would_bind_a_copy_or_another_type_does_not_compile(tmp_path, command):
    remedy = "pass_a_target_or_pointer_of_real32_real64_integer_or_logical"
    # gfortran always quotes the module's remedy. flang has words of its own for a copy.
    in_flang = {
        "plain": "POINTER or TARGET",
        "plain, cell_dim=1": "POINTER or TARGET",
        "plain(:2)": "POINTER or TARGET",
        "constant": "must be a designator|POINTER or TARGET",
        "1.0": "must be a designator",
        "2*kept(:, 1)": "must be a designator",
        "(kept), 1": "must be a designator",
        "transpose(kept), 1": "not a pointer",
        "kept([1, 3], 1)": "vector subscript",
        "cells([1, 3])%s": "vector subscript",
        "wet([1, 3])": "vector subscript",
        "cells": remedy,
        "waves": remedy,
        "words": remedy,
        "extended": remedy,
    }
    opening = """use longship
        use iso_c_binding
        type :: cell
           real :: s
        end type
        type(cell), target :: cells(3)
        real, target :: kept(3, 3)
        real :: plain(3)
        real, parameter :: constant(2) = 1
        complex, target :: waves(3)
        character(4), target :: words(3)
        real(c_long_double), target :: extended(3)
        logical, target :: wet(3)
        integer(c_int8_t) :: plain_status(3)
        integer(c_int8_t), target :: kept_status(3)
        type(longship_field) :: field
        type(longship_binding) :: binding
        """
    compiler = [word for word in command if not word.startswith("-W")]

    def errors(statement):
        (tmp_path / "one.f90").write_text(f"{opening}{statement}\nend\n")
        return call(*compiler, "-fsyntax-only", "one.f90", cwd=tmp_path, status=1).stderr

    call(*compiler, "-fsyntax-only", installed.fortran_source(), cwd=tmp_path)
    for arguments, words in in_flang.items():
        said = errors(f"field = longship_field('a', {arguments})")
        assert re.search(remedy if command[0] == "gfortran" else words, said), said
    for array in ("plain_status", "kept_status([1, 3])"):
        said = errors(f"call binding%submit(cell_status={array})")
        assert re.search("GENERIC .submit|POINTER or TARGET|vector subscript", said), said


@pytest.mark.parametrize(
    "command", fortran_builds("gfortran-checked", "gfortran-O2", "flang-O0", "flang-O2")
)
def test_threads_exchange_at_once_and_the_module_allocates_nothing(tmp_path, command):
    Programme("twice", lambda x: 2 * x, {"x": 1}, {"y": 1}).save(tmp_path / "twice.h5")
    source = Path(__file__).with_name("fortran_threads.f90")
    build_fortran(command, source, tmp_path, "-fopenmp", "-Wl,--wrap=malloc")
    printed = run_built(tmp_path, ["twice.h5"]).stdout
    assert printed.split() == ["threads", "4", "wrong", "0", "allocations", "0"]
