"""Fields reach programmes and come back. NumPy, on the written fields, is the reference."""

import numpy as np
from support.openfoam import Case, cells_beside, distance, together, values

from longship import Programme, StatefulEngineBackend
from longship.bench.cases.openfoam.pitz_daily import smagorinsky

WRITE = "type writeObjects; libs (utilityFunctionObjects); writeControl writeTime; objects"


def test_a_function_object_on_two_ranks(foam, tmp_path):
    def mix(x):
        velocity, pressure, gradient, slope, count = np.split(x, [3, 4, 13, 16], axis=1)
        return np.hstack([velocity * pressure, 2 * gradient, slope, gradient[:, :6], count + 1])

    inputs = {"U": 3, "pressure": 1, "gradU": 9, "grad(p)": 3, "count": 1}
    outputs = {"flux": 3, "twice": 9, "slope": 3, "six": 6, "count": 1}
    case = Case(foam, tmp_path / "case", "LESModel longshipNut; programme smagorinsky;", ranks=2)
    case.function("type longship; programme mix; fields { pressure p; flux work; }")
    case.solve(smagorinsky(tmp_path / "nut.onnx"), Programme("mix", mix, inputs, outputs))

    # The utilities load the adapter too, with no run to attach to.
    case.utility("reconstructPar")
    work = case.files("work")
    case.ranks = 1
    assert "skipping coupled" in case.utility("pisoFoam", "-postProcess", "-latestTime").stdout
    case.utility("postProcess", "-latestTime", "-funcs", "(grad(U) grad(p))")
    assert distance(case.cells("work"), case.cells("U") * case.cells("p")) < 1e-15
    assert distance(case.cells("twice"), 2 * case.cells("grad(U)")) < 1e-12
    assert distance(case.cells("six"), case.cells("grad(U)")[:, :6]) < 1e-12
    assert distance(case.cells("slope"), case.cells("grad(p)")) < 1e-12
    assert (case.cells("count") == 5).all()
    assert not case.files("work", step=4)[0].exists()

    left, right = work
    across = values(right)[cells_beside(right, "procBoundary1to0")]
    np.testing.assert_array_equal(values(left, "procBoundary0to1"), across)
    wall = values(left)[cells_beside(left, "lowerWall")]
    np.testing.assert_array_equal(values(left, "lowerWall"), wall)


def test_changing_the_solvers_field_survives_a_restart(foam, tmp_path):
    def brake(x):
        return np.hstack([0.9 * x[:, :3], x[:, 3:] + 1])

    programme = Programme("brake", brake, {"U": 3, "count": 1}, {"U": 3, "count": 1})
    cases = [Case(foam, tmp_path / name, "LESModel Smagorinsky;", steps=4) for name in "abc"]
    stock, whole, broken = cases
    for case in cases:
        # A restart would reseed the inlet, lose the older time level, and work out nut anew.
        case.amend("constant/turbulenceProperties", "simulationType laminar;")
        case.amend("0/U", "boundaryField { inlet { type fixedValue; } }")
        case.amend("system/fvSchemes", "ddtSchemes { default Euler; }")
        case.amend("system/controlDict", "startFrom latestTime; writeInterval 1;")
    for case in whole, broken:
        case.function("type longship;")
    broken.amend("system/controlDict", "endTime 2e-5;")
    together(stock.solve, lambda: whole.solve(programme), lambda: broken.solve(programme))
    broken.amend("system/controlDict", "endTime 4e-5;")
    broken.solve(programme)

    assert distance(whole.cells("U", step=1), 0.9 * stock.cells("U", step=1)) < 1e-15
    assert (values(whole.files("U")[0], "inlet") == [10, 0, 0]).all()
    assert (broken.cells("count") == 4).all()
    assert distance(broken.cells("U"), whole.cells("U")) < 1e-12


def test_coefficients_vary_by_cell_and_one_may_be_left_out(foam, tmp_path):
    case = Case(foam, tmp_path / "case", "LESModel longshipKEqn; Ce 0.8; fields { c Ck; }")
    case.function(f"{WRITE} (delta Ce);", "kept")
    case.function(
        "type turbulenceFields; libs (fieldFunctionObjects); writeControl writeTime;"
        "fields (epsilon);"
    )
    case.solve(Programme("ck", lambda delta: 30 * delta, {"delta": 1}, {"c": 1}))
    k, delta = case.cells("k"), case.cells("delta")
    assert distance(case.cells("nut"), 30 * delta * delta * np.sqrt(k)) < 1e-14
    assert distance(case.cells("turbulenceProperties:epsilon"), 0.8 * k**1.5 / delta) < 1e-14


def test_refining_the_mesh_starts_a_generation(foam, tmp_path):
    class Age(StatefulEngineBackend):
        """Longship calls initialise again in each generation."""

        def initialise(self, cell_count):
            return {"age": np.zeros(cell_count)}

        def advance(self, state, inputs, step):
            return state["age"] + 1, {"age": state["age"] + 1}

    def refined(name, les):
        tutorial = "multiphase/interFoam/laminar/damBreakWithObstacle"
        case = Case(foam, tmp_path / name, les, steps=5, tutorial=tutorial)
        turbulence = "simulationType LES; LES { delta cubeRootVol; turbulence on; }"
        case.amend("constant/turbulenceProperties", turbulence)
        case.amend("constant/dynamicMeshDict", "refineInterval 3; maxRefinement 1;")
        case.amend("system/controlDict", "adjustTimeStep no; writeInterval 1;")
        case.utility("setFields")
        return case

    stock = refined("stock", "LESModel Smagorinsky;")
    coupled = refined("coupled", "LESModel longshipNut; programme smagorinsky;")
    coupled.function("type longship; programme age;")
    programmes = (
        smagorinsky(tmp_path / "nut.onnx"),
        Programme("age", Age(), {"alpha.water": 1}, {"age": 1}),
    )
    together(stock.solve, lambda: coupled.solve(*programmes))

    assert len(coupled.cells("nut", step=3)) > len(coupled.cells("nut", step=2))
    assert [coupled.cells("age", step).item() for step in range(1, 6)] == [1, 2, 1, 2, 3]
    assert distance(coupled.cells("nut"), stock.cells("nut")) < 1e-8
