"""The templates of a command's `files`.

They are filled as its words are. Inside a group of a Fortran namelist, a value is written as
Fortran reads it, so that a slash, a comma or a quote in it cannot end the value or the group.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from longship.errors import PlanError
from longship.workflow.graph.node import listed
from longship.workflow.graph.tasks import CERTAIN, CallFailed
from longship.workflow.nodes.placeholders import PLACEHOLDER, as_text, filled

# What a piece of a template is. A string's kind is its quote.
_TEXT, _VALUES, _COMMENT = "text", "values", "!"
# An assignment must follow, because other languages have lines that begin like this too.
_GROUP = re.compile(
    r"(?:^|(?<=/))[^\S\n]*+(?P<sign>[&$])(?!end\b)[\w{}]++"
    r"(?=(?:[\s,]|!.*+)++(?:[\w%{}]|\([^)]*+\)|\s)++=)",
    re.I | re.M,
)
_OLD_ENDING = re.compile(r"\$end\b|^\s*+[$/]\s*?$", re.I | re.M)
_IN_GROUP = re.compile(r"""'[^']*+'?|"[^"]*+"?|!.*|(?P<end>/|[&$](?!\{)(?:end\b)?|\Z)""", re.I)
_BRACES = re.compile(r"\$?\{+[^{}\n]*\}*|\}")
_OPENING = re.compile(r"[&$](?!end\b)\w+", re.I)
_NULL = "1*"  # which leaves the variable as it was


class InputFile:
    def __init__(self, template: Path) -> None:
        self.template = template
        try:
            text = template.read_text("utf-8-sig", "surrogateescape")
            self._is_program = bool(template.stat().st_mode & 0o100)
        except OSError as error:
            raise PlanError(f"the template {template} cannot be read: {error.strerror}") from None
        if "\0" in text:
            raise PlanError(f"the template {template} is not plain text. Save it as UTF-8.")
        self._pieces = [(_TEXT, text)] if text.startswith("#!") else list(_pieces(text))
        if len(self._pieces) > 1 and not text.endswith("\n"):  # or gfortran meets the end of file
            self._pieces.append((_TEXT, "\n"))
        self._openings = Counter(_OPENING.findall(text.upper()) if self._pieces[1:] else ())

    def mistakes(self, names: Collection[str]) -> Iterator[tuple[str, int, bool]]:
        """The braces of a namelist that are no input: a message, a line, and whether it is sure."""
        line = 1
        for kind, text in self._pieces:
            for at in () if kind in (_TEXT, _COMMENT) else _BRACES.finditer(text):
                field = PLACEHOLDER.fullmatch(at[0])
                if not (field and field["name"] in names) and (field or kind == _VALUES):
                    known = listed(f"{{{name}}}" for name in names)
                    message = f"{at[0]} is not one of its inputs, which are {known}"
                    yield message, line + text.count("\n", 0, at.start()), kind == _VALUES
            line += text.count("\n")

    def write(self, path: Path, inputs: Mapping[str, Any]) -> None:
        text = "".join(_filled(kind, text, inputs) for kind, text in self._pieces)
        # A reader looks for its group's name anywhere, even inside another group's strings.
        found = Counter(_OPENING.findall(text.upper()) if self._openings else ())
        if added := [name for name, count in self._openings.items() if found[name] > count]:
            raise CallFailed(
                f"a value holds {added[0]}, which Fortran may take for that group of "
                f"{self.template.name}. Give another text.",
                CERTAIN,
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # an earlier attempt may have made it a link
        path.touch(0o777 if self._is_program else 0o666)
        path.write_bytes(text.encode(errors="surrogateescape"))


def _pieces(text: str) -> Iterator[tuple[str, str]]:
    done = searched = 0
    while group := _GROUP.search(text, searched):
        searched = group.end()
        if group["sign"] == "$" and not _OLD_ENDING.search(text, searched):
            continue
        yield _TEXT, text[done:searched]
        for token in _IN_GROUP.finditer(text, searched):
            yield _VALUES, text[searched : token.start()]
            done = searched = token.end()
            yield (token[0][0] if token["end"] is None else _TEXT), token[0]
            if token["end"] is not None:
                break
    yield _TEXT, text[done:]


def _filled(kind: str, text: str, inputs: Mapping[str, Any]) -> str:
    def replaced(field: re.Match[str]) -> str:
        if field["name"] not in inputs:
            return field[0]
        value = inputs[field["name"]]
        if kind == _VALUES:
            return ", ".join(_constant(field, item) for item in _items(field, value)) or _NULL
        if kind == _COMMENT:
            return " ".join(as_text(field, value).splitlines())
        return _within(kind, field, value)

    return filled(text, inputs) if kind == _TEXT else PLACEHOLDER.sub(replaced, text)


def _items(field: re.Match[str], value: Any) -> list[Any]:
    """In Fortran's order, so that value[i][j] is its element (i + 1, j + 1)."""
    if np.ma.is_masked(value):
        raise CallFailed(f"{field[0]} has masked values. Fill them with .filled(value).", CERTAIN)
    items = list(np.array(value, dtype=object).ravel(order="F"))
    if any(isinstance(item, list | tuple | set | np.ndarray | Mapping) for item in items):
        raise CallFailed(
            f"{field[0]} cannot be a value in a namelist. Give a number, a text, or a sequence "
            "whose rows have one length.",
            CERTAIN,
        )
    return [item.item() if isinstance(item, np.number | np.bool_) else item for item in items]


def _constant(field: re.Match[str], value: Any) -> str:
    if value is None:
        return _NULL
    if isinstance(value, complex):
        return f"({as_text(field, value.real)}, {as_text(field, value.imag)})"
    if isinstance(value, bool) and not field["form"]:
        return ".true." if value else ".false."
    if isinstance(value, int | float | np.floating):
        return as_text(field, value)
    return "'" + _within("'", field, value) + "'"


def _within(quote: str, field: re.Match[str], value: Any) -> str:
    text = as_text(field, value)
    if "\n" in text or "\r" in text:
        raise CallFailed(f"{field[0]} has a line break, which a namelist would drop", CERTAIN)
    return text.replace(quote, 2 * quote)
