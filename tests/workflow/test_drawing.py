"""`longship workflow graph`, and the writers behind it."""

import html
import re

import pytest

from longship.workflow import Bloc, ForEachLoop, InStream, OutStream, Switch, Workflow
from longship.workflow.drawing.dot import as_dot
from longship.workflow.drawing.mermaid import as_mermaid
from longship.workflow.drawing.model import Arrow, Drawing, Group, Shape
from longship.workflow.drawing.workflows import drawing_of

AWKWARD = ['a"] -> b; "', "\\N \\", "&amp; <b>x</b>", "`**a**` #35; _b_", "end", "1. é_x %%{a}%%"]


def numbers() -> list[int]: ...
def square(x: int) -> int: ...
def flow(wall: OutStream[float]) -> None: ...
def heat(source: InStream[float]) -> None: ...


def study():
    workflow = Workflow("study")
    sweep = workflow.add(ForEachLoop("sweep", int), items=workflow.add(numbers))
    sweep.collect(sweep.add(square, x=sweep.item))
    workflow.add(heat, source=workflow.add(flow)["wall"])
    choice = workflow.add(Switch("choice"), select=workflow.input("mode", int))
    choice.default(Bloc("nothing"))
    workflow.link(sweep, choice)
    return drawing_of(workflow)


def name_of(member):
    return member.title if isinstance(member, Group) else member.lines[0]


def test_scopes_are_groups_and_each_kind_of_link_has_its_stroke():
    drawing = study()
    groups = {
        group.title: set(map(name_of, group.members))
        for group in drawing.contents()
        if isinstance(group, Group)
    }
    assert groups == {
        "sweep (ForEachLoop)": {"item in items", "square", "result"},
        "choice (Switch)": {"select", "nothing (default, Bloc)"},
        "nothing (default, Bloc)": set(),
    }
    assert {(name_of(a.source), name_of(a.target), a.stroke, a.text) for a in drawing.arrows} == {
        ("numbers", "item in items", "solid", ""),
        ("item in items", "square", "solid", "x"),
        ("square", "result", "solid", ""),
        ("mode", "select", "solid", ""),
        ("flow", "heat", "bold", "wall \N{RIGHTWARDS ARROW} source"),
        ("sweep (ForEachLoop)", "choice (Switch)", "dashed", ""),
    }


def test_an_arrow_between_groups_ends_at_their_borders():
    full, empty = Group("full", [Shape(["a"]), Shape(["b"], "circle")]), Group("empty")
    drawing = Drawing("net", [full, empty], [Arrow(full, empty, "dashed")])
    assert re.search(r"n2 -> n3 \[.*dashed.*ltail=cluster_n0, lhead=cluster_n3\]", as_dot(drawing))
    assert 'n3 [label="", style=invis]' in as_dot(drawing)
    assert {'    n2(("b"))', "  n0 -.-> n3"} <= set(as_mermaid(drawing).splitlines())


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_stays_text(name):
    shape = Shape([name])
    drawing = Drawing("", [Group(name, [shape])], [Arrow(shape, shape, text=name)])

    labels = re.findall(r'label="((?:[^"\\]|\\["\\])+)"[,\]]', as_dot(drawing))
    assert [html.unescape(re.sub(r"\\(.)", r"\1", it)).strip() for it in labels] == [name] * 3

    labels = re.findall(r'"((?:[\w ,]|#\d+;)+)"', as_mermaid(drawing))
    assert [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), it) for it in labels] == [name] * 3


def test_the_command_draws_an_unfinished_workflow_and_runs_none_of_it(workstation):
    file = workstation.write(
        "from longship.workflow import Workflow\n"
        "def mark(unset: int): open('ran', 'w')\n"
        "print('noise'); workflow = Workflow(); workflow.add(mark); workflow.run()\n"
    )
    dot = workstation.run("longship", "workflow", "graph", file).stdout
    assert dot.startswith("digraph {") and '[label="mark"]' in dot
    mermaid = workstation.run("longship", "workflow", "graph", file, "--format", "mermaid").stdout
    assert mermaid.startswith("flowchart") and '["mark"]' in mermaid
    assert not (workstation.folder / "ran").exists()
