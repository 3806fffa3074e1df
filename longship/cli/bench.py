"""longship bench"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from longship.cli.common.options import json_option
from longship.cli.common.tables import duration, number, print_table

if TYPE_CHECKING:
    from longship.bench.harness.timing import Result

# Each benchmark's module in longship.bench.cases. Its function of that name takes the rounds.
_MODULES = {
    "inference": "inference",
    "closures": "closures.measure",
    "stencil": "stencil",
    "table": "table",
    "jacobian": "jacobian",
    "linear": "exchange_path",
    "layouts": "layouts",
    "latency": "latency",
    "profiling": "exchange_path",
    "balance": "system.measure",
    "coalesce": "coalescing.measure",
    "trust": "learning.measure",
    "processes": "learning.measure",
    "swaps": "learning.measure",
    "hydrogen": "learning.measure",
    "launch": "system.measure",
    "memory": "system.measure",
    "nodes": "nodes",
    "openfoam": "openfoam.measure",
    "workflow": "workflow.measure",
}
_FORMER_NAMES = {"graphs": "inference"}  # so that a script which has one keeps working
_ON_REQUEST = "closures", "hydrogen", "openfoam", "workflow"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*_MODULES, *_FORMER_NAMES]))
@click.option("--rounds", type=click.IntRange(1, 100_000), help="Each benchmark has its default.")
@click.option(
    "--only",
    multiple=True,
    metavar="PART",
    help="Of closures: a model, such as species; tl2cgen; or compiling. "
    "Of openfoam: a case, such as smagorinsky. Repeatable.",
)
@json_option
def bench(names: tuple[str, ...], rounds: int | None, only: tuple[str, ...], as_json: bool) -> None:
    """Time Longship beside its peer, on the same cores in the same run.

    closures, hydrogen, openfoam and workflow run only when they are named. closures needs torch,
    hydrogen both torch and cantera, and openfoam an active OpenFOAM.
    """
    from longship.bench.harness.timing import Unavailable

    names = tuple(dict.fromkeys(_FORMER_NAMES.get(name, name) for name in names))
    if only and names not in [("closures",), ("openfoam",)]:
        raise click.UsageError(
            "--only is for `longship bench closures` alone, or `openfoam` alone."
        )
    options = {key: value for key, value in {"rounds": rounds, "only": only}.items() if value}
    documents = []
    for name in names or [each for each in _MODULES if each not in _ON_REQUEST]:
        click.echo(f"Running {name}", err=True)
        try:
            for result in _results(name, options):
                documents.append(_document(name, result))
                if not as_json:
                    _print(documents[-1])
        except Unavailable as reason:
            if names:
                raise
            click.echo(f"Left out: {reason}", err=True)
    if as_json:
        print(json.dumps({"benchmarks": documents}, indent=2))


def _results(name: str, options: dict[str, Any]) -> "Iterator[Result]":
    measure = getattr(import_module(f"longship.bench.cases.{_MODULES[name]}"), name)
    results = measure(**options)
    return results if isinstance(results, Iterator) else iter([results])


def _document(name: str, result: "Result") -> dict[str, Any]:
    timings = [
        {**asdict(each), "ratio": each.median_seconds / result.timings[0].median_seconds}
        for each in result.timings
    ]
    return {"name": name, **asdict(result), "timings": timings}


def _print(document: dict[str, Any]) -> None:
    title = f"{document['name']}: {document['work']}\n{document['setting']}"
    if timings := document["timings"]:
        rows = (
            [
                t["name"],
                *map(duration, (t["median_seconds"], t["p99_seconds"])),
                f"{t['ratio']:.2f}x",
            ]
            for t in timings
        )
        print_table(title, ["", "median", "p99", "time over the first"], rows)
        title = f"{document['name']}: figures"
    if figures := document["figures"]:
        rows = ([each["name"], _value(each), each["unit"]] for each in figures)
        print_table(title, ["", "value", "unit"], rows)


def _value(figure: dict[str, Any]) -> str:
    return f"{figure['value']:.2f}" if figure["unit"] == "x" else number(figure["value"])
