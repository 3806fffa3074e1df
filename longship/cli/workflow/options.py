"""What several verbs of `longship workflow` take."""

from collections.abc import Callable
from typing import Any

import click


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for name, equals, text in (pair.partition("=") for pair in given):
        if not (name and equals):
            raise click.BadParameter(f"write it as NAME=VALUE, not {name + equals + text!r}")
        if texts.setdefault(name, text) != text:
            raise click.BadParameter(f"{name} is given twice, with different values")
    return texts


def values_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--input", "texts", multiple=True, metavar="NAME=VALUE", callback=_pairs, help=help
    )


file_argument = click.argument("file", type=click.Path(exists=True, dir_okay=False))
input_option = values_option("An input of the workflow, or NODE.PORT. Repeatable.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
