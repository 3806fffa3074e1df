"""The folder that holds one run's records."""

import os
import shutil
import zlib
from pathlib import Path
from urllib.parse import quote

from longship.errors import PlanError
from longship.records.files import remedy
from longship.records.job_status import log_run_folder
from longship.records.report import FIRST_CAUSE, UNFINISHED, write_report
from longship.records.slurm_step import STEP

TELEMETRY = "telemetry.h5"
PROGRAMMES, _LONGEST_STEM = "programmes", 160
TASK_DIR = "LONGSHIP_TASK_DIR"  # a variable, for a run that is a workflow's task


def open_run_folder(given: str | os.PathLike[str] | None, ranks: int) -> Path:
    """Makes it, by default as the next of runs/0001, ..., with a report that says failed."""
    try:
        run_dir = make_run_folder(given)
        for stale in FIRST_CAUSE, STEP, TELEMETRY:
            (run_dir / stale).unlink(missing_ok=True)
        shutil.rmtree(updates_folder(run_dir), ignore_errors=True)
        write_report(
            run_dir, {"status": "failed", "cause": UNFINISHED, "ranks": ranks, "hosts": []}
        )
    except (OSError, TypeError, ValueError) as error:
        raise unwritable(given or "runs", error) from None
    log_run_folder(run_dir)
    return run_dir


def make_run_folder(given: str | os.PathLike[str] | None) -> Path:
    if (run_dir := default_run_folder(given)) is None:
        return _next_numbered(Path("runs").absolute())
    run_dir.mkdir(parents=True, exist_ok=True)
    return run_dir


def default_run_folder(given: str | os.PathLike[str] | None) -> Path | None:
    """None if it is to be the next of runs/0001, ..."""
    if given is not None:
        return Path(os.path.expanduser(given)).absolute()
    return Path(os.environ[TASK_DIR], "run").absolute() if TASK_DIR in os.environ else None


def updates_folder(run_dir: Path) -> Path:
    return run_dir / ".updates"


def programme_folder(run_dir: Path, name: str) -> Path:
    """For its samples, its versions and its history."""
    stem = quote(name, safe="").replace(".", "%2E")
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[:_LONGEST_STEM]}-{zlib.crc32(name.encode()):08x}"
    return run_dir / PROGRAMMES / stem


def unwritable(run_dir: object, error: Exception) -> PlanError:
    reason = getattr(error, "strerror", None) or error
    return PlanError(f"the run folder {run_dir} cannot be written: {reason}. {remedy(error)}")


def _next_numbered(parent: Path) -> Path:
    parent.mkdir(exist_ok=True)
    number = max((int(name) for name in os.listdir(parent) if name.isdecimal()), default=0)
    while True:
        number += 1
        try:
            (run_dir := parent / f"{number:04d}").mkdir()
            return run_dir
        except FileExistsError:  # another job started here at the same moment
            continue
