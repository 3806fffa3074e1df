"""An ensemble of a Fortran model, of which two members fail.

docs/guides/workflows/ensembles.md mends them.

cp jobs/17_members.csv members.csv
longship workflow run jobs/17_ensemble.py --run-dir runs/decay
"""

import csv
import math
from pathlib import Path
from typing import NamedTuple

from longship.workflow import Command, ForEachLoop, FunctionNode, Workflow

SOURCE = Path(__file__).absolute().with_name("17_decay.f90")


class Member(NamedTuple):
    rate: float
    steps: int


def read_members() -> list[dict[str, str]]:
    with open("members.csv") as file:
        return list(csv.DictReader(file))


def member(row: dict[str, str]) -> Member:
    return Member(float(row["rate"]), int(row["steps"]))


def deviation(y: float, rate: float) -> float:
    return y - math.exp(-rate)


def worst(deviations: list[float | None]) -> float:
    return max(abs(each) for each in deviations if each is not None)


compiler = Command(
    ["sh", "-c", 'gfortran "$0" -o "$LONGSHIP_TASK_DIR/decay"', SOURCE],
    outputs={"folder": str},
    reads=[SOURCE],
)
model = Command(
    ["{built}/decay"],
    files={"run.nml": "17_run.nml.in"},
    inputs={"built": str, "rate": float, "steps": int},
    outputs={"y": float},
)

workflow = Workflow("decay")
built = workflow.add(compiler, "build")
rows = workflow.add(FunctionNode(read_members, reads=["members.csv"]))
members = workflow.add(ForEachLoop("members", allow_failures=2), items=rows)
given = members.add(member, row=members.item)
y = members.add(model, "model", built=built, rate=given["rate"], steps=given["steps"])
off = members.add(deviation, y=y, rate=given["rate"])
workflow.add(worst, deviations=members.collect(off, "deviation"))
