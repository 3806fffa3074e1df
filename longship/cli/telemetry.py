"""A run's telemetry, as the tables of `longship report`."""

from longship.cli.tables import amount, duration, number, print_table
from longship.records.telemetry import Telemetry

_SOLVER_STAGES = ("admission", "publication", "response_wait", "round_trip", "commit")
_MODEL_STAGES = ("admission", "queue", "evaluation", "compute", "hold")
_TRANSPORT_STAGES = ("pre_solve", "assembly", "solve", "post_solve", "commit")
_MEMORY = ("input", "output", "weight", "peak_receive", "peak_context", "peak_resident")


def _words(names: tuple[str, ...]) -> list[str]:
    return [name.replace("_", " ") for name in names]


def print_telemetry(telemetry: Telemetry) -> None:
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
