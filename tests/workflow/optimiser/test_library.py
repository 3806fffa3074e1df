"""Values across the C ABI, and libraries that are wrong."""

import numpy as np
import pytest
from support.plugins import build

from longship import PlanError
from longship.workflow import OptimizerLoop, Workflow
from longship.workflow.optimiser.c_values import type_from

pytestmark = pytest.mark.timeout(60)

SOURCE = r"""
#include <longship_optimiser.h>
#include <stdlib.h>
#define ALL "struct<on: bool, n: int, lambda: double, name: string, grid: array<double>, " \
    "mask: array<bool>, counts: array<int>, nest: sequence<sequence<struct<x: double>>>>"
#define DECLARE(entry, ...) LONGSHIP_ALGORITHM(entry) { \
    static longship_algorithm it = {.size = sizeof it, __VA_ARGS__}; return &it; }
#define PLAIN .version = 1, .in_type = "array<double>", .out_type = "array<double>"

static void keep(longship_pool *p, const longship_value *init) { p->state = (void *)init; }
static void push(longship_pool *p) { p->push_in_sample(p, 0, *(longship_value *)p->state, 0); }
static void idle(longship_pool *p) { (void)p; }
static void give(longship_pool *p) { p->set_algo_result(p, *p->get_out_sample(p, 0)); }
static void insist(longship_pool *p) { for (;;) p->signal_master_and_wait(p); }
static void wait_once(longship_pool *p) { p->signal_master_and_wait(p); }
static void text(longship_pool *p) { p->push_in_sample(p, 0, longship_string("a"), 0); }
static void hollow(longship_pool *p) { p->push_in_sample(p, 0, longship_array(NULL, 3), 0); }
static void late(longship_pool *p) { p->push_in_sample(p, 0, longship_array(NULL, 0), 0); }
static void endless(longship_pool *p) {
    longship_value self = longship_sequence(NULL, 1);
    self.items = &self;
    p->push_in_sample(p, 0, self, 0);
}
static void read_in_c(longship_pool *p) {
    const longship_value *all = p->state, *grid = longship_member(all, "grid");
    double row[] = {grid->axes, grid->shape[1], grid->reals[1],
                    longship_member(all, "lambda")->real,
                    longship_member(all, "counts")->integers[1], !longship_member(all, "none")};
    longship_value members[] = {longship_named("row", longship_array(row, 6)),
        longship_named("yes", longship_bool(5)), longship_named("half", longship_double(0.5))};
    p->set_algo_result(p, longship_struct(members, 3));
}
DECLARE(echo, .version = 1, .in_type = ALL, .out_type = ALL, .algo_init_type = ALL,
    .algo_result_type = ALL, .initialize = keep, .start = push, .take_decision = idle,
    .get_algo_result = give)
DECLARE(reader, PLAIN, .algo_init_type = ALL, .initialize = keep, .start_to_take_decision = idle,
    .algo_result_type = "struct<row: array<double>, yes: bool, half: double>",
    .get_algo_result = read_in_c)
DECLARE(least, PLAIN, .start_to_take_decision = idle)
DECLARE(insistent, PLAIN, .start_to_take_decision = insist)
DECLARE(waiting, PLAIN, .start = wait_once, .take_decision = idle)
DECLARE(mistyped, PLAIN, .start_to_take_decision = text)
DECLARE(null_items, PLAIN, .start_to_take_decision = hollow)
DECLARE(cyclic, PLAIN, .start_to_take_decision = endless)
DECLARE(too_late, PLAIN, .start_to_take_decision = idle, .finish = late)
DECLARE(newer, .version = 2)
DECLARE(unversioned, .in_type = "int")
DECLARE(undecided, PLAIN, .start = idle)
DECLARE(untyped, .version = 1, .start_to_take_decision = idle)
DECLARE(misspelt, PLAIN, .algo_init_type = "float", .start_to_take_decision = idle)
LONGSHIP_ALGORITHM(nothing) { return NULL; }
LONGSHIP_ALGORITHM(crashing) { abort(); }
"""
EVERYTHING = {
    "on": True,
    "n": -(2**63),
    "lambda": 0.1,
    "name": "Ærø",
    "grid": np.arange(6.0).reshape(3, 2).T,
    "mask": np.array([True, False]),
    "counts": np.array([7, 8], np.int8),
    "nest": [[], [{"x": 1.5}, {"x": np.inf}]],
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(SOURCE, tmp_path_factory.mktemp("library") / "libmany.so")


def same(x):
    return x


def workflow_of(library, entry, **inputs):
    workflow = Workflow()
    loop = workflow.add(OptimizerLoop("loop", library, entry), **inputs)
    loop.link(loop.add(same, x=loop.sample), loop.result)
    return workflow


def test_every_kind_of_value_goes_there_and_back(library, tmp_path):
    run = workflow_of(library, "echo", algoInit=EVERYTHING).run(run_dir=tmp_path)
    np.testing.assert_equal(back := run["loop"]["algoResult"], EVERYTHING)
    assert [back[name].dtype.kind for name in ("grid", "mask", "counts")] == ["f", "b", "i"]


def test_c_reads_and_makes_values_as_the_header_says(library, tmp_path):
    run = workflow_of(library, "reader", algoInit=EVERYTHING).run(run_dir=tmp_path)
    expected = {"row": np.array([2, 3, 2, 0.1, 8, 1]), "yes": True, "half": 0.5}
    np.testing.assert_equal(run["loop"]["algoResult"], expected)


def test_the_optional_parts_default_to_strings(library, tmp_path):
    run = workflow_of(library, "least", algoInit="text").run(run_dir=tmp_path)
    assert run["loop"]["algoResult"] == "NULL"


@pytest.mark.parametrize(
    ("entry", "inputs", "cause"),
    [
        ("insistent", {}, "waits, but no sample is left"),
        ("waiting", {}, "only start_to_take_decision may"),
        ("mistyped", {}, "sample 0 is 'a' (str), not array of double"),
        ("null_items", {}, "3 items are at NULL"),
        ("cyclic", {}, "over 32 deep"),
        ("too_late", {}, "sample 0 comes too late"),
        ("least", {"algoInit": "a\0b"}, "holds a NUL"),
        ("echo", {"algoInit": EVERYTHING | {"n": 2**63}}, "does not fit in 64 bits"),
    ],
)
def test_a_mistake_is_a_message(library, tmp_path, entry, inputs, cause):
    (error,) = workflow_of(library, entry, **inputs).run(run_dir=tmp_path, check=False).errors
    assert cause in error.splitlines()[0]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (None, "needs an entry"),
        ("absent", r"Define LONGSHIP_ALGORITHM\(absent\)"),
        ("nothing", "returns NULL"),
        ("crashing", "crashed while it was loaded, or in crashing"),
        ("newer", "version 2 of the ABI"),
        ("unversioned", "declares version 0"),
        ("undecided", "either start and take_decision"),
        ("untyped", "must set in_type"),
        ("misspelt", "float stands where bool or int or double"),
    ],
)
def test_a_wrong_declaration_is_refused_when_the_loop_is_made(library, entry, cause):
    with pytest.raises(PlanError, match=f"libmany.so .*{cause}"):
        OptimizerLoop("loop", library, entry)


def test_a_file_that_is_no_library_is_refused(library, tmp_path):
    (tmp_path / "cut.so").write_bytes(library.read_bytes()[:2000])
    for path, cause in [
        (tmp_path, "is not a file"),
        (library.with_suffix(".c"), "cannot be loaded"),
        (tmp_path / "cut.so", "crashed|cannot be loaded"),
    ]:
        with pytest.raises(PlanError, match=cause):
            OptimizerLoop("loop", path, "least")


@pytest.mark.parametrize(
    "text", ["", "int int", "sequence<int", "array<string>", "struct<>", "sequence<" * 2000]
)
def test_a_wrong_type_is_refused(text):
    with pytest.raises(PlanError, match="type"):
        type_from(text)


def test_a_changed_library_is_noticed(library, tmp_path):
    (copy := tmp_path / "libcopy.so").write_bytes(library.read_bytes())
    earlier = workflow_of(copy, "least")
    earlier.run(run_dir=tmp_path / "run")
    assert workflow_of(copy, "least").run(run_dir=tmp_path / "run", resume=True).state == "DONE"
    copy.write_bytes(library.read_bytes() + b"\0")
    with pytest.raises(PlanError, match="changed: loop"):
        workflow_of(copy, "least").run(run_dir=tmp_path / "run", resume=True)
    assert "has changed since" in earlier.run(run_dir=tmp_path / "next", check=False).errors[0]
