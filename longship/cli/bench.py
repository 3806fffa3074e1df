"""longship bench"""

import json
from dataclasses import asdict
from importlib import import_module
from importlib.util import find_spec

import click

from longship.cli.tables import duration, number, print_table

_USUAL = ["inference", "table"]
_NAMES = [*_USUAL, "openfoam", "workflow"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
@click.option("--rounds", type=click.IntRange(1, 100_000), help="By default 50, or 3 for workflow.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def bench(names: tuple[str, ...], rounds: int | None, as_json: bool) -> None:
    """Time Longship beside its peer, on the same cores in the same run.

    openfoam and workflow run only when they are named. openfoam needs an active OpenFOAM.
    """
    documents = []
    for name in names or _USUAL:
        if name == "table" and not find_spec("scipy"):
            missing = "The table benchmark needs its peer: pip install scipy"
            if names:
                raise click.ClickException(missing)
            click.echo(missing, err=True)
            continue
        click.echo(f"Running {name}", err=True)
        measure = getattr(import_module(f"longship.bench.{name}"), name)
        result = measure(rounds or (3 if name == "workflow" else 50))
        ours = result.timings[0].median_seconds
        timings = [{**asdict(t), "ratio": t.median_seconds / ours} for t in result.timings]
        documents.append({"name": name, **asdict(result), "timings": timings})
        if not as_json:
            print_table(
                f"{name}: {result.work}\n{result.setting}",
                ["", "median", "p99", "time over Longship's"],
                (
                    [
                        t["name"],
                        duration(t["median_seconds"]),
                        duration(t["p99_seconds"]),
                        f"{t['ratio']:.2f}x",
                    ]
                    for t in timings
                ),
            )
            if result.figures:
                rows = ([f.name, number(f.value), f.unit] for f in result.figures)
                print_table(f"{name}: figures", ["", "value", "unit"], rows)
    if as_json:
        print(json.dumps({"benchmarks": documents}, indent=2))
