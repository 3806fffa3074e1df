"""Guesses at whole numbers that must agree with the mesh's sizes, for a model that needs them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product

from longship.backends.graphs.trial import Offsets, Relations, Trial, Way, distance

_MOST_GUESSES = 64  # at what the uniform numbers count
_FEW_ENTRIES = 5  # then no offset is out of range, even if it is really an index


def guessed_relations(way: Way) -> Iterator[Relations]:
    """The simplest first. Offsets grow, so the right ones come before any that are too large."""
    trial = Trial(way)
    single = [at for at in trial.whole if way.arguments[at].binding.width == 1]
    numbers = [at for at in single if way.arguments[at].binding.uniform]
    choices = [[*(((at, length),) for length in trial.lengths), ()] for at in numbers]
    counts = [sum(each, ()) for each in islice(product(*choices), _MOST_GUESSES)]
    counts.sort(key=len)
    yield from (Relations(each) for each in counts if each)
    used = [tensor.length for tensor in way.backend.inputs + way.backend.outputs]
    for at in single:
        if (own := way.arguments[at].length) and used.count(own) == 1:
            others = [length for length in trial.lengths if length not in (None, own)]
            for into, base, each in product(others, (0, 1), counts):
                yield Relations(each, Offsets(at, into, base))


def is_confirmed(trial: Trial, other: int) -> bool:
    """A slice takes any offsets. The right ones reach the last entry, and decide where it goes."""
    if not (offsets := trial.way.relations.offsets):
        return True
    whole = trial.meshes(other)[0]

    def reached(entry: int, moved: int = 0, by: int = 0) -> list[bool]:
        """Which answers depend on the entry, once an offset has been moved."""
        mesh = [array.copy() for array in whole]
        mesh[offsets.tensor][moved] += by
        changed = [array.copy() for array in mesh]
        for at, item in enumerate(trial.arguments):
            if item.length == offsets.into:
                old = mesh[at][entry]
                changed[at][entry] = 1 + other - old if at in trial.whole else old / 2
        answers = zip(*map(trial.answer, (mesh, changed)), trial.way.backend.outputs, strict=True)
        return [
            distance([a], [b]) > trial.rounding
            for first, second, tensor in answers
            if tensor.length != offsets.into
            for a, b in zip(first, second, strict=True)
        ]

    with suppress(Exception):
        if not any(reached(-1, moved=-1, by=-1)):
            return any(reached(-1))
        start = int(whole[offsets.tensor][-2, 0]) - offsets.base  # a model may ignore the end
        return reached(start) != reached(start, moved=-2, by=1)
    return True  # it insists on the number of entries


def related(groups: Sequence[Sequence[Way]], relations: Relations) -> list[list[Way]]:
    """The ways that may work with them, in their groups."""
    guessed = [[way._replace(relations=relations) for way in ways] for ways in groups]
    return [kept for ways in guessed if (kept := list(filter(_runs_on_few, ways)))]


def _runs_on_few(way: Way) -> bool:
    trial, offsets = Trial(way), way.relations.offsets
    counts = {**trial.counts, offsets.into: _FEW_ENTRIES} if offsets else trial.counts
    with suppress(Exception):
        trial.answer(trial.made_up(counts=counts), counts)
        return True
    return False
