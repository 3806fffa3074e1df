"""`longship run`"""

import os
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from longship.cluster import slurm
from longship.cluster.children import CANCELLING
from longship.cluster.job import hearing, run_job, temporary_logbook
from longship.cluster.launcher import LAUNCHERS, plan_launch
from longship.cluster.runner import runner_command
from longship.records.logbook import Logbook, Outcome

# Everything after the driver is the driver's.
DRIVER_LAST = {"allow_interspersed_args": False}
driver_argument = click.argument("driver", type=click.Path(exists=True, dir_okay=False))
launcher_option = click.option(
    "--launcher",
    type=click.Choice(LAUNCHERS),
    help="By default srun inside a Slurm allocation, and mpiexec elsewhere.",
)


@click.command(context_settings=DRIVER_LAST)
@click.option(
    "-n",
    "--ranks",
    type=click.IntRange(1, 2**31 - 1),
    help="Inside an allocation, the default is one for each of its tasks.",
)
@launcher_option
@click.option("--requeue", is_flag=True, help="After a requested stop, requeue this Slurm job.")
@click.option("--logbook", "kept", type=click.Path(path_type=Path), hidden=True)  # for submit
@driver_argument
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    ranks: int | None,
    launcher: str | None,
    requeue: bool,
    kept: Path | None,
    driver: str,
    arguments: tuple[str, ...],
) -> None:
    """Start a Python driver with the launcher that fits.

    SIGUSR1, SIGTERM and SIGINT are passed on to the ranks. The exit status is 0 on success, 1 on
    failure or cancellation, and 75 if the run ended well after a stop request.
    """
    if not slurm.in_allocation(os.environ):
        if ranks is None:
            raise click.UsageError("outside a Slurm allocation, give the number of ranks: -n RANKS")
        if requeue or launcher == "srun":
            option = "--requeue" if requeue else "--launcher srun"
            raise click.UsageError(
                f"{option} works only inside a Slurm job. See `longship submit`."
            )
    with (
        hearing(signal.SIGUSR1, *CANCELLING) as heard,
        nullcontext(Logbook(kept.absolute())) if kept else temporary_logbook() as logbook,
    ):
        logbook.begin()
        rank = runner_command(str(logbook.folder), driver, list(arguments))
        outcome = run_job(plan_launch(rank, ranks, launcher), logbook, heard)
    tell(outcome)
    if requeue and outcome.status == "stopped":
        if kept:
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
