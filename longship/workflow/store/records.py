"""What the journal's records mean. docs/reference/file-formats.md lists them."""

import json
import pickle
import time
from collections.abc import Sequence
from typing import Any

from longship.errors import PlanError, describe
from longship.workflow.graph.node import Node, Scope
from longship.workflow.graph.tasks import Machine
from longship.workflow.kernel.messages import Done, Event, Failed, Resized, Result
from longship.workflow.store.inbox import message_of

HELPER = "\n"  # ends the name of a helper, whose path a child may have too


def numbered(root: Scope) -> list[Node]:
    """In the order by which the journal and the processes of a run name them."""
    nodes = list(root._walk())
    return nodes + [helper for node in nodes for helper in node._helpers()]


def names_in(about: dict[str, Any]) -> list[str]:
    """By number, what each node is called from one pass to the next."""
    paths, count = about["paths"], len(about["fingerprint"])
    return ["", *paths[1:count], *(path + HELPER for path in paths[count:])]


def attempt_record(machines: Sequence[Machine]) -> list[Any]:
    return ["life", time.time(), [[machine.name, machine.cores] for machine in machines]]


def event_of(head: list[Any], body: bytes) -> Event:
    if head[0] == "done":
        return Done(head[1], results_in(body, head[3]))
    if head[0] == "failed":
        return Failed(head[1], head[3], head[4])
    if head[0] == "letter":
        return message_of(json.loads(body))
    return Resized(sum(cores for _, cores in head[2]))


def results_in(body: bytes, sizes: Sequence[int]) -> Sequence[Result]:
    if len(sizes) == 1:
        return (Result._make(pickle.loads(body)),)
    results, rest = [], memoryview(body)
    for size in sizes:
        results.append(Result._make(pickle.loads(rest[:size])))
        rest = rest[size:]
    return results


def loaded(load: Any, *stored: object) -> Any:
    try:
        return load(*stored)
    except Exception as error:
        raise PlanError(
            f"a value in the journal cannot be loaded. Its class must be importable as it was.\n"
            f"{describe(error)}"
        ) from None
