"""A drawing in Graphviz's language."""

from collections.abc import Iterator

from longship.workflow.drawing.model import Arrow, Drawing, Group, Shape

_FORMS = {
    "box": [],
    "pill": ['style="rounded,filled"', "fillcolor=white", "fontsize=10", "height=0.25"],
    "circle": ["shape=circle", "fillcolor=white"],
}
_STROKES = {
    "solid": [],
    "dashed": ["style=dashed", "arrowhead=empty"],
    "bold": ["penwidth=3", 'color="#2b7fc1"'],
}
_FAINT = ["color=gray70", "fontcolor=gray55", "fillcolor=gray96"]
_DEFAULTS = [
    'graph [compound=true, fontname=Helvetica, fontsize=12, style=rounded, color="#8a94a0"]',
    'node [shape=box, style=filled, fillcolor="#e6effa", fontname=Helvetica, fontsize=12]',
    'edge [fontname=Helvetica, fontsize=10, color="#444c56"]',
]
# In a label, Graphviz reads both backslashes and entities.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


def as_dot(drawing: Drawing) -> str:
    names = drawing.identifiers()
    lines = [*_DEFAULTS, *_group(drawing, names), *(_arrow(a, names) for a in drawing.arrows)]
    return "\n".join(["digraph {", *(f"  {line}" for line in lines), "}"])


def _label(text: str) -> str:
    return f'label="{text.translate(_ESCAPES)}"'


def _group(group: Group, names: dict[Shape | Group, str]) -> Iterator[str]:
    yield f"graph [{_label(group.title)}, labelloc=t]"
    for member in group.members:
        if isinstance(member, Shape):
            label = _label("\n".join(member.lines))
            looks = [label, *_FORMS[member.form], *_FAINT * member.is_faint]
            yield f"{names[member]} [{', '.join(looks)}]"
            continue
        yield f"subgraph cluster_{names[member]} {{"
        yield from (f"  {line}" for line in _group(member, names))
        if not member.members:  # an empty cluster is not drawn
            yield f'  {names[member]} [label="", style=invis]'
        yield "}"


def _arrow(arrow: Arrow, names: dict[Shape | Group, str]) -> str:
    looks = [_label(f" {arrow.text} ")] * bool(arrow.text) + _STROKES[arrow.stroke]
    ends = []
    # An edge joins nodes. For a cluster it goes to one inside, and is cut at the border.
    for end, cut, which in (arrow.source, "ltail", -1), (arrow.target, "lhead", 0):
        if isinstance(end, Group):
            looks.append(f"{cut}=cluster_{names[end]}")
        while isinstance(end, Group) and end.members:
            end = end.members[which]
        ends.append(names[end])
    return " -> ".join(ends) + f" [{', '.join(looks)}]" * bool(looks)
