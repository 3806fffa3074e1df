"""`longship workflow`. Each of its verbs is a module here."""

import click

from longship.cli.workflow.check import check
from longship.cli.workflow.graph import graph
from longship.cli.workflow.run import resume, run
from longship.cli.workflow.status import status


@click.group(commands=[run, resume, check, graph, status])
def workflow() -> None:
    """Check, draw, run, watch and resume workflows."""
