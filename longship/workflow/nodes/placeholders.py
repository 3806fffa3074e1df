"""Replacing each {name} in a command's words by that input."""

import json
import re
from collections.abc import Mapping
from typing import Any

from longship.workflow.graph.json_values import as_json
from longship.workflow.graph.tasks import CERTAIN, CallFailed

PLACEHOLDER = re.compile(
    r"(?<!\$)\{(?P<name>[^{}]+?)(?::(?P<form>\+?\d{0,2}(?:\.\d{1,2})?[deEfgG]))?\}",
)


def _as_word(value: object) -> str:
    plain = as_json(value, whole=True)
    return plain if isinstance(plain, str) else json.dumps(plain)


def as_text(found: re.Match[str], value: Any) -> str:
    try:
        return format(value, found["form"]) if found["form"] else _as_word(value)
    except (TypeError, ValueError):
        kind = type(value).__name__
        raise CallFailed(
            f"{found[0]} cannot format a {kind}. Write {{{found['name']}}}.", CERTAIN
        ) from None


def filled(text: str, inputs: Mapping[str, Any]) -> str:
    """Replaces each {name} by that input. Other braces stay, and so does a shell's ${name}."""
    return PLACEHOLDER.sub(
        lambda at: as_text(at, inputs[at["name"]]) if at["name"] in inputs else at[0], text
    )


def expanded(word: str, inputs: Mapping[str, Any]) -> list[str]:
    """A word that is one whole sequence becomes a word for each item."""
    value = as_json(inputs.get(word[1:-1]), whole=True) if word[:1] + word[-1:] == "{}" else None
    return list(map(_as_word, value)) if isinstance(value, list) else [filled(word, inputs)]
