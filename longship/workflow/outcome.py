"""How a run stands or has ended, for programs and in the run folder."""

import dataclasses
import json
import math
import os
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from longship.errors import LongshipError
from longship.records.files import replacing

FORMAT = 1
STATUS, RESULT = "status.json", "result.json"
PAUSED, CANCELLED = "PAUSED", "CANCELLED"  # beside DONE and FAILED, how a run can end
_MOST_NUMBERS = 1_000_000
_DEEPEST = 100
_MOST_BITS = 14_000  # Python writes no longer number in decimal


@dataclass(frozen=True)
class NodeRun:
    """Of a node in a loop, the outputs are those of the turn that ended last."""

    state: str
    outputs: dict[str, Any]
    _passing: tuple[str, ...] = dataclasses.field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class WorkflowRun:
    """`run["a.b"]` is the outputs of the node with that path."""

    state: str
    nodes: dict[str, NodeRun] = dataclasses.field(repr=False)
    errors: list[str]
    run_dir: Path
    _awaited: tuple[str, ...] = dataclasses.field(default=(), repr=False, compare=False)

    def __getitem__(self, path: str) -> dict[str, Any]:
        return self.nodes[path].outputs


class WorkflowError(LongshipError):
    """The workflow did not end as DONE. `run` has what it did."""

    def __init__(self, run: WorkflowRun) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return "\n".join(self.run.errors[:1]) or f"the workflow is {self.run.state}"


def document_of(run: WorkflowRun) -> dict[str, Any]:
    nodes = {
        path: {"state": node.state, "outputs": as_json(node.outputs)}
        for path, node in run.nodes.items()
    }
    told = {"state": run.state, "nodes": nodes, "errors": run.errors, "run_dir": str(run.run_dir)}
    return {"format": FORMAT, **told}


def write_document(path: Path, document: Mapping[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, **document}) + "\n")


def as_json(value: Any, *, whole: bool = False, within: tuple[int, ...] = ()) -> Any:
    """What JSON cannot hold becomes text, and so does a huge array, unless `whole`."""
    if isinstance(value, int):
        return value if value.bit_length() <= _MOST_BITS else hex(value)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if id(value) in within or len(within) > _DEEPEST:
        return "..."
    inner = partial(as_json, whole=whole, within=(*within, id(value)))
    if isinstance(value, np.ndarray | np.generic):
        if value.size > _MOST_NUMBERS and not whole:
            return f"an array of {value.dtype} with shape {value.shape}"
        plain = value.tolist()
        return str(plain) if isinstance(plain, np.generic) else inner(plain)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(inner, value))
    return str(value) if whole else reprlib.repr(value)
