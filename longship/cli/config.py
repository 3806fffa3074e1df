"""longship config"""

import shlex
from pathlib import Path

import click

_PACKAGE = Path(__file__).resolve().parents[1]


@click.command(no_args_is_help=True)
@click.option("--cflags", is_flag=True, help="Print the compiler flag that finds the headers.")
@click.option("--include-dir", is_flag=True, help="Print the headers' folder, unquoted.")
def config(cflags: bool, include_dir: bool) -> None:
    """Print what a build against Longship's C headers needs."""
    # A wheel holds the headers, and a checkout has them beside the package.
    shipped = _PACKAGE / "include"
    headers = shipped if shipped.is_dir() else _PACKAGE.parent / "native" / "include"
    if cflags:
        print(shlex.quote(f"-I{headers}"))
    if include_dir:
        print(headers)
