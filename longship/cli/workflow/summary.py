"""What `longship workflow run` prints at its end."""

import json
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from longship.workflow.outcome import WorkflowRun

_SHOWN_NODES = 30


def summarise(ended: "WorkflowRun", as_json: bool) -> None:
    from longship.workflow.outcome import RESULT, document_of

    if as_json:
        click.echo(json.dumps(document_of(ended), indent=2))
        return
    told = [(path, node) for path, node in ended.nodes.items() if node.outputs and "." not in path]
    for path, node in told[-_SHOWN_NODES:]:
        for name, value in node.outputs.items():
            click.echo(f"{path}.{name} = {repr(value)[:200]}")
    cause = f": {ended.errors[0].splitlines()[0]}" if ended.errors else ""
    click.echo(f"{ended.state}{cause}\nEvery node's state and outputs: {ended.run_dir / RESULT}")
