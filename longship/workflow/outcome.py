"""How a run stands or has ended, for programs and in the run folder."""

import dataclasses
import json
import math
import os
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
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


def as_json(value: Any, *, whole: bool = False, depth: int = 0) -> Any:
    """What JSON cannot hold becomes text, and so does a huge array, unless `whole`."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, np.ndarray) and value.size > _MOST_NUMBERS and not whole:
        return f"an array of {value.dtype} with shape {value.shape}"
    if isinstance(value, np.ndarray | np.generic) and value.dtype.itemsize <= 8:
        value = value.tolist()
        return as_json(value, whole=whole, depth=depth + 1)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if depth < _DEEPEST:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return {str(k): as_json(v, whole=whole, depth=depth + 1) for k, v in value.items()}
        if isinstance(value, list | tuple | range | np.ndarray):
            return [as_json(item, whole=whole, depth=depth + 1) for item in value]
    return reprlib.repr(value)
