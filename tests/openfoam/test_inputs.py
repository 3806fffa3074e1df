"""The inputs that are not fields of the solver, each cell's status, and recording."""

import json

import numpy as np
import pytest
from support.openfoam import FLAME, Case, distance, together

from longship import CellStatus, Field, Programme, Record, read_samples
from longship.bench.cases.openfoam.pitz_daily import STEP_SECONDS

CAVITY = "incompressible/icoFoam/cavity/cavity"
SPECIES = ["O2", "H2O", "CH4", "CO2", "N2"]  # as constant/reactions lists them
WALL_DISTANCE = "wallDist { method meshWave; }"
WRITE = "type writeObjects; libs (utilityFunctionObjects); writeControl writeTime; objects"


def copying(inputs):
    return Programme("copy", lambda x: x, inputs, {f"{name}Seen": 1 for name in inputs})


@pytest.mark.parametrize("ranks", [1, 2])
def test_wall_distance_volume_time_step_and_viscosity(foam, tmp_path, ranks):
    case = Case(foam, tmp_path / "case", None, steps=2, ranks=ranks, tutorial=CAVITY, coarse=False)
    case.amend("system/fvSchemes", WALL_DISTANCE)
    case.function("type writeCellCentres; libs (fieldFunctionObjects);", "centres")
    case.function("type longship;")
    case.solve(copying({"y": 1, "V": 1, "deltaT": Field(1, uniform=True), "nu": 1}))
    position = case.cells("C")[:, :2]  # in a box of 0.1 m with 20 x 20 cells, 0.01 m deep
    nearest = np.minimum(position, 0.1 - position).min(axis=1, keepdims=True)
    assert distance(case.cells("ySeen"), nearest) < 1e-12
    np.testing.assert_allclose(case.cells("VSeen"), 0.005**2 * 0.01, rtol=1e-12)
    assert (case.cells("deltaTSeen") == STEP_SECONDS).all()
    assert (case.cells("nuSeen") == 0.01).all()


def test_species_viscosity_and_local_time_steps_of_a_flame(foam, tmp_path):
    def model(x):
        fractions, moved = x[:, :5], 0.5 * x[:, :1]
        fractions = fractions + moved * [-1, 1, 0, 0, 0]  # half of the oxygen becomes water
        return np.hstack([x, fractions])

    outputs = {**{f"{name}Seen": 1 for name in [*SPECIES, "nu", "deltaT"]}, "Y": 5}
    programme = Programme("model", model, {"Y": 5, "nu": 1, "deltaT": 1}, outputs)
    stock, coupled = (
        Case(foam, tmp_path / name, None, steps=1, ranks=2, tutorial=FLAME) for name in "ab"
    )
    for case in stock, coupled:
        case.amend("system/fvSchemes", "ddtSchemes { default localEuler; }")
        case.amend("system/fvSolution", "PIMPLE { maxCo 0.4; maxDeltaT 1; alphaTemp 0.05; }")
    stock.function(f"{WRITE} (thermo:mu rho rDeltaT);")
    coupled.function("type longship;")
    stock.solve()
    coupled.solve(programme)
    ours, theirs = coupled.every_cell, stock.every_cell
    for name in SPECIES:
        np.testing.assert_array_equal(ours(f"{name}Seen"), theirs(name))
    assert distance(ours("O2"), 0.5 * theirs("O2")) < 1e-15
    assert distance(ours("H2O"), theirs("H2O") + 0.5 * theirs("O2")) < 1e-15
    assert distance(ours("nuSeen"), theirs("thermo:mu") / theirs("rho")) < 1e-12
    assert distance(ours("deltaTSeen"), 1 / theirs("rDeltaT")) < 1e-15


def test_a_status_field_shows_the_declined_cells_which_keep_their_values(foam, tmp_path):
    trusted = Field(1, valid=(0, None))
    programme = Programme("twice", lambda p: 2 * p, {"p": trusted}, {"twice": 1})
    case = Case(foam, tmp_path / "case", None, steps=1, ranks=2, tutorial=CAVITY, coarse=False)
    case.function("type longship; status source;")
    case.solve(programme)
    p = case.cells("p")
    assert p.min() < 0 < p.max()
    wanted = np.where(p >= 0, CellStatus.MODEL, CellStatus.DECLINED)
    np.testing.assert_array_equal(case.every_cell("source"), wanted)
    np.testing.assert_array_equal(case.every_cell("twice"), 2 * np.maximum(p, 0))


def test_declined_cells_of_the_les_models(foam, tmp_path):
    inputs = {"delta": Field(1, valid=(None, 1.5e-3))}
    k_case = Case(foam, tmp_path / "k", "LESModel longshipKEqn; Ck 0.08; status source;", steps=2)
    k_case.function(f"{WRITE} (delta Ck);")
    nut_case = Case(foam, tmp_path / "nut", "LESModel longshipNut; status source;", steps=2)
    _, printed = together(
        lambda: k_case.solve(Programme("ck", lambda delta: 30 * delta, inputs, {"Ck": 1})),
        lambda: nut_case.fail(Programme("nut", lambda delta: 0 * delta, inputs, {"nut": 1})),
    )
    delta = k_case.cells("delta")
    is_declined = k_case.cells("source") == CellStatus.DECLINED
    assert 0 < is_declined.mean() < 1
    np.testing.assert_array_equal(is_declined, delta > 1.5e-3)
    np.testing.assert_array_equal(k_case.cells("Ck"), np.where(is_declined, 0.08, 30 * delta))
    assert "was declined, and longshipNut has no answer of its own" in printed


def test_recording_a_stock_models_answers(foam, tmp_path):
    programme = Programme(
        "closure",
        lambda x: x[:, :2],
        {"gradU": 9, "delta": 1},
        {"nut": 1, "spread": 1},
        record=Record(100_000),
    )
    case = Case(foam, tmp_path / "case", "LESModel Smagorinsky; Ck 0.1; Ce 1;", steps=3, ranks=2)
    case.function("type longshipRecord;")
    case.solve(programme)
    samples = read_samples(case.folder / "run", "closure")
    assert len(samples) == 3 * len(case.cells("nut"))
    assert list(samples.outputs) == ["nut"]

    gradient, delta = samples.inputs["gradU"].reshape(-1, 3, 3), samples.inputs["delta"].ravel()
    strain = (gradient + gradient.swapaxes(1, 2)) / 2
    trace = np.trace(strain, axis1=1, axis2=2)
    squared = (strain**2).sum(axis=(1, 2)) - trace**2 / 3
    root = np.sqrt((2 / 3 * trace) ** 2 + 8 * 0.1 * squared) - 2 / 3 * trace
    assert distance(samples.outputs["nut"].ravel(), 0.1 * delta**2 * root / 2) < 1e-12


def test_mistakes_are_named(foam, tmp_path):
    call = "type longship;"
    mistakes = [
        (CAVITY, call, copying({"y": 1}), WALL_DISTANCE),
        (CAVITY, call, copying({"p": Field(1, uniform=True), "V": 1}), "differs from cell to cell"),
        (CAVITY, f"{call} status p;", copying({"V": 1}), "must name a new field"),
        (CAVITY, "type longshipRecord;", copying({"V": 1}), "record=Record(rows)"),
        (FLAME, call, copying({"Y": 1}), f"Y has 5 species: {', '.join(SPECIES)}"),
    ]

    def refused(index, tutorial, settings, programme, phrase):
        case = Case(foam, tmp_path / str(index), None, tutorial=tutorial)
        case.function(settings)
        case.fail(programme)
        assert phrase in json.loads((case.folder / "run/report.json").read_text())["cause"]

    together(*(lambda i=i, m=m: refused(i, *m) for i, m in enumerate(mistakes)))
