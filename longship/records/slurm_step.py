"""Which Slurm step a run is in, for when Slurm kills all of its processes before any can write."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from longship.records.files import read_shared, write_shared

FORMAT = 1
STEP = ".slurm-step"


class SlurmStep(NamedTuple):
    cluster: str
    name: str  # JOB.STEP
    run_dir: str  # a copy of the folder says nothing of how the run went on
    run_name: str
    srun: str = ""  # its title, if it is on one of the run's nodes
    output: str = ""  # its standard error, if that is a file
    offset: int = 0  # the size of that file when the run began


def write_step(step: SlurmStep) -> None:
    """One that has found its srun replaces one that has not."""
    path = Path(step.run_dir, STEP)
    with suppress(OSError):
        if step.srun or not read_shared(path):
            write_shared(path, {"format": FORMAT, **step._asdict()})


def read_step(run_dir: Path) -> SlurmStep | None:
    found = read_shared(run_dir / STEP)
    with suppress(AttributeError, KeyError, TypeError, OSError):
        if found.pop("format") == FORMAT:
            step = SlurmStep(**found)
            if list(map(type, step)) == [str] * 6 + [int] and run_dir.samefile(step.run_dir):
                return step
    return None


def remove_step(run_dir: Path) -> None:
    with suppress(OSError):
        (run_dir / STEP).unlink()
