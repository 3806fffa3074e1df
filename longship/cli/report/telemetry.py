"""A run's telemetry, as the tables of `longship report`."""

from collections.abc import Sequence

from longship.cli.common.tables import amount, duration, number, print_table
from longship.records.telemetry import Telemetry

_NAMES = "programme", "field", "rank", "host"  # columns that are printed as they are
_HEADINGS = {"shared_tiles": "shared", "bounded_cells": "bounded"}


def print_telemetry(telemetry: Telemetry) -> None:
    _print(
        f"Solver telemetry: means of one exchange in {telemetry.profile_every}",
        telemetry.solver,
        "programme rank exchanges samples rows",
        seconds="admission publication response_wait round_trip commit",
    )
    _print(
        "Model telemetry: workload and stages, means of one request",
        telemetry.model,
        "programme host samples rows tiles shared_tiles",
        seconds="admission queue evaluation compute hold",
    )
    sizes = "input output weight peak_receive peak_context peak_resident"
    sizes += " peak_device" * any(row.peak_device_bytes for row in telemetry.model)
    _print("Model telemetry: memory", telemetry.model, "programme host", sizes=sizes)
    if telemetry.transport:
        _print(
            "Transport telemetry: means of one step",
            telemetry.transport,
            "programme field rank samples cells iterations bounded_cells",
            seconds="pre_solve assembly solve post_solve commit",
        )


def _print(
    title: str, rows: Sequence[object], plain: str, seconds: str = "", sizes: str = ""
) -> None:
    """The last three name the columns. Those of `seconds` and `sizes` leave out their suffix."""
    lines = (
        [(str if name in _NAMES else number)(getattr(row, name)) for name in plain.split()]
        + [duration(getattr(row, f"{name}_seconds")) for name in seconds.split()]
        + [amount(getattr(row, f"{name}_bytes")) for name in sizes.split()]
        for row in rows
    )
    names = f"{plain} {seconds} {sizes}".split()
    print_table(title, [_HEADINGS.get(name, name.replace("_", " ")) for name in names], lines)
