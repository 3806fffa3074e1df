"""An output or an entry that would change nothing either works, or is named."""

import shutil

import numpy as np
import pytest
from support.flame import CELLS, Flame
from support.openfoam import FLAME, Case, distance, together

from longship import Programme

NUT = "LESModel longshipNut;"


def adding(name, amount):
    return Programme("add", lambda x: x + amount, {name: 1}, {name: 1})


def still_gas(foam, folder, **options):
    """Nitrogen at 2000 K, with no flow in and no heat through the walls."""
    case = Case(foam, folder, None, steps=4, tutorial=FLAME, **options)
    for name in "T", "CH4", "O2", "N2":
        case.amend(f"0/{name}", "boundaryField { fuel { type zeroGradient; } air { $fuel; } }")
    case.amend("0/U", "boundaryField { fuel { type noSlip; } air { type noSlip; } }")
    case.amend("constant/thermophysicalProperties", "dpdt off;")
    return case


@pytest.mark.parametrize(("ranks", "scheme"), [(1, "backward"), (2, "Euler")])
def test_a_new_temperature_lasts(foam, tmp_path, ranks, scheme):
    case = still_gas(foam, tmp_path / "case", ranks=ranks)
    case.amend("system/fvSchemes", f"ddtSchemes {{ default {scheme}; }}")
    case.function("type longship;")
    assert "warning" not in case.solve(adding("T", 100)).stderr
    assert np.median(case.cells("T")) == pytest.approx(2400, abs=1)


def test_a_temperature_that_is_written_as_it_was_changes_nothing(foam, tmp_path):
    stock, coupled = (Case(foam, tmp_path / name, None, tutorial=FLAME) for name in "ab")
    coupled.function("type longship;")
    together(stock.solve, lambda: coupled.solve(adding("T", 0)))
    assert distance(coupled.cells("T"), stock.cells("T")) < 1e-12


def test_a_models_own_output_is_read_back_on_a_restart(foam, tmp_path):
    def count(x):
        return np.hstack([np.zeros((len(x), 5)), x[:, :1] + 1])

    counting = Programme("count", count, {"count": 1, "deltaT": 1}, {"deltaY": 5, "count": 1})
    case = Flame(foam, tmp_path / "case", "", steps=2)
    case.solve(counting)
    shutil.rmtree(case.folder / "run")
    case.steps = 4
    case.amend("system/controlDict", "startFrom latestTime; endTime 4e-5; writeInterval 1;")
    case.solve(counting)
    assert np.all(case.cells("count") == 4)


def test_a_small_rate_that_is_out_of_balance_is_integrated(foam, tmp_path):
    fuel_vanishes = Programme("loss", lambda T: 0 * T + [0, 0, -0.03, 0, 0], {"T": 1}, {"RR": 5})
    log = Flame(foam, tmp_path / "case", "", steps=1).solve(fuel_vanishes).stdout
    assert f"{CELLS} are integrated, and {CELLS} of those" in log


def test_rates_take_effect_with_chemistry_off(foam, tmp_path):
    case = still_gas(foam, tmp_path / "case")
    case.amend("constant/chemistryProperties", "chemistry off;")
    case.function("type longship; fields { rate RR.CO2; }")
    done = case.solve(Programme("rate", lambda rho: 100 * rho, {"rho": 1}, {"rate": 1}))
    assert "warning" not in done.stderr
    assert np.median(case.cells("CO2")) == pytest.approx(3 * 100 * 1e-5, rel=1e-2)


def test_fields_that_the_solver_recomputes_are_refused(foam, tmp_path):
    mistakes = [
        (FLAME, "Qdot", "longshipChemistry"),
        (FLAME, "RR.CH4", "longshipChemistry"),
        (FLAME, "N2", "one minus the other species"),
        (FLAME, "rho", "Write T"),
        ("compressible/rhoCentralFoam/obliqueShock", "T", "rhoE"),
        ("multiphase/interFoam/laminar/damBreak/damBreak", "p", "Write U or T"),
        ("multiphase/interFoam/laminar/damBreak/damBreak", "alpha.air", "Write alpha.water"),
    ]

    def refused(index, tutorial, name, remedy):
        case = Case(foam, tmp_path / str(index), None, tutorial=tutorial, coarse=tutorial == FLAME)
        case.function("type longship;")
        printed = case.fail(adding(name, 1e-3))
        assert f"works out '{name}' anew" in printed
        assert remedy in printed

    together(*(lambda i=i, m=m: refused(i, *m) for i, m in enumerate(mistakes)))


def test_any_other_field_that_is_replaced_gets_a_warning(foam, tmp_path):
    case = Case(foam, tmp_path / "case", "LESModel Smagorinsky;", ranks=2)
    case.function("type CourantNo; libs (fieldFunctionObjects);", "criterion")
    case.function("type longship;")
    fields = {"Co": 1, "U": 3, "p": 1, "own": 1}
    done = case.solve(Programme("scale", lambda x: 0.99 * x, fields, fields))
    pressure, replaced = [line for line in done.stderr.splitlines() if "warning" in line]
    assert "'p' from the balance of mass" in pressure
    assert "has replaced the output 'Co'" in replaced


def test_entries_that_were_meant_for_longship_are_refused(foam, tmp_path):
    programme = Programme("model", lambda delta: 0 * delta, {"delta": 1}, {"nut": 1})
    mistakes = [
        ("LESModel Smagorinsky;", "patches (inlet);", "has no entry `patches`"),
        ("LESModel Smagorinsky;", "program model;", "Write `programme`"),
        (f"{NUT} cellZone rotor;", None, "has no entry `cellZone`"),
        (f"{NUT} ck 0.1;", None, "Write `Ck`"),
        (f"{NUT} longshipNutCoefs {{ Ck 0.1; }}", None, "Write `longshipNutCoeffs`"),
        (f"{NUT} status s; longshipNutCoeffs {{}}", None, "reads only longshipNutCoeffs"),
    ]

    def refused(index, les, function, phrase):
        case = Case(foam, tmp_path / str(index), les)
        if function:
            case.function(f"type longship; {function}")
        assert phrase in case.fail(programme)

    together(*(lambda i=i, m=m: refused(i, *m) for i, m in enumerate(mistakes)))


def test_other_entries_get_one_warning_and_the_tutorials_own_get_none(foam, tmp_path):
    case = Case(foam, tmp_path / "case", f"{NUT} mine 0.1; Ck $mine;", steps=1, ranks=2)
    done = case.solve(Programme("model", lambda delta: 0 * delta, {"delta": 1}, {"nut": 1}))
    (warning,) = [line for line in done.stderr.splitlines() if "warning" in line]
    assert "longshipNut has no entry `mine`, which is in constant/turbulenceProperties" in warning
