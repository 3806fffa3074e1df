"""From a recipe to a Petri net."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

from longship.errors import PlanError
from longship.workflow.graph.node import listed
from longship.workflow.graph.origin import Problem, Refusal
from longship.workflow.graph.types import TypeCode
from longship.workflow.recipe.recipe import Interaction, Recipe

SENSORY, INTERACTION, EVENT, DUPLICATE = "sensory event", "interaction", "event", "duplicate"


class Place(NamedTuple):
    """`name` is an ingredient's or an event's, and `owner` an interaction's, if it has one."""

    kind: str  # "limit", "count", "ingredient", "precondition" or "outcome"
    name: str
    owner: str = ""


class Transition(NamedTuple):
    """Takes a token from each input. An interaction gives one to just one of its outputs."""

    kind: str  # "sensory event", "interaction", "event" or "duplicate"
    name: str
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]


@dataclass(frozen=True)
class CompiledRecipe:
    recipe: Recipe
    places: tuple[Place, ...]
    transitions: tuple[Transition, ...]
    initial_marking: dict[Place, int]


class RecipeCompiler:
    @staticmethod
    def compile(recipe: Recipe) -> CompiledRecipe:
        """Raises one PlanError with every error."""
        if not isinstance(recipe, Recipe):
            raise PlanError(f"only a Recipe can be compiled, not {recipe!r}")
        if mistakes := list(mistakes_of(recipe)):
            raise Refusal(mistakes)
        net = _Net(recipe)
        places = [place for each in net.transitions for place in each.inputs + each.outputs]
        return CompiledRecipe(
            recipe, tuple(dict.fromkeys(places)), tuple(net.transitions), net.marking
        )


class _Net:
    def __init__(self, recipe: Recipe) -> None:
        self.transitions: list[Transition] = []
        self.marking: dict[Place, int] = {}
        self._waiting_for: dict[str, list[Place]] = defaultdict(list)  # by event
        self._consumers: dict[str, list[str]] = {name: [] for name in providers_in(recipe)}
        for name, interaction in recipe._interactions.items():
            for ingredient in interaction.takes:
                self._consumers.get(ingredient, []).append(name)
        for name, interaction in recipe._interactions.items():
            self._add_interaction(name, interaction)
        # One transition can take a token, so each consumer gets a copy.
        for ingredient, consumers in self._consumers.items():
            if len(consumers) > 1:
                copies = tuple(Place("ingredient", ingredient, name) for name in consumers)
                original = (Place("ingredient", ingredient),)
                self.transitions.append(Transition(DUPLICATE, ingredient, original, copies))
        for event in recipe._events:
            limit = self._counter(Place("limit", event.name), event.limit)
            self._add_event(SENSORY, event.name, limit, list(event.ingredients))
        for name, interaction in recipe._interactions.items():
            for outcome in _outcomes(name, interaction):
                provided = list(interaction.fires.get(outcome.name, ()))
                self._add_event(EVENT, outcome.name, (outcome,), provided)

    def _add_interaction(self, name: str, interaction: Interaction) -> None:
        inputs = [
            Place("ingredient", ingredient, name if len(self._consumers[ingredient]) > 1 else "")
            for ingredient in interaction.takes
            if ingredient in self._consumers
        ]
        # AND has a place for each event. The events of an OR share one.
        for group in dict.fromkeys(interaction.requires):
            inputs.append(place := Place("precondition", " or ".join(group), name))
            for event in dict.fromkeys(group):
                self._waiting_for[event].append(place)
        inputs += self._counter(Place("count", name, name), interaction.max_count)
        outcomes = _outcomes(name, interaction)
        self.transitions.append(Transition(INTERACTION, name, tuple(inputs), outcomes))

    def _add_event(self, kind: str, name: str, inputs: tuple[Place, ...], gives: list[str]) -> None:
        places = [Place("ingredient", ingredient) for ingredient in gives]
        self.transitions.append(Transition(kind, name, inputs, (*places, *self._waiting_for[name])))

    def _counter(self, place: Place, tokens: int | None) -> tuple[Place, ...]:
        if tokens is None:
            return ()
        self.marking[place] = tokens
        return (place,)


def _outcomes(name: str, interaction: Interaction) -> tuple[Place, ...]:
    events = filter(None, (*interaction.fires, interaction.failure_event))
    return tuple(Place("outcome", event, name) for event in events)


def providers_in(recipe: Recipe) -> dict[str, list[tuple[str, TypeCode]]]:
    found = defaultdict(list)
    for event in recipe._events:
        for ingredient, type in event.ingredients.items():
            found[ingredient].append((event.name, type))
    for name, interaction in recipe._interactions.items():
        for ingredient, inlet in interaction.provides.items():
            if any(ingredient in given for given in interaction.fires.values()):
                found[ingredient].append((name, inlet.type))
    return dict(found)


def mistakes_of(recipe: Recipe) -> Iterator[Problem]:
    yield from recipe._mistakes
    title, providers = recipe.path, providers_in(recipe)
    if not recipe._events:
        yield Problem(f"{title} has no sensory event, so nothing would start", recipe._origin)
    fired = [p.name for item in recipe._interactions.items() for p in _outcomes(*item)]
    known = dict.fromkeys([*(event.name for event in recipe._events), *fired])
    seen = set(fired)
    for event in recipe._events:
        if event.name in seen:
            yield Problem(f"{title}: two events are named {event.name!r}", event.origin)
        seen.add(event.name)
        if not _is_limit(event.limit):
            message = f"the limit of {event.name} is {event.limit!r}. Give 1 or more, or None."
            yield Problem(f"{title}: {message}", event.origin)
    for interaction in recipe._interactions.values():
        for message in _mistakes_in(interaction, providers, known):
            yield Problem(f"{interaction.node.path}: {message}", interaction.node._origin)
    if recipe.until is not None and recipe.until not in known:
        message = f"it runs until {recipe.until!r}, but the events are {listed(known)}"
        yield Problem(f"{title}: {message}", recipe._origin)
    for name, port in recipe.outputs.items():
        for message in _unmet(name, port.type, providers):
            yield Problem(f"{title}: for its output, {message}", recipe._origin)


def _mistakes_in(
    interaction: Interaction,
    providers: dict[str, list[tuple[str, TypeCode]]],
    known: dict[str, None],
) -> Iterator[str]:
    for ingredient, port in interaction.takes.items():
        if ingredient in providers or ingredient not in interaction.optional:
            yield from _unmet(ingredient, port.type, providers)
    for event in (event for group in interaction.requires for event in group):
        if event not in known:
            yield f"it requires {event!r}, but the events are {listed(known)}"
    if interaction.failure_event in interaction.fires:
        yield f"it fires {interaction.failure_event!r} both when it ends and when it fails"
    for event, ingredients in interaction.fires.items():
        for ingredient in (each for each in ingredients if each not in interaction.provides):
            yield f"{event} has {ingredient!r}, but it provides {listed(interaction.provides)}"
    if not _is_limit(interaction.max_count):
        yield f"max_count is {interaction.max_count!r}. Give 1 or more, or None."
    awaits = [
        each for each in interaction.takes if each in providers or each not in interaction.optional
    ]
    if not (awaits or interaction.requires):
        yield "it takes no ingredient and requires no event, so nothing says when it runs"


def _unmet(
    ingredient: str, type: TypeCode, providers: dict[str, list[tuple[str, TypeCode]]]
) -> Iterator[str]:
    if ingredient not in providers:
        yield f"nothing provides the ingredient {ingredient!r}. There are {listed(providers)}."
    for provider, given in providers.get(ingredient, ()):
        if not type._accepts(given):
            yield f"{ingredient!r} must be {type!r}, but {provider} provides {given!r}"


def _is_limit(limit: object) -> bool:
    return limit is None or (
        isinstance(limit, Integral) and not isinstance(limit, bool) and int(limit) > 0
    )
