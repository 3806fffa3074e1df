"""longship check"""

import json
import multiprocessing
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from longship.cli.common.file_kinds import DECLARED_WORKFLOWS
from longship.cli.common.options import json_option
from longship.cli.common.tables import counted, duration, print_table
from longship.errors import describe

if TYPE_CHECKING:
    from longship.cli.check.survey import Subject, Survey


def _fields(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    from longship.plan.field import Field  # slow to import

    fields = {}
    for text in given:
        name, _, declaration = text.rpartition("=")
        lengths, *words = declaration.split(":")
        types = [word for word in words if word != "uniform"]
        well_formed = re.fullmatch("[0-9]{1,18}(x[0-9]{1,18})*", lengths) and len(types) < 2
        if not name or not well_formed or name in fields:
            raise click.BadParameter(
                f"{text!r} is not a new NAME=SHAPE, such as gradU=9, q=60x4, land=1:int64 or "
                "dt=1:uniform"
            )
        shape = tuple(map(int, lengths.split("x")))
        fields[name] = partial(
            Field,
            shape if len(shape) > 1 else shape[0],
            dtype=types[0] if types else None,
            uniform="uniform" in words,
        )
    return fields


_FIELD: dict[str, Any] = {"multiple": True, "metavar": "NAME=SHAPE", "callback": _fields}


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--input",
    "inputs",
    **_FIELD,
    help="An input of a model file: gradU=9, q=60x4, land=1:int64 or dt=1:uniform. Repeatable.",
)
@click.option("--output", "outputs", **_FIELD, help="An output field, likewise.")
@click.option("--halo", type=int, help="The ghost cells on every side, for a model of a grid.")
@click.option("--config", default="", help="A plug-in's configuration text.")
@click.option(
    "--run-code",
    "may_run_code",
    is_flag=True,
    help="Allow a plug-in, PyTorch or Python model, which runs code from FILE as it loads.",
)
@json_option
def check(as_json: bool, **given: Any) -> None:
    """Show a model's or a programme's contract, backend, steps, time a row and capabilities."""
    from longship.cli.check.survey import Subject  # slow to import

    subject = Subject(**given)
    if subject.file.suffix.lower() in (".py", *DECLARED_WORKFLOWS):
        raise click.UsageError(
            f"{subject.file} is neither a model's file nor a saved programme. "
            "For a workflow, use `longship workflow check`."
        )
    if bool(subject.inputs) != bool(subject.outputs):
        raise click.UsageError("Give both --input and --output, or neither.")
    if subject.halo is not None and not subject.inputs:
        raise click.UsageError("--halo needs --input and --output. A saved programme has its own.")
    survey = _survey_in_child(subject)
    if as_json:
        print(json.dumps(asdict(survey), indent=2))
    else:
        _print(survey)
    if survey.refusal:
        raise click.ClickException(survey.refusal)


def _survey_in_child(subject: "Subject") -> "Survey":
    """In a process of its own, as in a launch, because a model may crash or print as it loads."""
    from longship.cli.check.survey import Survey, survey_file

    def work(results: Connection) -> None:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            results.send(survey_file(subject))
        except Exception as error:
            results.send(Survey(str(subject.file), refusal=f"loading failed: {describe(error)}"))

    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work, args=(theirs,))
    child.start()
    theirs.close()
    try:
        with suppress(EOFError):
            survey: Survey = ours.recv()
            return survey
    finally:
        child.join(2)
        child.kill()
        child.join()
    status = child.exitcode or 0
    end = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
    refusal = f"{subject.file} {end} while it was loading. Fix it, or build it again."
    return Survey(str(subject.file), refusal=refusal, runs_code=subject.may_run_code)


def _print(survey: "Survey") -> None:
    print(f"{click.format_filename(survey.file)}: {'accepted' if survey.ok else 'refused'}")
    if survey.source_left_packed:
        print("It runs from its stored program. Its source model can run code, and was not loaded.")
    elif survey.runs_code:
        print("Loading this file runs code from it.")
    if contract := survey.contract:
        rows = [
            [role, f["name"], *_described(f)]
            for role in ("input", "output")
            for f in contract[f"{role}s"]
        ]
        rows += [
            [key, item] for key in ("transports", "bypass", "fallback") for item in contract[key]
        ]
        _section(f"Contract of {contract['name']}", [*rows, *_beside_model(contract)])
    if backend := survey.backend:
        tensors = [
            [
                role,
                f"{t['dtype']} {_tensor_shape(t, 'grid_axes' in backend)}",
                ", ".join(t["fields"]),
            ]
            for role in ("input", "output")
            for t in backend[f"{role}s"]
        ]
        _section(f"Backend\n  {backend['kind']}: {backend['reason']}", tensors)
    if survey.compiled:
        _print_steps(survey.compiled)
    if survey.timing:
        _section("Time", [[_time_in_words(survey.timing, "device" in (contract or {}))]])
    if survey.warnings:
        _section("Warnings", [[warning] for warning in survey.warnings])
    if survey.capabilities:
        _section("Capabilities", [[k, str(value)] for k, value in survey.capabilities.items()])
    if survey.residency:
        _section("Residency", [list(boundary.values()) for boundary in survey.residency])


def _beside_model(contract: dict[str, Any]) -> Iterator[list[str]]:
    if "halo" in contract:
        yield ["halo", f"{counted(contract['halo'], 'ghost cell')} on every side"]
    if "device" in contract:
        yield ["device", contract["device"]]
    if exact := contract.get("exact"):
        audit = f", and {contract['audit']:.2%} of cells are audited" * bool(contract["audit"])
        yield ["exact", f"{exact['name']}, for {', '.join(exact['outputs'])}{audit}"]
    if "record" in contract:
        yield ["record", counted(contract["record"], "row")]
    if "learn" in contract:
        yield ["learn", f"after every {counted(contract['learn'], 'new row')}"]


def _print_steps(compiled: dict[str, Any]) -> None:
    order = "in order" if compiled["in_order"] else "by kind"
    title = (
        f"Steps, {order}: {counted(compiled['step_count'], 'step')} and "
        f"{counted(compiled['multiply_adds'], 'multiply-add')} a row"
    )
    rows = (
        [group["step"], *(f"{group[key]:,}" for key in ("count", "values", "multiply_adds"))]
        for group in compiled["steps"]
    )
    print_table(title, ["", "steps", "values", "multiply-adds"], rows)


def _time_in_words(timing: dict[str, Any], on_device: bool) -> str:
    if (seconds := timing["seconds_per_row"]) is None:
        return f"Not measured, because {timing['why_not']}"
    time = duration(seconds) if seconds >= 1e-6 else f"{1e9 * seconds:.1f} ns"
    where = "on one device, with its copies" if on_device else "on one core"
    return f"{time} a row {where}, for {timing['rows']:,} made-up rows, without the exchange"


def _described(field: dict[str, Any]) -> list[str]:
    shape = "x".join(map(str, field["shape"]))
    size = f"shape {shape}" if "x" in shape else f"width {shape}"
    marks = [mark for mark in ("uniform", "scaled", "bounded") if field[mark]]
    marks += ["valid range"] * ("valid" in field)
    marks += [f"length {field['length']}"] if "length" in field else []
    return [size, *filter(None, [field["dtype"]]), *marks]


def _tensor_shape(tensor: dict[str, Any], on_grid: bool) -> str:
    if on_grid and tensor["per_row"]:
        return f"(1, {tensor['width']}, *grid)"
    lengths = [tensor.get("length", "rows")] * tensor["per_row"] + [
        str(length) for length in tensor["shape"]
    ]
    return f"({', '.join(lengths)})"


def _section(title: str, rows: list[list[str]]) -> None:
    """Columns of words, to the left. A row's last cell may run on."""
    print(f"\n{title}")
    widths: dict[int, int] = {}
    for row in rows:
        for index, cell in enumerate(row[:-1]):
            widths[index] = max(widths.get(index, 0), len(cell))
    for row in rows:
        print(" ", *(cell.ljust(widths[i] + 1) for i, cell in enumerate(row[:-1])), row[-1])
