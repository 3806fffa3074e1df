"""The wall function longshipWallNut, beside OpenFOAM's own for Spalding's law."""

import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.gate import eventually
from support.openfoam import LONGSHIP, TUTORIAL, Case, cells_beside, distance, together, values

from longship import CellStatus, Field, Programme, Record, StatefulEngineBackend, read_samples
from longship.bench.cases.openfoam.pitz_daily import STEP_SECONDS, smagorinsky

STEADY = "incompressible/simpleFoam/pitzDaily"
COMPRESSIBLE = "compressible/rhoPimpleFoam/LES/pitzDaily"
WALLS = "upperWall", "lowerWall"
OURS = "type longshipWallNut;"
STOCK = "type nutUSpaldingWallFunction;"
# By default the stock function stops at an error of 1%.
CONVERGED = f"{STOCK} tolerance 1e-14; maxIter 500;"
Y_PLUS = "type yPlus; libs (fieldFunctionObjects); writeControl writeTime;"


def law(kappa=0.41, e=9.8):
    """Spalding's y+ for a Reynolds number u+ y+, by bisection."""

    def y_plus(reynolds):
        def of(u_plus):
            x = kappa * u_plus
            return u_plus + (np.expm1(x) - x - x**2 / 2 - x**3 / 6) / e

        low, high = np.zeros_like(reynolds), np.minimum(np.sqrt(reynolds), 100)
        for _ in range(60):
            middle = (low + high) / 2
            above = middle * of(middle) > reynolds
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return of(low)

    return y_plus


def spalding(kappa):
    y_plus = law(kappa)

    def u_tau(rows):
        speed, y, nu = rows.T
        return y_plus(speed * y / nu) * nu / y

    return Programme("spalding", u_tau, {"speed": 1, "y": 1, "nu": 1}, {"uTau": 1})


def walled(foam, folder, upper, lower=None, model="Smagorinsky", tutorial=TUTORIAL, **options):
    case = Case(foam, folder, f"LESModel {model};", tutorial=tutorial, **options)
    if tutorial == STEADY:
        case.amend("constant/turbulenceProperties", f"RAS {{ RASModel {model}; }}")
    for patch, entries in zip(WALLS, (upper, lower or upper), strict=True):
        case.amend("0/nut", f"boundaryField {{ {patch} {{ {entries} value uniform 0; }} }}")
    return case


def for_other_functions(foam, constants):
    """In v1912, the wall functions of omega and epsilon take their constants from nut's."""
    return constants if foam.installation.api == 1912 else ""


def faces(case, name, step=None, patches=WALLS):
    """Of a case in one piece."""
    (file,) = case.files(name, step)
    sizes = (len(cells_beside(file, patch)) for patch in patches)
    found = (values(file, patch) for patch in patches)
    return np.vstack(
        [np.broadcast_to(v, (size, v.shape[1])) for v, size in zip(found, sizes, strict=True)]
    )


def assert_same_flow(ours, stock, fields, walls=("nut",), tolerance=1e-9):
    errors = {name: distance(ours.cells(name), stock.cells(name)) for name in fields}
    errors |= {f"wall {name}": distance(faces(ours, name), faces(stock, name)) for name in walls}
    print(errors)
    assert max(errors.values()) <= tolerance, errors


def test_spaldings_law_in_sst_and_its_y_plus_also_after_the_run(foam, tmp_path):
    # Not OpenFOAM's kappa, so that a function which ignored its programme would fail.
    our_wall = OURS + for_other_functions(foam, "kappa 0.38;")
    ours, stock = (
        walled(foam, tmp_path / name, wall, model="kOmegaSST", tutorial=STEADY, steps=20)
        for name, wall in (("ours", our_wall), ("stock", f"{CONVERGED} kappa 0.38;"))
    )
    for case in ours, stock:
        case.function(Y_PLUS, "yPlus")
    together(lambda: ours.solve(spalding(0.38)), stock.solve)
    assert_same_flow(ours, stock, ["U", "p", "k", "omega", "nut"], ["nut", "yPlus"])

    ours.files("yPlus")[0].unlink()
    ours.utility("simpleFoam", "-postProcess", "-latestTime")
    assert distance(faces(ours, "yPlus"), faces(stock, "yPlus")) < 1e-9


def test_two_programmes_a_moving_wall_and_a_rank_without_its_faces(foam, tmp_path):
    ours, stock = (
        walled(foam, tmp_path / name, *walls, model="kEpsilon", tutorial=STEADY, ranks=2)
        for name, walls in {
            "ours": [
                f"{OURS} programme spalding;" + for_other_functions(foam, "kappa 0.38;"),
                f'{OURS} programme rough; programmeFiles ("<case>/spalding.h5" "a rough.h5");'
                "fields { reynolds Re; distance yPlus; }" + for_other_functions(foam, "E 5;"),
            ],
            "stock": [f"{CONVERGED} kappa 0.38;", f"{CONVERGED} E 5;"],
        }.items()
    )
    spalding(0.38).save(ours.folder / "spalding.h5")
    Programme("rough", law(e=5), {"reynolds": 1}, {"distance": 1}).save(ours.folder / "a rough.h5")
    for case in ours, stock:
        moving = "upperWall { type fixedValue; value uniform (4 0 0); }"
        case.amend("0/U", f"boundaryField {{ {moving} }}")
        case.decompose()
        case.amend("system/decomposeParDict", "coeffs { n (1 2 1); }")
        case.utility("decomposePar", "-force")
        case.solve()
        case.utility("reconstructPar")
        case.ranks = 1
    assert len(cells_beside(ours.folder / "processor0/0/nut", "upperWall")) == 0
    assert_same_flow(ours, stock, ["U", "p", "k", "epsilon", "nut"])

    # The entries outlast decomposing, the run, reconstructing and mapping.
    fine = Case(foam, tmp_path / "fine", "", coarse=False, tutorial=STEADY)
    (fine.folder / "0/nut").unlink()
    fine.utility("mapFields", ours.folder, "-consistent", "-sourceTime", "latestTime")
    written = " ".join((fine.folder / "0/nut").read_text().split())
    assert written.count(OURS) == 2
    assert '"<case>/spalding.h5" "a rough.h5"' in written
    assert "programme rough;" in written
    assert "fields { reynolds Re; distance yPlus; }" in written


def test_beside_longships_own_les_model_in_a_compressible_solver(foam, tmp_path):
    options = {"tutorial": COMPRESSIBLE, "steps": 10}
    ours = walled(
        foam, tmp_path / "ours", f"{OURS} programme spalding;", model="longshipNut", **options
    )
    ours.amend("constant/turbulenceProperties", "LES { programme smagorinsky; }")
    stock = walled(foam, tmp_path / "stock", f"{CONVERGED} kappa 0.38;", **options)
    for case in ours, stock:
        heat = "{ type compressible::alphatWallFunction; value uniform 0; }"
        case.amend("0/alphat", f"boundaryField {{ upperWall {heat} lowerWall {heat} }}")
    together(lambda: ours.solve(spalding(0.38), smagorinsky(tmp_path / "nut.onnx")), stock.solve)
    assert_same_flow(ours, stock, ["U", "p", "T", "nut"], ["nut", "alphat"], 1e-8)


def test_declined_faces_get_the_stock_answer_and_are_recorded(foam, tmp_path):
    ours, stock = (
        walled(foam, tmp_path / name, f"{wall} kappa 0.38;", model="kOmegaSST", tutorial=STEADY)
        for name, wall in (("ours", f"{OURS} status source;"), ("stock", STOCK))
    )
    inputs = {"Re": Field(1, valid=(None, 0))}
    declining = Programme("wall", np.sqrt, inputs, {"yPlus": 1}, record=Record(10_000))
    together(lambda: ours.solve(declining), stock.solve)
    assert_same_flow(ours, stock, ["U", "p", "k", "omega", "nut"], tolerance=0)
    statuses = faces(ours, "source")
    assert np.all(statuses == CellStatus.DECLINED)

    # The fluid is still in the call before the first step, so nothing is recorded there.
    samples = read_samples(ours.folder / "run", "wall")
    assert len(samples) == 5 * len(statuses)
    np.testing.assert_allclose(samples.outputs["yPlus"], law(0.38)(samples.inputs["Re"]), 1e-3)


def test_inputs_other_outputs_state_and_a_restart(foam, tmp_path):
    class Echo(StatefulEngineBackend):
        """Gives back its inputs, and counts each face's calls in an output and in its state."""

        def initialise(self, cell_count):
            return {"calls": np.zeros((cell_count, 1))}

        def advance(self, state, inputs, step):
            state["calls"][step.cells] += 1
            columns = [inputs[:, :-1], inputs[:, -1:] + 1, state["calls"][step.cells]]
            return np.hstack([np.full((len(inputs), 1), 0.5), *columns]), state

    widths = {"Urel": 3, "normal": 3, "y": 1, "p": 1, "gradp": 3, "Uwall": 3}
    echoes = {f"echo_{name}": width for name, width in widths.items()}
    echo = Programme(
        "echo", Echo(), widths | {"count": 1}, {"uTau": 1, **echoes, "count": 1, "calls": 1}
    )
    upper = f"{OURS} programme echo; fields {{ Uwall wall(U); }}"
    case = walled(foam, tmp_path / "case", upper, steps=2)
    case.amend("0/U", "boundaryField { upperWall { type fixedValue; value uniform (4 0 0); } }")
    case.function("type grad; libs (fieldFunctionObjects); field p; result slope;")
    case.solve(echo)
    case.amend("system/controlDict", f"startFrom latestTime; endTime {4 * STEP_SECONDS};")
    case.solve(echo)

    (file,) = case.files("U", 4)
    beside = np.concatenate([cells_beside(file, patch) for patch in WALLS])
    moves = (np.arange(len(beside)) < len(cells_beside(file, "upperWall")))[:, None]
    relative = case.cells("U", 4)[beside] - moves * [4, 0, 0]
    for name, wanted in {
        "Uwall": moves * [4, 0, 0],
        "Urel": relative,
        "p": case.cells("p", 4)[beside],
        "gradp": case.cells("slope", 4)[beside],
    }.items():
        assert distance(faces(case, f"echo_{name}", 4), wanted) < 1e-12, name
    np.testing.assert_allclose(faces(case, "echo_normal", 4)[0], [0, 1, 0], atol=1e-12)
    # Only the moving wall is not still at first. A restart reads the output, but not the state.
    np.testing.assert_array_equal(faces(case, "count", 4), 5 + moves)
    np.testing.assert_array_equal(faces(case, "calls", 4), 3)

    case.utility("pisoFoam", "-postProcess", "-latestTime", "-func", "yPlus")
    y_plus = faces(case, "echo_y", 4) * 0.5 / 1e-5
    above_laminar = faces(case, "nut", 4) > 0
    assert above_laminar.mean() > 0.9
    assert distance(faces(case, "yPlus", 4)[above_laminar], y_plus[above_laminar]) < 1e-12


def test_an_update_and_a_stop_request_when_it_is_the_only_model(foam, tmp_path):
    def constant(u_tau):
        inputs, outputs = {"speed": Field(1, valid=(1, None)), "y": 1}, {"uTau": 1, "distance": 1}
        return Programme("wall", lambda rows: rows * [0, 1] + [u_tau, 0], inputs, outputs)

    def last_step():
        return log.read_text().count("ExecutionTime")

    case = walled(foam, tmp_path / "case", f"{OURS} status source;", steps=500_000)
    constant(0.7).save(tmp_path / "new.h5")
    with (
        (log := tmp_path / "log").open("w") as output,
        subprocess.Popen(
            case.command(constant(0.5)),
            cwd=case.folder,
            env=foam.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        ) as job,
    ):
        try:
            eventually(lambda: last_step() > 1)
            said = case.utility(*LONGSHIP, "update", "run", "wall", tmp_path / "new.h5").stdout
            eventually(lambda: last_step() > int(said.split()[-1]))
            job.send_signal(signal.SIGUSR1)
            assert job.wait(timeout=60) == 75, log.read_text()[-3000:]
        finally:
            job.terminate()
    case.steps = last_step()
    (file,) = case.files("U")
    beside = np.concatenate([cells_beside(file, patch) for patch in WALLS])
    speed = np.linalg.norm(case.cells("U")[beside], axis=1, keepdims=True)
    statuses = faces(case, "source")
    assert set(statuses.flat) == {CellStatus.MODEL, CellStatus.DECLINED}
    np.testing.assert_array_equal(statuses == CellStatus.MODEL, speed >= 1)

    case.utility("pisoFoam", "-postProcess", "-latestTime", "-func", "yPlus")
    y, y_plus, has_nut = faces(case, "distance"), faces(case, "yPlus"), faces(case, "nut") > 0
    answered = (statuses == CellStatus.MODEL) & has_nut
    np.testing.assert_allclose(y_plus[answered] * 1e-5 / y[answered], 0.7)


@pytest.mark.parametrize(
    ("entries", "outputs", "phrase"),
    [
        ("", {"tau": 1}, "longshipWallNut needs an output named uTau or yPlus"),
        ("", {"uTau": 1, "yPlus": 1}, "takes one output named uTau or yPlus"),
        ("", {"uTau": 1, "nut": 1}, "must be a new field, and 'nut' cannot be one"),
        ("", {"uTau": 1}, "'uTau' is -1 at face 0 of upperWall on rank 0, and cannot be negative"),
        ("fields { speed T; }", {"uTau": 1}, "needs a field named 'T'. A wall has speed, y,"),
        ("program wall;", {"uTau": 1}, "no entry `program`"),
    ],
)
def test_a_mistake_is_named(foam, tmp_path, entries, outputs, phrase):
    width = len(outputs)
    programme = Programme("wall", lambda x: -np.ones((len(x), width)), {"speed": 1}, outputs)
    assert phrase in walled(foam, tmp_path / "case", OURS + entries).fail(programme)


def test_the_tutorial(foam, tmp_path):
    script = Path(__file__).parents[2] / "jobs" / "19_wall.sh"
    printed = foam.succeed("bash", script, tmp_path / "work", 10).stdout
    got, wanted = (
        np.vstack([values(tmp_path / "work" / case / "10/wallShearStress", p) for p in WALLS])
        for case in ("learned", "first")
    )
    assert 0 < distance(got, wanted) < 0.02
    assert f"stress differs by {distance(got, wanted):.2%}" in printed
    assert float(re.search(r"answered (\S+)%", printed)[1]) > 90
