"""What the verbs that start a job share: options, the logbook, and how they end."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NoReturn

import click

from longship.cluster import slurm
from longship.cluster.children import CANCELLING
from longship.cluster.job import hearing, temporary_logbook
from longship.cluster.launcher import LAUNCHERS
from longship.records.logbook import Logbook, Outcome

launcher_option = click.option(
    "--launcher",
    type=click.Choice(LAUNCHERS),
    help="By default srun inside a Slurm allocation, and mpiexec elsewhere.",
)
requeue_option = click.option(
    "--requeue", is_flag=True, help="After a requested stop, requeue this Slurm job."
)
# For submit, which follows the job through it.
logbook_option = click.option("--logbook", "kept", type=click.Path(path_type=Path), hidden=True)


@contextmanager
def attending(kept: Path | None) -> Iterator[tuple[Logbook, list[int]]]:
    """A fresh logbook, and the signals that are to be passed on to the job."""
    with (
        hearing(signal.SIGUSR1, *CANCELLING) as heard,
        nullcontext(Logbook(kept.absolute())) if kept else temporary_logbook() as logbook,
    ):
        logbook.begin()
        yield logbook, heard


def conclude(outcome: Outcome, logbook: Logbook, requeue: bool) -> NoReturn:
    tell(outcome)
    if requeue and outcome.status == "stopped" and not outcome.is_idle:
        logbook.discard()  # this is no longer the job's outcome
        with hearing(signal.SIGTERM):  # which is Slurm's answer
            slurm.ask("scontrol", "requeue", slurm.this_job(os.environ))
    sys.exit(outcome.exit_status)


def tell(outcome: Outcome) -> None:
    """One last line. The ranks have printed the details."""
    if outcome.status == "stopped":
        click.echo("longship: stopped on request, before the end", err=True)
    elif outcome.cause:
        click.echo(f"longship: {outcome.status}: {outcome.cause.splitlines()[0]}", err=True)
