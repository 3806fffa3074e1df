"""Programmes with a halo, or with lengths. The values follow from generate.py."""

import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest

from longship import Longship, Programme

pytestmark = pytest.mark.timeout(120)
SAMPLES = Path(__file__).parent / "format-3/neighbours"
FILES = SAMPLES / "stencil.h5", SAMPLES / "graph.h5"


def test_programme_files_and_pickles(tmp_path):
    programmes, pickled = [], pickle.loads((SAMPLES / "both.pickle").read_bytes())
    for path, twin in zip(FILES, pickled, strict=True):
        with h5py.File(path, locking=False) as file:
            assert file.attrs["format"] == 3
        programmes.append(each := Programme.load(path))
        assert (each.halo, each.inputs, each.outputs) == (twin.halo, twin.inputs, twin.outputs)
    x, y, jump = np.arange(5.0) ** 3, np.zeros(5), np.zeros(2)
    with Longship.launch(programmes, run_dir=tmp_path) as ship:
        ship.exchange("stencil", {"x": x, "y": y})
        ship.exchange("graph", {"x": x, "edges": np.array([[1, 3], [4, 0]]), "jump": jump})
    assert (y.tolist(), jump.tolist()) == ([0, 6, 12, 18, 0], [26, -64])


def test_check_describes_them(workstation):
    stencil = workstation.run("longship", "check", FILES[0]).stdout
    assert "1 ghost cell on every side" in stencil
    assert "(1, 1, *grid)" in stencil
    graph = json.loads(workstation.run("longship", "check", FILES[1], "--json").stdout)
    assert [field.get("length") for field in graph["contract"]["inputs"]] == [None, "edges"]
    assert graph["backend"]["outputs"][0]["length"] == "edges"
