"""A workflow with everything that a resume must bring back. Each task signs a ledger."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from longship.workflow import (
    ComponentInstance,
    ForEachLoop,
    ForLoop,
    FunctionNode,
    InStream,
    OutStream,
    Retry,
    ServiceNode,
    Workflow,
)

WORDS = {"a", "set", "whose", "order", "follows", "the", "hash", "seed"}
SEEN = 0


@dataclass
class Point:
    x: int


def sign(label):
    time.sleep(float(os.environ.get("TASK_SECONDS", 0)))
    with open("ledger", "a") as ledger:
        ledger.write(f"{label}\n")


def points(count: int) -> list[Point]:
    sign("points")
    return [Point(x) for x in range(count)]


def square(point: Point) -> Point:
    if point.x == 1 and not Path("stumbled").exists():
        Path("stumbled").touch()
        raise OSError("not this time")
    sign(f"each.square[{point.x}]")
    return Point(point.x**2)


def tally(turn: int, squares: list[Point]) -> int:
    global SEEN
    SEEN += squares[turn].x + len(WORDS)
    sign(f"loop.tally[{turn}]")
    return SEEN


class Account:
    def __init__(self):
        self.entries = []

    def book(self, turn: int, amount: int) -> list[int]:
        self.entries.append(amount)
        sign(f"loop.book[{turn}]")
        return self.entries

    def save_state(self):
        return self.entries

    def restore_state(self, state):
        self.entries = state


def pour(entries: list[int], out: OutStream[int]) -> None:
    for number, entry in enumerate(entries):
        out.write(entry, iteration=number)
    sign("pour")


def drink(given: InStream[int]) -> int:
    total = sum(given.read(iteration=number) for number in range(3))
    sign("drink")
    return total


workflow = Workflow("ledger")
made = workflow.add(points, count=workflow.input("count", int, default=3))
each = workflow.add(ForEachLoop("each", Point), items=made)
squared = each.add(FunctionNode(square, on_failure=Retry(3, delay=0)), point=each.item)
squares = each.collect(squared)
loop = workflow.add(ForLoop("loop"), nsteps=3)
amount = loop.add(tally, turn=loop.index, squares=squares)
book = loop.add(ServiceNode(ComponentInstance(Account), "book"), turn=loop.index, amount=amount)
workflow.add(drink, given=workflow.add(pour, entries=book)["out"])

if __name__ == "__main__":
    run = workflow.run(
        {"count": 4} if "begin" in sys.argv else {}, run_dir="run", workers=2, resume=True
    )
    print(run["drink"]["result"], run["each"]["result"])
