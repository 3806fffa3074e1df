"""Paused in its second life, with events accepted, an interaction blocked, and an event queued."""

from pathlib import Path

from longship.workflow import AnyOf, Block, Recipe, Retry, fire


def measure(gain: float) -> float:
    reading = float(Path("reading").read_text())
    fire("too_hot", {"temperature": gain * reading})
    return reading


def refine(temperature: float, margin: float = 50.0) -> float:
    return temperature + margin


def consult(reading: float) -> float:
    raise LookupError("no advice")


def conclude(ceiling: float, advice: float, bonus: int) -> float:
    return ceiling * advice + bonus


recipe = Recipe("watch", until="conclude", patience=0)
recipe.sensory_event("start", {"gain": float}, at_start=True)
recipe.sensory_event("too_hot", {"temperature": float}, awaited=False)
recipe.sensory_event("checked")
recipe.sensory_event("approved", {"bonus": int})
recipe.interaction(measure, provides="reading")
recipe.interaction(refine, provides="ceiling", requires="checked", max_count=1)
recipe.interaction(consult, provides="advice", on_failure=Retry(1, delay=0.01, then=Block()))
recipe.interaction(conclude, requires=AnyOf("refine", "consult"))
