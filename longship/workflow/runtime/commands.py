"""A command's task: its words, folder and process, and the files that hold its values."""

import errno
import json
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import Any

from longship.errors import LimitReached, PlanError, starting
from longship.launch.children import THREADS
from longship.launch.processes import how_it_ended, wait_status_of
from longship.launch.programs import checked_program
from longship.records.files import refreshed
from longship.records.run_folder import TASK_DIR
from longship.workflow.graph.json_values import as_json
from longship.workflow.graph.node import Node
from longship.workflow.graph.scripts import is_script
from longship.workflow.graph.tasks import (
    CERTAIN,
    MOST_BYTES,
    SIGNALLED,
    UNRECORDED,
    CallFailed,
    Order,
    Site,
    not_the_tasks_fault,
)
from longship.workflow.kernel.messages import label
from longship.workflow.nodes.placeholders import expanded, filled
from longship.workflow.nodes.services import Command, CoupledRun, MpiProgram
from longship.workflow.runtime.logs import file_name, quote
from longship.workflow.runtime.orphans import MARK, mark_of

OUTPUTS = "outputs.json"
_FOLDER, _STDOUT = "folder", "stdout"
_RENEWED = ".renewed"  # holds the `stale_before` for which the folder was made


def task_folder(site: Site, node: Node, order: Order) -> Path:
    folder = site.run_dir / "tasks" / file_name(label(node, order.turns))
    with not_the_tasks_fault():
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def renew_folder(site: Site, node: Command, order: Order) -> None:
    """A program would restart from, append to or report what another task has left there."""
    folder, number = task_folder(site, node, order), str(order.stale_before)
    with not_the_tasks_fault():
        if (mark := refreshed(folder / _RENEWED)).exists() and mark.read_text() == number:
            return
        if any(folder.iterdir()):
            names = (folder.with_name(f"{folder.name}~{n}") for n in count(1))
            folder.rename(next(name for name in names if not name.exists()))
            folder.mkdir()
        mark.write_text(number)


def run_command(
    site: Site,
    node: Command,
    order: Order,
    inputs: dict[str, Any],
    *,
    is_literal: bool = False,
    call: Callable[..., int] = subprocess.call,
) -> dict[str, Any]:
    """If it `is_literal`, no {name} stands for an input."""
    folder, fields = task_folder(site, node, order), {} if is_literal else inputs
    given, taken, printed = folder / "inputs.json", folder / OUTPUTS, folder / _STDOUT
    with not_the_tasks_fault():
        taken.unlink(missing_ok=True)
        if not node.function:
            given.write_text(json.dumps(as_json(inputs, whole=True)) + "\n")
    environment = {
        **os.environ,
        **dict.fromkeys(THREADS, str(node.cores)),
        **{name: filled(text, fields) for name, text in node.env.items()},
        MARK: mark_of(site, order),
        TASK_DIR: str(folder),
        "LONGSHIP_INPUTS": str(given),
        "LONGSHIP_OUTPUTS": str(taken),
    }
    words = [each for word in node.words for each in expanded(word, fields)]
    if not words:
        raise CallFailed(f"it has no program to run, because {node.words[0]} is empty", CERTAIN)
    cwd = filled(node.cwd, fields) if node.cwd else str(folder) if node.files else "."
    if not os.path.isdir(cwd):
        raise CallFailed(f"its cwd is {cwd}, which is no folder", CERTAIN)
    if node.files:
        with not_the_tasks_fault():
            _write_files(node, folder, cwd, inputs)
        words = words if node.function else _with_paths(node, folder, words)
    programmes = node._programmes(cwd) if isinstance(node, CoupledRun) else []
    environment["PWD"] = os.path.realpath(cwd)  # which some solvers trust more than getcwd
    captures = _STDOUT in node.outputs and not node.function
    outputs: dict[str, Any] = {_FOLDER: str(folder)}
    with (
        chdir(cwd),
        _printing_to(printed) if captures else nullcontext(),
        _deferring_sigterm() as signals,
    ):
        if isinstance(node, MpiProgram):
            # Imported late: it loads the coupling code, which a plain command does not need.
            from longship.workflow.runtime.mpi_programs import run_mpi_program

            outputs |= run_mpi_program(
                site, node, order, folder, words, inputs, environment, programmes, signals
            )
        else:
            _run(words, environment, call)
    if captures:
        outputs[_STDOUT] = _read(printed).decode(errors="replace")
    if missing := [name for name in node.outputs if name not in outputs]:
        outputs = written(taken, missing[0]) | outputs
    return outputs


def _write_files(node: Command, folder: Path, cwd: str, inputs: dict[str, Any]) -> None:
    for name in node.files:
        if node.cwd and (other := Path(cwd, name).absolute()).exists():
            raise CallFailed(
                f"it would read {other} in place of the filled template {folder / name}. "
                "Remove that file, or leave out `cwd`.",
                CERTAIN,
            )
        try:
            (node._templates.get(name) or node._template(name)).write(folder / name, inputs)
        except PlanError as refusal:
            raise CallFailed(str(refusal), CERTAIN) from None


def _with_paths(node: Command, folder: Path, words: list[str]) -> list[str]:
    """The program, its script and its `files` are not all in the folder where it runs."""

    def is_filled(word: str) -> bool:
        return os.path.normpath(word) in node.files

    if node.cwd:
        return [str(folder / word) if is_filled(word) else word for word in words]
    words, paths = list(words), [node._found(word) for word in words]
    script = next((index for index, path in enumerate(paths) if is_script(path)), None)
    for index in {0 if os.sep in words[0] else None, script}:
        if index is not None and not is_filled(words[index]):
            words[index] = str(paths[index])
    return words


def _why_not(words: list[str], environment: dict[str, str], error: OSError | ValueError) -> str:
    try:
        checked_program(words, environment)
    except PlanError as refusal:
        return str(refusal)
    remedies = {
        errno.ENOENT: " Its interpreter is missing. Check its first line.",
        errno.ENOEXEC: " A script needs a first line like #!/bin/sh.",
        errno.E2BIG: " Let it read large inputs from the file $LONGSHIP_INPUTS.",
    }
    remedy = remedies.get(getattr(error, "errno", 0), "")
    return f"{words[0]} cannot be run: {getattr(error, 'strerror', error)}.{remedy}"


def _run(words: list[str], environment: dict[str, str], call: Callable[..., int]) -> None:
    try:
        with starting(words[0]):
            code = call(words, env=environment)
    except LimitReached as error:
        raise CallFailed(str(error), UNRECORDED) from None
    except (OSError, ValueError) as error:
        raise CallFailed(_why_not(words, environment, error), CERTAIN) from None
    if code:
        cause = f"{words[0]} {how_it_ended(wait_status_of(code))}"
        raise CallFailed(cause, CERTAIN if 0 < code <= 128 else SIGNALLED)


@contextmanager
def _deferring_sigterm() -> Iterator[list[int]]:
    """A command gets SIGTERM too, and may use its grace."""
    signals: list[int] = []
    kept: list[int] = []  # run_job takes each signal out of `signals`

    def note(number: int, _: object) -> None:
        signals.append(number)
        kept.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGUSR1)}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if signal.SIGTERM in kept:
            signal.raise_signal(signal.SIGTERM)


@contextmanager
def _printing_to(path: Path) -> Iterator[None]:
    with not_the_tasks_fault(), path.open("wb") as file:
        os.dup2(file.fileno(), 1)
    try:
        yield
    except CallFailed as failure:
        cause, kind = failure.args
        raise CallFailed(cause + quote(path if path.stat().st_size else None), kind) from None
    finally:
        os.dup2(2, 1)


def _read(path: Path) -> bytes:
    if path.stat().st_size > MOST_BYTES:
        raise CallFailed(f"{path} is larger than 1 GiB. Pass on a file's path instead.", CERTAIN)
    return path.read_bytes()


def written(path: Path, needed: str) -> dict[str, Any]:
    remedy = f'It must write an object like {{"{needed}": ...}} to the file $LONGSHIP_OUTPUTS.'
    try:
        outputs = json.loads(_read(refreshed(path)))
    except FileNotFoundError:
        raise CallFailed(f"it wrote no outputs. {remedy}", CERTAIN) from None
    except (ValueError, RecursionError) as error:
        raise CallFailed(f"{path} is not JSON: {error}. {remedy}", CERTAIN) from None
    if not isinstance(outputs, dict):
        raise CallFailed(f"{path} holds no JSON object. {remedy}", CERTAIN)
    return outputs
