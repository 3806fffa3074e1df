"""Following a run."""

import click

from longship.workflow.settings import Watcher


class Lines(Watcher):
    def tell(self, line: str) -> None:
        click.echo(f"longship: {line}", err=True)
