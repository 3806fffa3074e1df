"""What each composed node does, whatever the order in which tasks end."""

import random
from typing import Any, NamedTuple

import pytest
from support.kernel import Drive, states

from longship.workflow import (
    Bloc,
    ForEachLoop,
    ForLoop,
    FunctionNode,
    InStream,
    OutStream,
    Retry,
    Switch,
    WhileLoop,
    Workflow,
)
from longship.workflow.kernel.kernel import Kernel
from longship.workflow.kernel.turn_queues import MOST_AHEAD


def mix(a: int = 0, b: int = 0) -> int:
    return (31 * a + b + 1) % 1009


def add(a: int = 0, b: int = 0) -> int:
    return a + b


def fold(values: list[int]) -> int:
    return sum((n + 1) * value for n, value in enumerate(values)) % 1009


def refuse(a: int = 0, bad: int = 0) -> int:
    if a == bad:
        raise ValueError(f"not {a}")
    return a


def failing(times):
    left = [times]

    def flaky(a: int = 0) -> int:
        left[0] -= 1
        return refuse(a, a if left[0] >= 0 else -1)

    return flaky


class Countdown(NamedTuple):
    left: int
    goes_on: bool


def count_down(left: int) -> Countdown:
    return Countdown(left - 1, left > 1)


def grow(rng, scope, x, depth):
    """Adds a random piece that maps `x` to an output. Returns that, and the same as a function."""
    name = f"n{len(scope.children)}"
    kind = rng.choice(["leaf", "chain", "fork", "for", "each", "switch", "while"]) if depth else ""
    count = rng.randint(1, 3)
    if kind == "chain":
        bloc = scope.add(Bloc(name))
        middle, f = grow(rng, bloc, x, depth - 1)
        out, g = grow(rng, bloc, middle, depth - 1)
        return out, lambda v: g(f(v))
    if kind == "fork":
        (a, f), (b, g) = grow(rng, scope, x, depth - 1), grow(rng, scope, x, depth - 1)
        return scope.add(mix, a=a, b=b)["result"], lambda v: mix(f(v), g(v))
    if kind in ("for", "while"):
        start = scope.add(lambda: count, f"{name}-count")
        if kind == "for":
            loop = scope.add(ForLoop(name), nsteps=start)
        else:
            loop = scope.add(WhileLoop(name))
            timer = loop.add(count_down, left=start)
            loop.link(timer["left"], timer["left"])
            loop.link(timer["goes_on"], loop.condition)
        entry = loop.add(mix, a=scope.add(add, a=x), b=loop.index)
        out, f = grow(rng, loop, entry["result"], depth - 1)
        loop.link(out, entry["a"], control=False)

        def turns(v):
            for index in range(count):
                v = f(mix(v, index))
            return v

        return out, turns
    if kind == "each":
        items = [rng.randrange(9) for _ in range(count + 1)]
        loop = scope.add(ForEachLoop(name, int), items=items, branches=rng.randint(1, 3))
        out, f = grow(rng, loop, loop.add(mix, a=x, b=loop.item)["result"], depth - 1)
        return scope.add(fold, values=out)["result"], lambda v: fold([f(mix(v, i)) for i in items])
    if kind == "switch":
        switch = scope.add(Switch(name), select=scope.add(lambda v: v % 2, v=x))
        a, f = grow(rng, switch.case(0, Bloc("even")), x, depth - 1)
        b, g = grow(rng, switch.default(Bloc("odd")), x, depth - 1)
        join = scope.add(add, a=a)
        scope.link(b, join["a"])
        return join["result"], lambda v: g(v) if v % 2 else f(v)
    return scope.add(mix, a=x, b=count)["result"], lambda v: mix(v, count)


@pytest.mark.parametrize("seed", range(60))
def test_random_workflows_match_plain_python_and_replay_alike(seed):
    workflow = Workflow()
    out, reference = grow(random.Random(seed), workflow, workflow.input("x", int, seed), 4)
    workflow.add(add, "answer", a=out)
    drive = Drive(workflow, seed)
    assert drive.finish()["answer"] == {"result": reference(seed)}
    assert len(set(drive.ran)) == len(drive.ran)
    again = Kernel(workflow)
    for event in drive.events:
        again.step(event)
    assert (again.state, again.outputs) == ("DONE", drive.kernel.outputs)


def test_failure_and_disabling_spread_downstream_only():
    workflow = Workflow()
    bloc = workflow.add(Bloc("bloc"))
    bloc.add(add, "after", a=bloc.add(refuse))
    bloc.add(add, "beside", a=bloc.add(mix))
    workflow.link(bloc, workflow.add(add, "last"))
    off = workflow.add(add, "off")
    off.disabled = True
    workflow.add(Bloc("following")).add(add, a=off)
    run = Drive(workflow).finish()
    assert (run.state, run.errors) == ("FAILED", ["bloc.refuse: not 0"])
    assert states(run) == {
        "bloc": "FAILED",
        "bloc.refuse": "ERROR",
        "bloc.after": "FAILED",
        "last": "FAILED",
        "bloc.mix": "DONE",
        "bloc.beside": "DONE",
        **dict.fromkeys(["off", "following", "following.add"], "DISABLED"),
    }


@pytest.mark.parametrize("kind", ["for", "while", "switch"])
@pytest.mark.parametrize("is_needed", [False, True])
def test_running_nothing_succeeds_only_if_no_link_needs_it(kind, is_needed):
    workflow = Workflow()
    if kind == "for":
        inner = workflow.add(ForLoop("x"), nsteps=0).add(add)
    elif kind == "switch":
        inner = workflow.add(Switch("x"), select=2).case(1, add)
    else:
        loop = workflow.add(WhileLoop("x"), condition=workflow.add(add))
        loop.link((inner := loop.add(add))["result"], loop.condition)
    workflow.link(inner.parent, last := workflow.add(add, "last"))
    if is_needed:
        workflow.link(inner["result"], last["a"])
    run = Drive(workflow).finish()
    expected = ["ERROR", "DISABLED", "FAILED"] if is_needed else ["DONE", "DISABLED", "DONE"]
    assert [states(run)[path] for path in ("x", "x.add", "last")] == expected
    assert all("but last.a needs x.add.result" in error for error in run.errors)


def test_a_value_is_checked_when_it_arrives():
    def anything() -> Any:
        return "seven"

    workflow = Workflow()
    workflow.add(add, a=workflow.add(anything))
    assert Drive(workflow).finish().errors == ["add: the input a is 'seven' (str), not int"]


def test_branches_have_init_and_finalise_and_results_keep_their_order():
    workflow = Workflow()
    loop = workflow.add(ForEachLoop("loop", int), items=range(20), branches=3)
    offset = loop.init(add, "open", a=100)
    loop.collect(loop.add(add, a=loop.item, b=offset), "sums")
    loop.finalise(add, "close", a=offset)
    drive = Drive(workflow, cores=8)
    assert drive.finish()["loop"]["sums"] == list(range(100, 120))
    assert drive.most_at_once == 3
    assert sorted(name for name in drive.ran if ".add" not in name) == [
        f"loop.{role}[{branch}]" for role in ("close", "open") for branch in range(3)
    ]


@pytest.mark.parametrize("keep_going", [False, True])
def test_a_failed_item_stops_the_dispatch_unless_told_otherwise(keep_going):
    workflow = Workflow()
    loop = workflow.add(ForEachLoop("loop", keep_going=keep_going), items=range(5), branches=1)
    loop.collect(loop.add(refuse, a=loop.item, bad=2))
    loop.finalise(add)
    run = Drive(workflow).finish()
    assert run["loop"]["result"] == [0, 1, None, 3, 4][: 5 if keep_going else 3]
    assert states(run) == {"loop": "FAILED", "loop.refuse": "ERROR", "loop.add": "DONE"}
    assert run.errors == ["loop.refuse[2]: not 2"]


def test_nested_and_empty_loops_give_nested_and_empty_sequences():
    workflow = Workflow()
    outer = workflow.add(ForEachLoop("outer", list[int]), items=[[1, 2], [], [3]])
    inner = outer.add(ForEachLoop("inner", int), items=outer.item)
    outer.collect(inner.add(add, a=inner.item, b=outer.index))
    assert Drive(workflow).finish()["outer"]["result"] == [[1, 2], [], [5]]


def test_a_retried_loop_starts_from_the_values_before_it():
    workflow = Workflow()
    loop = workflow.add(ForLoop("loop", on_failure=Retry(3, delay=2, factor=3)), nsteps=4)
    counter = loop.add(add, a=0, b=1)
    loop.link(counter["result"], counter["a"])
    workflow.add(add, "last", a=loop.add(failing(3), a=counter))
    drive = Drive(workflow)
    run = drive.finish()
    assert (run.state, run.errors, run["last"]) == ("DONE", [], {"result": 4})
    assert drive.delays == [2, 6, 18]


def test_two_loops_that_control_does_not_order_pass_one_value_a_turn():
    def chain(given, taken):
        workflow = Workflow()
        one = workflow.add(ForLoop("one"), nsteps=given)
        two = workflow.add(ForLoop("two"), nsteps=taken)
        digest = two.add(mix)
        two.link(digest["result"], digest["a"])
        workflow.link(one.add(add, a=one.index)["result"], digest["b"], control=False)
        return Drive(workflow)

    expected = 0
    for index in range(50):
        expected = mix(expected, index)
    assert chain(90, 50).finish()["two.mix"] == {"result": expected}
    assert "has ended, with no value" in chain(3, 4).finish().errors[0]

    drive = chain(90, 50)
    while tasks := [t for t in drive.kernel.pending.values() if t.calls[0].node.name == "add"]:
        drive.step(drive.perform(tasks[0]))
    assert len(drive.ran) == MOST_AHEAD + 2


def writer(out: OutStream[int], a: int = 0) -> int:
    return a


def reader(stream: InStream[int], a: int = 0) -> int:
    return a


def test_a_gang_does_not_start_without_one_of_its_members():
    workflow = Workflow()
    source = workflow.add(writer)
    workflow.add(Bloc("bloc")).add(reader, stream=source["out"], a=workflow.add(refuse))
    drive = Drive(workflow)
    assert states(drive.finish())["writer"] == "FAILED"
    assert drive.ran == ["refuse"]


def test_gangs_that_wait_for_each_other_are_named():
    workflow = Workflow()
    one, two = workflow.add(writer, "one"), workflow.add(FunctionNode(writer, "two"))
    workflow.add(reader, stream=one["out"], a=two)
    workflow.add(reader, stream=two["out"], a=one)
    assert "deadlock: one, two wait" in Drive(workflow).finish().errors[0]


def test_a_chain_of_ten_thousand_nodes(tmp_path):
    workflow = Workflow()
    node = workflow.add(add, b=1)
    for _ in range(9999):
        node = workflow.add(add, a=node, b=1)
    assert workflow.run(run_dir=tmp_path)["add_10000"] == {"result": 10000}
