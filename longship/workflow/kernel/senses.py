"""Brings each sensory event to the recipe that it is meant for."""

import json
from typing import TYPE_CHECKING

from longship.errors import PlanError
from longship.workflow.graph.node import Node, listed
from longship.workflow.graph.types import checked_values
from longship.workflow.kernel.messages import Call, Letter, label
from longship.workflow.recipe.compiler import CompiledRecipe, RecipeCompiler
from longship.workflow.recipe.instance import Answer, RecipeInstance
from longship.workflow.recipe.recipe import Recipe, recipes_in

if TYPE_CHECKING:
    from longship.workflow.kernel.kernel import Kernel
    from longship.workflow.kernel.recipes import RecipeRun


class Senses:
    def __init__(self, kernel: "Kernel") -> None:
        self._kernel, self._recipes = kernel, recipes_in(kernel.root)
        self.runs: dict[RecipeRun, None] = {}
        self._compiled: dict[Recipe, CompiledRecipe] = {}
        self._early: dict[Recipe, RecipeInstance] = {}  # has the events that came before its start

    def instance_for(self, recipe: Recipe) -> RecipeInstance:
        if recipe not in self._compiled:
            self._compiled[recipe] = RecipeCompiler.compile(recipe)
        return self._early.pop(recipe, None) or RecipeInstance(self._compiled[recipe])

    def awaited(self) -> list[str]:
        return list(dict.fromkeys(event for run in self.runs for event in run.awaited()))

    def receive(self, letter: Letter) -> Answer:
        event = letter.subject
        recipes = [each for each in self._recipes if each._ingredients_of(event) is not None]
        if not recipes:
            raise no_such_event(event, [e.name for each in self._recipes for e in each._events])
        runs = [run for run in self.runs if run.node in recipes]
        if letter.recipe is not None:
            runs = [run for run in runs if letter.recipe in (run.label, run.node.path)]
            named = [run.node for run in runs] or [r for r in recipes if r.path == letter.recipe]
            if not named:
                known = listed(recipe.path for recipe in recipes)
                raise PlanError(f"{letter.recipe} is no running recipe with {event}. See {known}.")
            recipes = named
        if len(runs) > 1 and (call := self._call_of(letter.task)):
            runs = [run for run in runs if _is_inside(call, run)][-1:] or runs
        unstarted = [] if runs else [each for each in recipes if each not in self._kernel.states]
        if len(names := [run.label for run in runs] + [each.path for each in unstarted]) > 1:
            raise PlanError(f"{listed(names)} all have the event {event}. Name one as its recipe.")
        recipe = runs[0].node if runs else (unstarted or recipes)[0]
        types = recipe._ingredients_of(event) or {}
        values = checked_values(event, types, letter.values, letter.texts)
        if runs:
            answer = runs[0].instance.fire(event, values, _correlation_id(letter))
            runs[0].advance()
            return answer
        if not unstarted:
            return Answer.ENDED
        if any(each.at_start for each in recipe._events if each.name == event):
            raise PlanError(f"{event} fires by itself when {recipe.path} starts, which it has not")
        self._early[recipe] = self.instance_for(recipe)
        return self._early[recipe].fire(event, values, _correlation_id(letter))

    def _call_of(self, task: str | None) -> Call | None:
        calls = (call for each in self._kernel.pending.values() for call in each.calls)
        return next((call for call in calls if label(call.node, call.turns) == task), None)


def no_such_event(event: str, known: list[str]) -> PlanError:
    return PlanError(f"{event!r} is no sensory event. The run has {listed(dict.fromkeys(known))}.")


def _is_inside(call: Call, run: "RecipeRun") -> bool:
    scopes: list[Node] = list(call.node._ancestors())
    return run.node in scopes and call.turns[: len(run.place.turns)] == run.place.turns


def _correlation_id(letter: Letter) -> str | None:
    """A task that runs again, after a kill or a failure, repeats what it has sent."""
    if letter.correlation_id is not None or letter.task is None:
        return letter.correlation_id
    said = letter.task, letter.sequence, letter.subject, letter.values, letter.texts
    return json.dumps(said, sort_keys=True)
