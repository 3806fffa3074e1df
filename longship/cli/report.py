"""longship report"""

import json
from dataclasses import asdict
from pathlib import Path

import click

from longship.cli.tables import amount, duration, number, print_table
from longship.records.report import REPORT, read_report
from longship.records.run_folder import TELEMETRY
from longship.records.telemetry import Telemetry, read_telemetry

_SOLVER_STAGES = ("admission", "publication", "response_wait", "round_trip", "commit")
_MODEL_STAGES = ("admission", "queue", "evaluation", "compute", "hold")
_TRANSPORT_STAGES = ("pre_solve", "assembly", "solve", "post_solve", "commit")
_MEMORY = ("input", "output", "weight", "peak_receive", "peak_context", "peak_resident")


@click.command()
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def report(run_dir: Path, as_json: bool) -> None:
    """Show a run's outcome and telemetry."""
    if run_dir.name in (REPORT, TELEMETRY):
        run_dir = run_dir.parent
    outcome = read_report(run_dir)
    telemetry = read_telemetry(run_dir / TELEMETRY) if (run_dir / TELEMETRY).exists() else None
    if as_json:
        # JSON has no NaN, which is the mean of no samples.
        tables = telemetry and asdict(
            telemetry, dict_factory=lambda items: {k: v if v == v else None for k, v in items}
        )
        print(json.dumps({**outcome, "telemetry": tables}, indent=2))
        return
    print(f"status: {outcome['status']}")
    if outcome["cause"]:
        print(f"cause: {outcome['cause']}")
    print(f"ranks: {outcome['ranks']}")
    for index, host in enumerate(outcome["hosts"]):
        print(f"host {index}: {host['node']}, pid {host['pid']}")
        for name, backend in host.get("backends", {}).items():
            print(f"  {name}: {backend}")
    for name, cells in outcome.get("fallbacks", {}).items():
        print(
            f"fallbacks: {name}: {cells:,} out-of-bounds cell{'' if cells == 1 else 's'} replaced"
        )
    if telemetry:
        _print_telemetry(telemetry)
    else:
        print("no telemetry: it is written when a run with profile_every=N closes cleanly")


def _words(names: tuple[str, ...]) -> list[str]:
    return [name.replace("_", " ") for name in names]


def _print_telemetry(telemetry: Telemetry) -> None:
    print_table(
        f"Solver telemetry: means of one exchange in {telemetry.profile_every}",
        ["programme", "rank", "exchanges", "samples", "rows", *_words(_SOLVER_STAGES)],
        (
            [row.programme, str(row.rank)]
            + [number(value) for value in (row.exchanges, row.samples, row.rows)]
            + [duration(getattr(row, f"{stage}_seconds")) for stage in _SOLVER_STAGES]
            for row in telemetry.solver
        ),
    )
    print_table(
        "Model telemetry: workload and stages, means of one request",
        ["programme", "host", "samples", "rows", "tiles", "shared", *_words(_MODEL_STAGES)],
        (
            [row.programme, str(row.host)]
            + [number(value) for value in (row.samples, row.rows, row.tiles, row.shared_tiles)]
            + [duration(getattr(row, f"{stage}_seconds")) for stage in _MODEL_STAGES]
            for row in telemetry.model
        ),
    )
    print_table(
        "Model telemetry: memory",
        ["programme", "host", *_words(_MEMORY)],
        (
            [row.programme, str(row.host)]
            + [amount(getattr(row, f"{kind}_bytes")) for kind in _MEMORY]
            for row in telemetry.model
        ),
    )
    if telemetry.transport:
        print_table(
            "Transport telemetry: means of one step",
            [
                "programme",
                "field",
                "rank",
                "samples",
                "cells",
                "iterations",
                "bounded",
                *_words(_TRANSPORT_STAGES),
            ],
            (
                [row.programme, row.field, str(row.rank)]
                + [number(n) for n in (row.samples, row.cells, row.iterations, row.bounded_cells)]
                + [duration(getattr(row, f"{stage}_seconds")) for stage in _TRANSPORT_STAGES]
                for row in telemetry.transport
            ),
        )
