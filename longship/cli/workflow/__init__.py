"""`longship workflow`. Each of its verbs is a module here."""

import click

from longship.cli.workflow.check import check
from longship.cli.workflow.run import resume, run


@click.group(commands=[run, resume, check])
def workflow() -> None:
    """Check, run, watch and resume workflows."""
