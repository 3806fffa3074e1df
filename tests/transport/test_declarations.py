import json
import pickle

import numpy as np
import pytest
from support.meshes import box

from longship import Field, PlanError, Programme


def test_a_transport_survives_json_and_pickle():
    terms = {"z": 2, "a": "z * U[1]"}
    transport = Field.transport(source="a", terms=terms, fixed={"in": 1}, flux=None)
    plain = json.loads(json.dumps(transport.to_plain(), sort_keys=True))
    assert repr(Field.transport.from_plain(plain)) == repr(transport)
    assert pickle.loads(pickle.dumps(transport)) == transport
    with pytest.raises(PlanError, match="damaged"):
        Field.transport.from_plain({"colour": 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "k +"}, "invalid syntax"),
        ({"source": "k ^ 2"}, "not understood"),
        ({"source": "np.sqrt(k)"}, "not understood"),
        ({"source": "U[-1]"}, "whole numbers from 0"),
        ({"source": "U"}, "'U' has width 3"),
        ({"source": "U[3]"}, "'U' has width 3"),
        ({"source": "k+(" * 40 + "k" + ")" * 40}, "too deeply nested"),
        ({"source": "-" * 9000 + "k"}, "too deeply nested"),
        ({"terms": {f"t{i + 1}": f"t{i} * t{i}" for i in range(99)}}, "too long"),
        ({"terms": {"a": "b", "b": 1}}, "Define that one before"),
        ({"terms": {"Ck": 1}}, "Rename the term"),
        ({"sink": np.ones(3)}, "name it here"),
        ({"derived": {"Ck": "k"}}, "which is an output"),
        ({"dt": 0.1}, "key of the exchange's fields"),
        ({"advection": "quick"}, "must be one of"),
        ({"tolerance": 0}, "between 0 and 1"),
        ({"max_iterations": 0}, "above 0"),
    ],
)
def test_a_bad_transport_is_refused(options, message):
    with pytest.raises(PlanError, match=message):
        Programme("p", abs, {"U": 3}, {"Ck": 1, "k": Field.transport(**options)})


GRID = box(2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"owner": GRID.owner + 8}, "there are 8 cells"),
        ({"owner": GRID.owner * 1.0}, "whole numbers"),
        ({"neighbour": GRID.neighbour - 9}, "no neighbour for a boundary face"),
        ({"neighbour": GRID.owner[:12]}, "does not point into its neighbour"),
        ({"areas": -GRID.areas}, "does not point out of its owner"),
        ({"areas": GRID.areas[:, 0]}, r"shape \(36, 3\)"),
        ({"volumes": 0 * GRID.volumes}, "above 0"),
        ({"centres": GRID.centres * np.nan}, "must be finite"),
        ({"patches": {"a": [0]}}, r"range\(12, 36\)"),
        ({"patches": {"a": slice(30, 40)}}, "has face 36"),
        ({"shared": {1: [12]}}, "listed twice"),
    ],
)
def test_a_bad_mesh_is_refused(changes, message):
    with pytest.raises(PlanError, match=message):
        GRID.mesh(**changes)
