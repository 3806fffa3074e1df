"""The manual's table of refused combinations, and which of its rows apply to a case."""

import re
from pathlib import Path
from typing import NamedTuple

from combinations.cases import ONNX, RUNTIME

PAGE = Path(__file__).parents[2] / "docs/reference/combinations.md"
CHANNEL = '`channel="mpi"`'


class Refusal(NamedTuple):
    one: str
    other: str
    says: str


def read_table():
    """One entry for each pair that a row names."""
    first = next(part for part in PAGE.read_text().split("\n\n") if part.startswith("|"))
    for line in first.splitlines()[2:]:
        ones, others, says, _ = (cell.strip() for cell in line.strip("|").split("|"))
        for one in re.split(", | or ", ones):
            for other in re.split(", | or ", others):
                yield Refusal(*(each[0].lower() + each[1:] for each in (one, other)), says[1:-1])


TABLE = list(read_table())


def named(features):
    return {name[0].lower() + name[1:] for name, is_used in features.items() if is_used}


def of_model(model):
    features = {model.kind: True, "a Jacobian": model.wrt, f"`{model.runs}`": model.runs}
    is_double = model.kind in (ONNX, RUNTIME) and model.dtype == "float64"
    return named(features | {"an ONNX `Conv` in float64": is_double})  # on a grid, it has one


def of_fields(case):
    return named(
        {
            f"`{case.sees}=`": case.sees,
            "an integer `dtype` beside real inputs": case.integer,
            "a Jacobian with respect to it": "dt" in case.model.wrt,
        }
    )


def among(features):
    return [each for each in TABLE if {each.one, each.other} <= features]


def at_launch(case):
    features = {
        "`valid=`": case.valid,
        "`exact=`": case.exact,
        "`record=`": case.record,
        CHANNEL: case.channel == "mpi",
        f"a solver in {case.language}": True,
    }
    found = among(named(features) | of_model(case.model) | of_fields(case))
    if case.exact:
        found += among(of_model(case.exact) | {"being the exact programme"})
    return found


def at_update(case):
    if not case.new:
        return []
    features = {"a swap": True, "`valid=`": case.valid}
    features["a swap to other input tensors"] = case.new.dtype != case.model.dtype
    found = among(named(features) | of_model(case.new) | of_fields(case))
    return found + among({"a swap", case.model.kind})
