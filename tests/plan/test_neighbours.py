"""What a programme with a halo, or with lengths, may declare."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from longship import (
    Bypass,
    Capabilities,
    Field,
    Jacobian,
    PlanError,
    Programme,
    Record,
    StatefulEngineBackend,
)
from longship.plan.contract import fingerprint

EDGE = Field(1, length="edges")
GRAPH = {"inputs": {"x": 1, "e": EDGE}, "outputs": {"y": 1, "f": EDGE}}


class Stateful(StatefulEngineBackend):
    pass


Stateful.__abstractmethods__ = frozenset()


def programme(**changes):
    plain = {"name": "p", "model": np.sin, "inputs": {"x": 1}, "outputs": {"y": 1}}
    return Programme(**plain | changes)


@pytest.mark.parametrize("kind", [{"halo": 0}, GRAPH], ids=["halo", "length"])
@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"outputs": {"y": 1, "J": Jacobian("y", wrt="x")}}, "a Jacobian, because"),
        ({"outputs": {"y": 1, "k": Field.transport(source="y", flux=None)}}, "a transported field"),
        ({"model": Stateful()}, "a model with state"),
        ({"record": Record(10)}, "record= or learn="),
        ({"capabilities": Capabilities(processes=2)}, "processes"),
        ({"capabilities": Capabilities(preferred_batch=2)}, "preferred_batch"),
    ],
)
def test_what_works_by_rows_is_refused(kind, changes, text):
    with pytest.raises(PlanError, match=f"p: (halo|length)= cannot go with {text}"):
        programme(**kind | changes)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        *(({"halo": bad}, "from 0 to 1024") for bad in (-1, 1025, 1.0, True, (1, 2), "1")),
        ({"exact": programme(halo=0)}, "without their neighbours"),
        (GRAPH | {"halo": 1}, "Leave out one of the two"),
        (GRAPH | {"exact": programme(inputs={"e": 1})}, "exact answers cells, but input 'e'"),
        (GRAPH | {"bypass": [Bypass("e", below=0, fill={"y": 0})]}, "for cells, but 'e' has"),
        (GRAPH | {"bypass": [Bypass("x", below=0, fill={"f": 0})]}, "for cells, but 'f' has"),
        (GRAPH | {"fallback": {"y": "e"}}, "the fallback is for cells"),
        (GRAPH | {"outputs": {"e": 1}}, "'e' has length='edges' as an input, and None"),
        ({"inputs": {"e": EDGE}, "outputs": {"f": EDGE}}, "no field has one value a cell"),
        ({"inputs": {name: Field(1, length=name) for name in "abcde"}}, "at most 4 lengths"),
    ],
)
def test_a_bad_programme_is_refused(changes, text):
    with pytest.raises(PlanError, match=text):
        programme(**changes)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"length": 5}, "length is a name"),
        ({"length": ""}, "not empty"),
        ({"uniform": True}, "cannot have a length"),
        ({"valid": (0, 1)}, "Use bounds="),
    ],
)
def test_a_bad_field_is_refused(changes, text):
    with pytest.raises(PlanError, match=text):
        replace(EDGE, **changes)


def test_the_fingerprint_has_them_only_where_they_are_used():
    lengths = ({"inputs": {"x": Field(1, length=name)}} for name in "ab")
    kinds = [{}, {"halo": 0}, {"halo": 1}, *lengths]
    prints = [fingerprint(programme(**kind)) for kind in kinds]
    assert len(set(prints)) == len(kinds)
    assert prints[0] == "768b8ad33ccb86805a24bb54b487d3ae29cbf033d773ccfbb372c6b513b55fc7"
    assert not any(word in pickle.dumps(programme()) for word in (b"halo", b"length"))


@pytest.mark.parametrize("kind", [{"halo": 0}, {"halo": np.int64(3)}, GRAPH])
def test_they_are_saved(kind, tmp_path):
    programme(**kind).save(tmp_path / "p.h5")
    assert fingerprint(Programme.load(tmp_path / "p.h5")) == fingerprint(programme(**kind))
