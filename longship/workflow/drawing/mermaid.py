"""A drawing as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from longship.workflow.drawing.model import Drawing, Group, Shape

_FORMS = {"box": ("[", "]"), "pill": ("([", "])"), "circle": ("((", "))")}
_STROKES = {"solid": "-->", "dashed": "-.->", "bold": "==>"}
# A label is read as Markdown and HTML. An underscore inside a word means nothing in either.
_MEANINGFUL = re.compile(r"[^\w ,\x80-\U0010ffff]|(?<![^\W_])_|_(?![^\W_])")


def as_mermaid(drawing: Drawing) -> str:
    names = drawing.identifiers()
    lines = ["classDef faint opacity:0.45", *_group(drawing, names)]
    for arrow in drawing.arrows:
        text = f"|{_quoted(arrow.text)}|" * bool(arrow.text)
        lines.append(f"{names[arrow.source]} {_STROKES[arrow.stroke]}{text} {names[arrow.target]}")
    return "\n".join(["flowchart TB", *(f"  {line}" for line in lines)])


def _quoted(*lines: str) -> str:
    escaped = (_MEANINGFUL.sub(lambda found: f"#{ord(found[0])};", line) for line in lines)
    return f'"{"<br>".join(escaped) or " "}"'


def _group(group: Group, names: dict[Shape | Group, str]) -> Iterator[str]:
    for member in group.members:
        if isinstance(member, Shape):
            shape = _quoted(*member.lines).join(_FORMS[member.form])
            yield f"{names[member]}{shape}{':::faint' * member.is_faint}"
        else:
            yield f"subgraph {names[member]} [{_quoted(member.title)}]"
            yield from (f"  {line}" for line in _group(member, names))
            yield "end"
