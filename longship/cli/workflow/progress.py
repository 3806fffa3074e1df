"""Following a run."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from longship.workflow.settings import Watcher


class Lines(Watcher):
    def tell(self, line: str) -> None:
        click.echo(f"longship: {line}", err=True)


@contextmanager
def watching() -> Iterator[Watcher]:
    yield Lines()
