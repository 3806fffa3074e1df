"""A rank's side of fields with their own length, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.layouts import any_active, pick, scattered

from longship import (
    Bypass,
    CellStatus,
    Field,
    FieldError,
    Longship,
    Programme,
    ResponseRejected,
    Scale,
)

pytestmark = pytest.mark.timeout(120)


def passing(x, edges, w, table):
    flux = w.reshape(-1, 1) * (x[edges[:, 0]] - 2 * x[edges[:, 1]])
    y = np.full((len(x), 1), table.sum())
    np.add.at(y, edges[:, 1], flux[:, :1])
    return {"flux": flux, "y": y}


def model(x, edges, w, table, s):
    return passing(x, edges, w, table)


@pytest.fixture(scope="module")
def ship(tmp_path_factory, channel):
    inputs = {
        "edges": Field(2, dtype="int64", length="edges"),
        "x": 2,
        "table": Field(1, length="species"),
        "w": Field(1, scale=Scale.standard(1, 2), bounds=(-9, 9), length="edges"),
        "s": Field(1, valid=(None, 7)),
    }
    flux = Field(2, scale=Scale.standard(3, 4), bounds=(-900, 900), length="edges")
    more = {
        "bypass": [Bypass("s", below=-7, fill={"y": -5})],
        "exact": Programme("exact", lambda s: 10 * s, {"s": 1}, {"y": 1}),
    }
    programme = Programme("graph", model, inputs, {"y": 1, "flux": flux}, **more)
    folder = tmp_path_factory.mktemp("lengths")
    with Longship.launch(programme, run_dir=folder, channel=channel) as ship:
        yield ship


def test_any_graph_agrees_with_numpy(ship):
    rng = np.random.default_rng(18)
    for _ in range(150):
        cells, count = pick(rng, [1, 2, 7, 385, 1000]), pick(rng, [0, 1, 2, 30, 1500])
        edges, w = rng.integers(cells, size=(count, 2)), rng.integers(-9, 10, count)
        x, s = rng.integers(-9, 10, (cells, 2)), rng.integers(-9, 10, cells)
        table = rng.integers(9, size=pick(rng, [0, 3, 500]))
        inputs = {
            name: scattered(rng, values, pick(rng, ["f8", "f4", "i4", "i8", ">i2"]))[0]
            for name, values in {"edges": edges, "x": x, "table": table, "w": w, "s": s}.items()
        }
        y, _ = scattered(rng, np.full(cells, 77), pick(rng, ["f8", "f4"]))
        flux, _ = scattered(rng, np.full((count, 2), 77), pick(rng, ["f8", "f4"]))
        fields, status = inputs | {"y": y, "flux": flux}, np.full(cells, 9, np.int8)
        active, mask = any_active(rng, (cells,))
        if rng.integers(2):
            ship.exchange("graph", fields, active=active, status=status)
        else:
            pending = ship.submit("graph", fields, active=active, status=status)
            for array in inputs.values():
                array[...] = 0
            pending.wait()

        expected = passing(1.0 * x, edges, (w - 1) / 2, 1.0 * table)
        cases = [s < -7, ~mask, s > 7]
        sources = [CellStatus.BYPASS, CellStatus.SKIPPED, CellStatus.EXACT]
        assert_array_equal(status, np.select(cases, sources, CellStatus.MODEL))
        assert_allclose(y, np.select(cases, [-5, 77, 10 * s], expected["y"][:, 0]))
        assert_allclose(flux, 4 * expected["flux"] + 3)


def small(**changes):
    shapes = {"x": (4, 2), "s": 4, "y": 4, "w": 3, "flux": (3, 2), "table": 5}
    fields = {name: np.zeros(shape) for name, shape in shapes.items()}
    return fields | {"edges": np.array([[0, 1], [1, 2], [2, 3]])} | changes


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"w": np.zeros(4)}, "'w' has 4 entries of 'edges' but input 'edges' has 3"),
        ({"flux": np.zeros((4, 2))}, "output 'flux' has 4 entries of 'edges'"),
        ({"edges": np.zeros((2, 3))}, r"shape \(2, 3\), which is not one axis.*transposed"),
        ({"w": np.array([0, 10, 0])}, "'w' is 10 at entry 1 of 'edges'.*bounds"),
        ({"table": np.array([0, 0, np.inf])}, "'table' is inf at entry 2 of 'species'"),
        ({"edges": np.eye(3, 2) / 2}, "component 0 is 0.5 at entry 0 of 'edges'.*int64"),
        ({"x": np.full((4, 2), np.nan)}, "'x' component 0 is nan at cell 0.*not active"),
        ({name: np.empty(0) for name in "xsy"}, "'flux' has entries of 'edges', but there are no"),
    ],
)
def test_a_mistake_is_named_even_where_no_cell_is_active(ship, changes, text):
    with pytest.raises(FieldError, match=text):
        ship.exchange("graph", small(**changes), active=[])


def test_a_bad_entry_rejects_the_whole_response(ship):
    fields = small(x=np.outer([0, 0, 0, 500], [0, 1]), table=np.ones(2))
    with pytest.raises(ResponseRejected, match="'flux' component 1 is 2003 at entry 2 of 'edges'"):
        ship.exchange("graph", fields)
    assert not fields["y"].any()
    assert not fields["flux"].any()


def test_a_rank_may_have_no_cells(ship):
    empty = {name: np.empty(0) for name in ("x", "s", "y", "edges", "w", "flux")}
    ship.exchange("graph", small(**empty))
    ship.exchange("graph", fields := small(table=np.ones(2)))
    assert fields["y"].tolist() == [2, 2, 2, 2]
