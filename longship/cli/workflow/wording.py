"""A run's status in words: the same on a terminal, in a log, in `status` and in the report."""

import shlex
from collections.abc import Mapping
from typing import Any

from longship.cli.tables import counted

Status = Mapping[str, Any]
RESUMABLE = "KILLED", "PAUSED", "CANCELLED"
_URGENCY = {"ERROR": 0, "RUNNING": 1, "KILLED": 1, "CANCELLED": 2, "FAILED": 3, "WAITING": 4}


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def tally(status: Status) -> str:
    tasks = status["tasks"]
    words = {"running": "running", "waiting": "queued", "held": "held", "failed": "failed"}
    counts = [f"{tasks[key]:,} {word}" for key, word in words.items() if tasks.get(key)]
    told = ", ".join([f"{counted(tasks['done'], 'task')} done", *counts])
    if "cores" not in tasks:
        return told
    return f"{told}; {tasks.get('busy_cores', 0):,} of {counted(tasks['cores'], 'core')} busy"


def turns(node: Status) -> str:
    return f"{node['done']:,}" + (f"/{node['planned']:,}" if "planned" in node else "")


def chief_nodes(status: Status, limit: int) -> dict[str, Status]:
    """In the workflow's order. If there are too many, those that most need looking at."""
    nodes = status["nodes"]
    chosen = set(sorted(nodes, key=lambda path: _URGENCY.get(nodes[path]["state"], 5))[:limit])
    return {path: node for path, node in nodes.items() if path in chosen}


def logs(node: Status) -> str:
    return f"{node['log']} and {node['logs'] - 1:,} more" if node["logs"] > 1 else node["log"] or ""


def resume_command(run_dir: object) -> str:
    folder = f"./{run_dir}" if str(run_dir).startswith("-") else str(run_dir)
    return shlex.join(["longship", "workflow", "resume", folder])
