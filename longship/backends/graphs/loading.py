"""Chooses how a model is called, and puts checks of its indices before it."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from longship._native.backend import Length
from longship._native.backends.indices import IndexRange, plural, with_checked_indices
from longship.backends.common.kind import LoadedModel
from longship.backends.graphs.indices import Search
from longship.backends.graphs.relations import guessed_relations, is_confirmed, related
from longship.backends.graphs.trial import Arrays, Trial, Way, distance
from longship.errors import LongshipError, PlanError, ResponseRejected, shortened

WHY_WHOLE = "a field has a length of its own"
UNCHECKED = (
    "If it does, only the model's library checks them, and it may read a negative one from the end."
)
_WANTS_INTEGERS = re.compile(
    r"indices must be|as indices|dtype int|\bLong\b|to dtype\('int|integer"
)
_DECLARE_INTEGERS = 'Declare an input that holds indices as Field(width, dtype="int64", ...).'
_ROUNDINGS = 1e-4  # two forms of one array may be summed in different orders


class FailsOnTrial(PlanError):
    """No way to call the model runs, and the reason might be the made-up values."""


def graph_model(ways: Sequence[Sequence[Way]], loaded: LoadedModel, remedy: str) -> LoadedModel:
    """Completes `loaded`. Of the groups of ways, the first in which any runs is used.

    `remedy` is for a model that fails on every one.
    """
    with warnings.catch_warnings(action="ignore"):
        trial, other = _chosen_or_related(ways, remedy)
        _suspect_floats(trial, other)
        search = Search(trial, other)
        ranges = search.ranges()
        notes = [*_unchecked(trial, search), *_without_entries(trial, other, ranges)]
        offsets = trial.way.relations.offsets
        if not (search.doubts or offsets) and search.pools_cells():
            notes.append(
                "a cell affects others that no index joins it to, as through a mean over all the "
                "cells. The answer then depends on how the mesh is split over ranks. Compute such "
                "a value in the solver, and pass it as Field(1, uniform=True)."
            )
    for each in ranges:
        if not trial.arguments[each.tensor].is_integer:
            raise _not_integers(each.field)
    targets = dict.fromkeys(f"'{each.field}' into the {plural(each.into[0])}" for each in ranges)
    checked = f". The indices of {' and '.join(targets)} are checked" if ranges else ""
    if offsets:
        name = trial.arguments[offsets.tensor].binding.fields[0]
        place, base = (offsets.tensor, range(1), (offsets.into,)), offsets.base
        ranges.append(IndexRange(name, *place, base, base, is_offsets=True))
        checked += f". '{name}' is checked as offsets into the {plural(offsets.into)}"
    return replace(
        loaded,
        backend=with_checked_indices(trial.way.backend, ranges),
        reason=f"{loaded.reason}, with each request whole, given {trial.way}{checked}",
        why_whole=WHY_WHOLE,
        warnings=(*loaded.warnings, *notes),
    )


def _chosen_or_related(groups: Sequence[Sequence[Way]], remedy: str) -> tuple[Trial, int]:
    try:
        return _chosen(groups, remedy)
    except PlanError:
        for relations in guessed_relations(groups[0][0]):
            with suppress(PlanError):
                ways = related(groups, relations)
                if ways and is_confirmed(*(chosen := _chosen(ways, remedy))):
                    return chosen
        raise


def _chosen(groups: Iterable[Sequence[Way]], remedy: str) -> tuple[Trial, int]:
    """Also the whole number that it takes besides 1, which is 2 if it objects to 0."""
    failures: list[tuple[Way, Exception]] = []
    for ways in groups:
        for other in (2,) if ways[0].relations.lowest > 0 else (0, 2):
            working, failed = [], []
            for trial in map(Trial, ways):
                try:
                    for counts in trial.counts, trial.larger:
                        for arrays in trial.meshes(other, counts):
                            trial.answer(arrays, counts)
                    working.append(trial)
                except Exception as error:
                    failed.append((trial, error))
            if working:
                return _among(working, other), other
            failures += [(trial.way, error) for trial, error in failed if not (other and failures)]
            # Only a model that objects to 0, and not to 1, may count from 1.
            ways = [trial.way for trial, _ in failed if _runs(trial, trial.made_up())]
    raise _failure(failures, remedy)


def _runs(trial: Trial, arrays: Arrays) -> bool:
    try:
        trial.answer(arrays)
    except Exception:
        return False
    return True


def _failure(failures: Sequence[tuple[Way, Exception]], remedy: str) -> PlanError:
    causes: dict[str, Way] = {}
    # An answer of the wrong shape has come furthest. A wrong guess at the type hides the cause.
    for way, error in sorted(failures, key=lambda pair: not isinstance(pair[1], ResponseRejected)):
        if all(str(way) != str(seen) for seen in causes.values()):
            causes.setdefault(_cause(error), way)
    text = " ".join(f"Given {way}: {cause}." for cause, way in list(causes.items())[:3])
    text = f"the model fails on a trial mesh. {text}"
    wants = any(_WANTS_INTEGERS.search(_cause(error)) for _, error in failures)
    if wants or not any(item.is_integer for item in failures[0][0].arguments):
        return PlanError(f"{text} {_DECLARE_INTEGERS}{'' if wants else ' ' + remedy}")
    if any(isinstance(error, ResponseRejected) for _, error in failures):
        return PlanError(f"{text} Make the widths and lengths in outputs= match. {remedy}")
    return FailsOnTrial(f"{text} {remedy}")


def _cause(error: Exception) -> str:
    text = str(error).strip()
    if "TorchScript" in text:  # which puts its own traceback before the cause
        text = text.splitlines()[-1]
    elif not isinstance(error, LongshipError):
        text = f"{type(error).__name__}: {text}"
    return shortened(" ".join(text.split()), 300).rstrip(".")


def _among(working: Sequence[Trial], other: int) -> Trial:
    """A model that wants (2, edges) runs on (edges, 2) too, and takes two rows for the columns."""
    ignored = [_ignored_end(trial, other) for trial in working]
    sound = [trial for trial, name in zip(working, ignored, strict=True) if not name]
    if not sound:
        raise PlanError(
            f"given {working[0].way}, the model reads the first entry of '{ignored[0]}' and not "
            "the last. Let it take any number of them. If it wants them on the last axis, declare "
            'the field with a width and not a shape, as in Field(2, dtype="int64", length="edges").'
        )
    first, *rivals = sound
    for arrays in first.meshes(other):
        answer = first.answer(arrays)
        tolerance = max(_ROUNDINGS, first.rounding, 4 * distance(answer, first.answer(arrays)))
        for rival in rivals:
            if distance(answer, rival.answer(arrays)) > tolerance:
                raise PlanError(
                    f"the model gives one answer for {first.way}, and another for {rival.way}. "
                    "Declare a shape, such as Field((2,), ...) or Field((1,), ...), for an array "
                    "with its entries on the first of two axes. For any other form, let the model "
                    "assert the shape that it wants."
                )
    return first


def _ignored_end(trial: Trial, other: int) -> str:
    """An input of whole numbers whose first entry affects the answer, while its last does not."""
    for at in trial.whole:
        if (item := trial.arguments[at]).length:
            first, last = (_matters(trial, at, entry, other) for entry in (0, -1))
            if first and not last:
                return item.binding.tensor
    return ""


def _matters(trial: Trial, at: int, entry: int, other: int) -> bool:
    length = trial.arguments[at].length
    for mesh in trial.made_up(), trial.meshes(other)[1]:
        for array, item in zip(mesh, trial.arguments, strict=True):
            if item.length == length:
                array[-1] = array[0]  # so that a mask or a weight treats both ends alike
        for columns in slice(1), slice(-1, None), slice(None):
            changed = [array.copy() for array in mesh]
            changed[at][entry, columns] = 1 + other - mesh[at][entry, columns]
            with suppress(Exception):
                if trial.change(mesh, changed) > trial.rounding:
                    return True
    return False


def _suspect_floats(trial: Trial, other: int) -> None:
    """A model that casts an input to integers would otherwise hide that it holds indices."""
    mesh = trial.meshes(other)[0]
    for at, item in enumerate(trial.arguments):
        if "float" in item.dtype and not item.binding.uniform:
            scaled, shifted = list(mesh), list(mesh)
            scaled[at], shifted[at] = mesh[at] * 0.6, mesh[at].copy()
            shifted[at][::2, 0] += 1
            with suppress(Exception):
                if not trial.change(mesh, scaled) and trial.change(mesh, shifted):
                    trial.whole.append(at)
    if name := _ignored_end(trial, other):
        raise _not_integers(name)


def _not_integers(name: str) -> PlanError:
    return PlanError(
        f"the model uses '{name}' as indices, but is given it as floating-point numbers. "
        f"{_DECLARE_INTEGERS} An exported model needs an int64 example for it."
    )


def _unchecked(trial: Trial, search: Search) -> Iterator[str]:
    for tensor, doubt in search.doubts.items():
        if (item := trial.arguments[tensor]).is_integer:
            name = item.binding.tensor
            yield f"trials cannot tell whether '{name}' holds indices, because {doubt}. {UNCHECKED}"


def _without_entries(trial: Trial, other: int, ranges: Sequence[IndexRange]) -> Iterator[str]:
    """A rank may have no edges. Indices would then have nothing to point at, so those stay."""
    targets: set[Length] = {None, *(length for each in ranges for length in each.into)}
    for length in (length for length in trial.lengths if length not in targets):
        counts = {**trial.counts, length: 0}
        try:
            trial.answer(trial.meshes(other, counts)[0], counts)
        except Exception as error:
            yield (
                f"the model fails if there are no {plural(length)}: {_cause(error)}. Let it take "
                "an empty array, unless every rank always has some."
            )
