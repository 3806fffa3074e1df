"""Making and removing nodes and links, and what `check` says of the result."""

import pytest
from support.kernel import Drive

from longship import PlanError
from longship.workflow import (
    Bloc,
    Container,
    ForEachLoop,
    ForLoop,
    FunctionNode,
    InStream,
    OutStream,
    Switch,
    WhileLoop,
    Workflow,
)


def whole(x: int = 1) -> int:
    return x


def needy(x: float) -> float:
    return x


def total(xs: list[float]) -> float:
    return sum(xs)


def writer(out: OutStream[float]) -> None: ...
def reader(stream: InStream[float]) -> None: ...


def errors(workflow):
    with pytest.raises(PlanError) as refusal:
        workflow.check()
    return str(refusal.value).splitlines()


def test_a_refused_edit_changes_nothing():
    workflow = Workflow()
    a = workflow.add(whole, "a")
    b = workflow.add(needy, "b", x=a)
    bloc = workflow.add(Bloc("bloc"))
    inner = bloc.add(whole)
    before = workflow._outline()
    for message, edit in {
        "double does not convert to int": lambda: workflow.add(whole, "c", x=b),
        "has no input 'y'. It has x": lambda: workflow.add(whole, x=a, y=1),
        r"is 'one' \(str\), not int": lambda: workflow.add(whole, x="one"),
        "a node named 'a' already": lambda: workflow.add(whole, "a"),
        "b before a would close a cycle": lambda: workflow.link(b, a),
        "two siblings": lambda: workflow.link(a, inner),
        "leaves bloc. Link it from workflow": lambda: bloc.link(a["result"], inner["x"]),
        "is there already": lambda: workflow.link(a["result"], b["x"]),
        "add both nodes": lambda: workflow.link(FunctionNode(whole)["result"], b["x"]),
        "starts at an output": lambda: workflow.link(a["x"], b["x"]),
        "in a workflow already": lambda: bloc.add(a),
        "joins a stream port and a dataflow port": lambda: workflow.add(reader, stream=a),
        "holds <FunctionNode a>": lambda: workflow.add(lambda x: x, x={"all": [a]}),
        "holds <OutPort a.result": lambda: inner.inputs["x"].set(a["result"]),
        r"FunctionNode\(solve, cores=": lambda: workflow.add(whole, cores=2),
        "name comes second": lambda: workflow.add(whole, name="c"),
        "by keyword": lambda: workflow.add(whole, a),
        "ForLoop is a class": lambda: workflow.add(ForLoop),
        "the node that `add` returned": lambda: workflow.remove("a"),
        "printable": lambda: workflow.add(whole, "a\nb"),
        "no link from a to b": lambda: workflow.unlink(a, b),
    }.items():
        with pytest.raises(PlanError, match=message):
            edit()
        assert workflow._outline() == before
    assert list(a._successors) == [b]


def test_removal_takes_the_implied_control_and_the_collectors():
    workflow = Workflow()
    first = workflow.add(whole, "first")
    loop = workflow.add(ForEachLoop("loop", int), items=[1, 2])
    inner = loop.add(whole, x=first)
    last = workflow.add(total, xs=inner)
    assert [len(link.elementary) for link in last["xs"]._links] == [2]
    assert Drive(workflow).finish()["total"] == {"result": 2}

    workflow.unlink(inner, last["xs"])
    assert not loop._collectors
    workflow.link(last, loop)  # which was a cycle
    workflow.remove(loop)
    assert not (first["result"]._links or first._successors or last._successors)
    assert errors(workflow)[0].endswith("total.xs is never set. Link it, or give it a value.")
    workflow.add(loop)
    assert Drive(workflow, check=False).finish()["loop.whole"] == {"result": 1}


def test_check_reports_everything_at_once_by_path_and_line():
    workflow = Workflow()
    workflow.add(needy, "unset")
    loop = workflow.add(ForLoop("loop"), nsteps=2)
    back = loop.add(needy, "back")
    loop.link(back["result"], back["x"])
    switch = workflow.add(Switch("switch"), select=1)
    one, two = switch.case(1, whole, "one"), switch.case(2, whole, "two")
    workflow.link(one["result"], two["x"])
    workflow.add(needy, "partly", x=one)
    source, sink = workflow.add(writer), workflow.add(reader)
    workflow.link(source["out"], sink["stream"])
    workflow.link(source, sink)
    workflow.add(WhileLoop("endless")).add(whole)
    once = workflow.add(whole, "once")
    workflow.link(once["result"], once["x"])
    workflow.add(reader, "deaf")
    found = errors(workflow)
    expected = [
        "unset.x is never set",
        "loop.back.x is fed only backwards",
        "switch.one.result -> switch.two.x joins two cases",
        "partly.x is not fed by switch.two",
        "endless.condition is not fed from the body",
        "no loop gives it a next turn",
        "the stream deaf.stream has 0 writers",
        "writer and reader are joined by streams, so they must run together, but control orders",
    ]
    assert [part in line for part, line in zip(expected, found, strict=True)] == [True] * 8, found
    lines = [int(line.removeprefix(f"{__file__}:").partition(":")[0]) for line in found]
    assert lines[1] == lines[0] + 2


def test_gangs_that_could_never_run():
    workflow, shared = Workflow(), Container("shared")
    source = workflow.add(FunctionNode(writer, container=shared))
    workflow.add(FunctionNode(reader, container=shared), stream=source["out"])
    workflow.add(ForLoop("loop"), nsteps=2).add(reader, stream=source["out"])
    crossing, sharing = errors(workflow)
    assert "crosses loop" in crossing
    assert "share the container shared" in sharing


def test_competing_writers_are_a_warning_but_cases_do_not_compete():
    workflow = Workflow()
    switch = workflow.add(Switch("switch"), select=5)
    target = workflow.add(needy, x=switch.case(1, whole))
    workflow.link(switch.default(whole, x=7), target["x"])
    assert workflow.check() == []
    workflow.link(workflow.add(whole), target["x"])
    (warning,) = workflow.check()
    assert "warning: switch.whole.result and whole.result both write needy.x" in warning


def test_nesting_has_a_limit_and_works_up_to_it():
    scope = workflow = Workflow()
    for _ in range(98):
        scope = scope.add(ForLoop("l"), nsteps=1)
    with pytest.raises(PlanError, match="more than 100 levels"):
        scope.add(Bloc("b")).add(whole)
    workflow.add(needy, x=scope.add(whole))
    assert Drive(workflow).finish()["needy"] == {"result": 1.0}


def test_a_collected_node_can_be_replaced():
    workflow = Workflow()
    loop = workflow.add(ForEachLoop("loop", int), items=[1, 2])
    loop.collect(old := loop.add(whole), "all")
    loop.remove(old)
    assert workflow.check() == []
    loop.collect(loop.add(needy, x=loop.item), "all")
    assert Drive(workflow).finish()["loop"]["all"] == [1, 2]


def test_a_given_input_that_a_link_overrides_is_refused(tmp_path):
    workflow = Workflow()
    workflow.add(needy, x=workflow.add(whole))
    loop = workflow.add(ForLoop("loop"), nsteps=2)
    loop.link(back := loop.add(whole), back["x"])
    with pytest.raises(PlanError, match=r"needy\.x takes its value from whole\.result"):
        workflow.run({"needy.x": 5}, run_dir=tmp_path)
    assert workflow.run({"loop.whole.x": 5}, run_dir=tmp_path)["loop.whole"] == {"result": 5}


def test_a_tuple_can_be_typed_as_json_and_feeds_a_sequence():
    def same(pair: tuple[int, int]) -> tuple[int, int]:
        return pair

    workflow = Workflow()
    workflow.add(total, xs=workflow.add(same))
    workflow._set_from_text("same.pair", "[1, 2]")
    ended = Drive(workflow).finish()
    assert (ended["same"], ended["total"]) == ({"result": (1, 2)}, {"result": 3})


def test_a_condition_that_is_set_to_false_is_warned_of():
    workflow = Workflow()
    loop = workflow.add(WhileLoop("loop"), condition=False)
    loop.link(loop.add(whole), loop.condition)
    assert "loop has a first turn" in workflow.check()[0]
