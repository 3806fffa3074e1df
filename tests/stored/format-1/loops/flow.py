"""Paused before `finish`, with each kind of saved state, and Longship's objects as outputs."""

from pathlib import Path

from longship import Bypass, Capabilities, Field, Programme, Scale, Table
from longship.workflow import (
    Command,
    ComponentInstance,
    ForEachLoop,
    ForLoop,
    OptimizerAlgASync,
    OptimizerLoop,
    ScriptNode,
    ServiceNode,
    Switch,
    Workflow,
)

TEMPERATURE = Field(1, scale=Scale.affine(2.0), bounds=(0, 100))
turns = 0


class Ledger:
    total = 0.0

    def add(self, amount: float) -> float:
        self.total += amount
        return self.total

    def save_state(self):
        return self.total

    def restore_state(self, state):
        self.total = state


class Scan(OptimizerAlgASync):
    def getTCForIn(self):
        return float

    getTCForOut = getTCForAlgoResult = getTCForIn

    def startToTakeDecision(self):
        samples = [1.0, 2.0, 4.0]
        self.best = samples[(costs := self.evaluate(samples)).index(min(costs))]

    def getAlgoResult(self):
        return self.best


def measure() -> float:
    return float(Path("reading").read_text())


def count() -> int:
    global turns
    turns += 1
    return turns


def distance(x: float, target: float) -> float:
    return abs(x - target)


def train(values: list[float]) -> Programme:
    return Programme(
        "rate",
        Table([[0, 1, 2]], values),
        {"T": TEMPERATURE},
        {"rate": 1, "k": Field.transport(source="rate")},
        bypass=[Bypass("T", below=0.25, fill={"rate": 0.0})],
    )


def promise() -> Capabilities:
    return Capabilities(preferred_batch=8)


def describe(trained: Programme, promised: Capabilities) -> list[float]:
    assert trained.inputs["T"] == TEMPERATURE
    return [*trained.model.values, trained.bypass[0].below, promised.preferred_batch]


workflow = Workflow("loops")
reading = workflow.add(measure)
each = workflow.add(ForEachLoop("each", float), items=workflow.input("targets", list[float]))
distances = each.collect(each.add(distance, x=each.item, target=reading))
trained, promised = workflow.add(train, values=distances), workflow.add(promise)
fit = workflow.add(OptimizerLoop("fit", Scan))
fit.link(fit.add(distance, x=fit.sample, target=reading), fit.result)
steps = workflow.add(ForLoop("steps"), nsteps=3)
choice = workflow.add(Switch("choice"), select=steps.add(count))
chosen = choice.case(3, ScriptNode("y = 30", "third", outputs={"y": int}))
workflow.add(Command(["echo", "{y}"], inputs={"y": int}, outputs={"stdout": str}), y=chosen)
ledger = ComponentInstance(Ledger)
first = workflow.add(ServiceNode(ledger, "add", "first"), amount=reading)
finish = workflow.add(ServiceNode(ledger, "add", "finish"), amount=fit.algoResult)
last = workflow.add(describe, trained=trained, promised=promised)
workflow.link(first, finish)
workflow.link(finish, last)
