"""longshipSST against stock kOmegaSST, changed in the same way by other means."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support.openfoam import LONGSHIP, Case, cells_beside, distance, values

from longship import Bypass, CellStatus, Field, Programme, Record, read_samples
from longship.bench.cases.openfoam.pitz_daily import STEP_SECONDS
from longship.bench.cases.openfoam.sst import TUTORIAL, tensor_basis

JOBS = Path(__file__).parents[2] / "jobs"
CAVITY = "compressible/rhoPimpleFoam/RAS/cavity"
WALLS = {TUTORIAL: ["upperWall", "lowerWall"], CAVITY: ["movingWall", "fixedWalls"]}
FLOW = ["U", "p", "k", "omega", "nut"]
WIDTHS = {"beta": 1, "kSource": 1, "anisotropy": 6}
SIX = [0, 1, 2, 4, 5, 8]  # OpenFOAM's components of a symmetric tensor
UPWIND = "divSchemes { div(phi,k) bounded Gauss upwind; div(phi,omega) bounded Gauss upwind; }"
EXACT_SOLVES = """solvers {
    p { solver PCG; preconditioner DIC; tolerance 1e-14; relTol 0; }
    pFinal { tolerance 1e-14; }
    "(U|h|k|omega)(Final)?" { solver PBiCGStab; preconditioner DILU; tolerance 1e-14; relTol 0; }
}"""


class Ras(Case):
    def __init__(self, foam, folder, model="longshipSST", entries="", tutorial=TUTORIAL, **options):
        super().__init__(foam, folder, None, tutorial=tutorial, **options)
        self.choose(model, entries)
        if tutorial == CAVITY:
            # Strain, compression and a density that varies, so that all count within a few steps.
            stirred = np.random.default_rng(0).uniform(-40, 40, (36, 3)) * [1, 1, 0]
            self.amend("0/U", f"internalField nonuniform List<vector> {listed(stirred)};")
            self.amend("0/k", "internalField uniform 30;")
            self.amend("0/omega", "internalField uniform 2000;")
            hot = 300 + 200 * np.linspace(0, 1, 36) ** 2
            self.amend("0/T", f"internalField nonuniform List<scalar> {listed(hot[:, None])};")

    def choose(self, model, entries=""):
        self.amend("constant/turbulenceProperties", f"RAS {{ RASModel {model}; {entries} }}")

    def go_on(self, steps):
        self.steps += steps
        end = self.steps * STEP_SECONDS
        self.amend("system/controlDict", f"startFrom latestTime; endTime {end}; writeInterval 1;")

    def copy(self, name):
        twin = object.__new__(Ras)
        vars(twin).update(vars(self), folder=self.folder.with_name(name))
        shutil.copytree(self.folder, twin.folder)
        return twin

    def give(self, name, cells, patches='".*" { type zeroGradient; }'):
        """Writes a field in the last step's folder."""
        kind = {1: "Scalar", 3: "Vector", 9: "Tensor"}[cells.shape[1]]
        self.files(name)[0].write_text(
            header(f"vol{kind}Field", name) + f"dimensions [0 0 0 0 0 0 0];\n"
            f"internalField nonuniform List<{kind.lower()}> {listed(cells)};\n"
            f"boundaryField {{ frontAndBack {{ type empty; }} {patches} }}\n"
        )

    def add_sources(self, **sources):
        """Per unit volume. Each cell has its own entries, since v1912 cannot take a field."""
        sets, entries = self.folder / "constant/polyMesh/sets", []
        sets.mkdir()
        for cell in range(len(self.cells("k"))):
            (sets / f"cell{cell}").write_text(header("cellSet", f"cell{cell}") + f"({cell})")
            for name, cells in sources.items():
                kind, form = ("vector", "({})") if name == "U" else ("scalar", "{}")
                rate = form.format(" ".join(map(repr, cells[cell].tolist())))
                entries.append(
                    f"{name}{cell} {{ type {kind}SemiImplicitSource; volumeMode specific;"
                    f" selectionMode cellSet; cellSet cell{cell};"
                    f" injectionRateSuSp {{ {name} ({rate} 0); }} }}"
                )
        self.amend("constant/fvOptions", header("dictionary", "fvOptions") + "\n".join(entries))

    def field_function(self, name, settings):
        self.function(f"libs (fieldFunctionObjects); {settings}", name)


def header(kind, name):
    return f"FoamFile {{ version 2.0; format ascii; class {kind}; object {name}; }}\n"


def listed(rows):
    form = "{}" if rows.shape[1] == 1 else "({})"
    return f"{len(rows)} ({' '.join(form.format(' '.join(map(repr, r))) for r in rows.tolist())})"


def constants(**outputs):
    def model(k):
        return {name: np.full((len(k), WIDTHS.get(name, 1)), v) for name, v in outputs.items()}

    return Programme("closure", model, {"k": 1}, {name: WIDTHS.get(name, 1) for name in outputs})


def assert_same(got, wanted, tolerance, names=FLOW):
    for name in names:
        error = distance(got.cells(name), wanted.cells(name))
        print(f"{name}: {error:.1e}")
        assert error <= tolerance, name


def deviator(tensors):
    symmetric = (tensors + tensors.swapaxes(1, 2)) / 2
    return symmetric - np.einsum("nii->n", symmetric)[:, None, None] * np.eye(3) / 3


def six(tensors):
    return tensors.reshape(-1, 9)[:, SIX]


def test_neutral_outputs_give_the_stock_model(foam, tmp_path):
    stock = Ras(foam, tmp_path / "stock", "kOmegaSST", steps=40, coarse=False)
    coupled = stock.copy("coupled")
    coupled.choose("longshipSST")
    stock.solve()
    coupled.solve(constants(beta=1.0, kSource=0.0, anisotropy=0.0))
    assert len(coupled.cells("k")) == 12225
    assert_same(coupled, stock, 1e-9)


@pytest.mark.parametrize("tutorial", WALLS)
def test_beta_does_what_gamma_does(foam, tmp_path, tutorial):
    plain = Ras(foam, tmp_path / "plain", "kOmegaSST", tutorial=tutorial, steps=15)
    stock, coupled = plain.copy("stock"), plain.copy("coupled")
    stock.choose("kOmegaSST", f"gamma1 {1.3 * 5 / 9!r}; gamma2 {1.3 * 0.44!r};")
    coupled.choose("longshipSST")
    plain.solve(), stock.solve(), coupled.solve(constants(beta=1.3))
    assert distance(plain.cells("omega"), stock.cells("omega")) > 1e-4
    assert_same(coupled, stock, 1e-9)


@pytest.mark.parametrize("tutorial", WALLS)
def test_random_outputs_do_what_sources_from_numpy_do(foam, tmp_path, tutorial):
    """One step from a developed flow. The stock model gets each term through fvOptions."""
    compressible = tutorial == CAVITY
    gamma, c1, a1, beta_star = 0.5, 1.5, 0.31, 0.09
    entries = f"gamma1 {gamma}; gamma2 {gamma}; c1 {c1};"
    stock = Ras(foam, tmp_path / "stock", "kOmegaSST", entries, tutorial, steps=30)
    stock.solve()
    k, omega, nut = map(stock.cells, ["k", "omega", "nut"])
    rho = stock.cells("rho") if compressible else 1

    random = np.random.default_rng(0)
    given = k * random.uniform(-0.4, 0.4, (len(k), 9))  # neither symmetric nor traceless
    a = deviator(given.reshape(-1, 3, 3))
    k_source = beta_star * k * omega * random.uniform(-1, 1, k.shape)
    # The cavity's div U is not written, and beta multiplies a term that has it.
    beta = np.ones_like(k) if compressible else random.uniform(-0.3, 2, k.shape)

    # Without relaxation, an implicit term equals an explicit one that has the new value.
    stock.amend("system/fvSolution", "#remove relaxationFactors\n" + EXACT_SOLVES)
    stock.amend("system/fvSolution", "relaxationFactors { equations { U 0.9; } }")
    stock.amend("system/fvSolution", "PIMPLE { SIMPLErho yes; nOuterCorrectors 1; }")
    stock.amend("system/fvSchemes", UPWIND)
    stress = "devRhoReff" if compressible else "devReff"
    stock.field_function("stresses", f"type turbulenceFields; fields (R {stress});")
    stock.field_function("gradient", "type grad; field U; result slope;")
    stock.field_function("expansion", "type div; field phi; result expansion;")
    stock.field_function("shear", "type wallShearStress;")

    coupled = stock.copy("coupled")
    coupled.choose("longshipSST")
    fields = {"givenA": given, "givenK": k_source, "givenBeta": beta}
    for name, cells in fields.items():
        coupled.give(name, cells)
    coupled.field_function("given", f"type readFields; fields ({' '.join(fields)});")
    coupled.go_on(1)
    outputs = {"anisotropy": 9, "kSource": 1, "beta": 1, "seenY": 1, "seenNu": 1}
    inputs = {"givenA": 9, "givenK": 1, "givenBeta": 1, "y": 1, "nu": 1}
    names = list(outputs)
    coupled.solve(
        Programme(
            "closure",
            lambda givenA, givenK, givenBeta, y, nu: dict(
                zip(names, (givenA, givenK, givenBeta, y, nu), strict=True)
            ),
            inputs,
            outputs,
        )
    )

    # Row i of the stress has the divergence that acts on U_i.
    no_slip = f'"({"|".join(WALLS[tutorial])})" {{ type fixedValue; value uniform (0 0 0); }}'
    for i in range(3):
        stock.give(f"row{i}", rho * a[:, i], '".*" { type zeroGradient; }' + no_slip)
    stock.utility("postProcess", "-latestTime", "-funcs", "(grad(row0) grad(row1) grad(row2))")
    force = -np.stack([stock.cells(f"grad(row{i})")[:, ::4].sum(1) for i in range(3)], axis=1)

    gradient = coupled.cells("slope").reshape(-1, 3, 3)
    y, nu, new_k, new_omega = map(coupled.cells, ["seenY", "seenNu", "k", "omega"])
    strain = np.sqrt(((gradient + gradient.swapaxes(1, 2)) ** 2).sum((1, 2)) / 2)[:, None]
    linear = nut * (2 * deviator(gradient) * gradient).sum((1, 2))[:, None]
    whole = linear - (a * gradient).sum((1, 2))[:, None]
    f2 = np.tanh(np.maximum(2 * np.sqrt(k) / (beta_star * y), 500 * nu / y**2) ** 2 / omega**2)
    k_limit = c1 * beta_star * k * new_omega
    omega_limit = c1 / a1 * beta_star * omega * np.maximum(a1 * omega, f2 * strain)
    inner = np.ones_like(k, bool)  # wall functions give the production in the others
    for wall in WALLS[tutorial]:
        inner[cells_beside(stock.files("k")[0], wall)] = False
    for limited in whole < 0, whole > k_limit, whole / nut > omega_limit:
        assert 0 < limited[inner].mean() < 1

    def implicit(rate, growth):
        return np.where(rate < 0, rate * growth, rate)

    for_k = implicit(np.minimum(whole, k_limit), new_k / k) - np.minimum(linear, k_limit)
    for_k = inner * for_k + implicit(k_source, new_k / k)
    growth, compression = new_omega / omega, -2 / 3 * omega * coupled.cells("expansion")
    for_omega = gamma * (
        implicit(beta * np.minimum(whole / nut, omega_limit), growth)
        - np.minimum(linear / nut, omega_limit)
        + implicit(beta * compression, growth)
        - implicit(compression, growth)
    )
    new_rho = coupled.cells("rho") if compressible else 1
    stock.add_sources(U=force, k=new_rho * for_k, omega=new_rho * for_omega)
    stock.go_on(1)
    stock.solve()
    assert_same(coupled, stock, 1e-9)

    for name, added in ("R", six(a)), (stress, new_rho * six(a)):
        ours, theirs = (case.cells(f"turbulenceProperties:{name}") for case in (coupled, stock))
        assert distance(ours - theirs, added) < 1e-8, name
    assert distance(coupled.cells("anisotropy"), six(a)) < 1e-14
    for wall in WALLS[tutorial]:
        ours, theirs = (values(case.files("wallShearStress")[0], wall) for case in (coupled, stock))
        assert distance(ours, theirs) < 1e-9

    # Post-processing has no run, and takes the anisotropy from its file.
    during = coupled.cells("turbulenceProperties:R")
    coupled.files("turbulenceProperties:R")[0].unlink()
    coupled.utility(coupled.solver, "-postProcess", "-latestTime", "-func", "turbulenceFields(R)")
    assert distance(coupled.cells("turbulenceProperties:R"), during) < 1e-9


def test_strong_sinks_leave_k_and_omega_positive_without_bounding(foam, tmp_path):
    case = Ras(foam, tmp_path / "case", steps=10)
    case.amend("system/fvSchemes", UPWIND)
    case.amend("system/fvSchemes", "laplacianSchemes { default Gauss linear uncorrected; }")
    case.amend("system/fvSolution", EXACT_SOLVES)
    sinks = Programme(
        "closure",
        lambda k, omega: {"kSource": -3 * k * omega, "beta": np.full_like(k, -2)},
        {"k": 1, "omega": 1},
        {"kSource": 1, "beta": 1},
    )
    assert "bounding" not in case.solve(sinks).stdout
    assert 0 < case.cells("k").min() < 1e-4  # of 0.375


def remembering():
    """Every output depends on the flow, and on its own last value."""

    def model(gradU, k, omega, nut, beta, kSource, anisotropy):
        k, omega, nut = (np.reshape(each, (-1, 1)) for each in (k, omega, nut))
        g = gradU / (np.linalg.norm(gradU, axis=1, keepdims=True) + omega)
        square = (g.reshape(-1, 3, 3) @ g.reshape(-1, 3, 3).swapaxes(1, 2)).reshape(-1, 9)
        return {
            "beta": (np.reshape(beta, (-1, 1)) + 1 + g[:, 3:4]) / 2,
            "kSource": (np.reshape(kSource, (-1, 1)) + 0.05 * nut * omega**2 * g[:, :1]) / 2,
            "anisotropy": (anisotropy + 0.5 * k * square[:, [0, 1, 2, 4, 5, 8]]) / 2,
        }

    return Programme("closure", model, {"gradU": 9, "k": 1, "omega": 1, "nut": 1, **WIDTHS}, WIDTHS)


def test_three_ranks_of_which_one_has_no_cells(foam, tmp_path):
    serial = Ras(foam, tmp_path / "serial", tutorial=CAVITY, steps=2)
    serial.amend("system/fvSolution", EXACT_SOLVES)
    # With limiters, or with blended diffusivities, even the stock model depends on the partition.
    serial.amend("system/fvSchemes", UPWIND)
    serial.choose("longshipSST", "alphaK1 1; alphaOmega1 0.856;")
    parallel = serial.copy("parallel")
    ranks = np.repeat([[0], [2]], 18, axis=0)
    parallel.amend("constant/ranks", header("labelList", "ranks") + listed(ranks))
    parallel.amend(
        "system/decomposeParDict",
        header("dictionary", "decomposeParDict")
        + 'numberOfSubdomains 3; method manual; coeffs { dataFile "ranks"; }',
    )
    parallel.utility("decomposePar")
    parallel.ranks = 3
    serial.solve(remembering()), parallel.solve(remembering())
    parallel.utility("reconstructPar")
    parallel.ranks = 1
    assert_same(parallel, serial, 1e-9, [*FLOW, *WIDTHS])


def test_a_restart_gives_what_an_unbroken_run_gives(foam, tmp_path):
    unbroken = Ras(foam, tmp_path / "unbroken", steps=6, ranks=2)
    unbroken.amend("system/controlDict", "writeInterval 3; startFrom latestTime;")
    unbroken.solve(remembering())
    restarted = unbroken.copy("restarted")
    shutil.rmtree(restarted.folder / "run")
    for file in restarted.files("k"):
        shutil.rmtree(file.parent)
    restarted.solve(remembering())
    assert_same(restarted, unbroken, 1e-12, [*FLOW, *WIDTHS])


def test_a_restart_drops_an_output_that_the_programme_no_longer_has(foam, tmp_path):
    coupled = Ras(foam, tmp_path / "coupled")
    coupled.solve(remembering())
    coupled.go_on(3)
    stock = coupled.copy("stock")
    stock.choose("kOmegaSST")
    shutil.rmtree(coupled.folder / "run")
    stock.solve(), coupled.solve(constants(kSource=0.0))
    assert_same(coupled, stock, 1e-12)
    assert not any(coupled.files(name)[0].exists() for name in ("beta", "anisotropy"))


def test_declined_cells_and_outputs_that_a_bypass_omits_are_neutral(foam, tmp_path):
    case = Ras(foam, tmp_path / "case", entries="status answer;", steps=10)
    case.amend("system/controlDict", "writeInterval 1;")
    model = constants(beta=1.2, kSource=5.0, anisotropy=0.01).model
    bypass = Bypass("k", below=0.2, fill={"kSource": 1.0})
    inputs = {"k": Field(1, valid=(None, 0.5))}
    case.solve(Programme("closure", model, inputs, WIDTHS, bypass=[bypass]))

    k = case.cells("k", 9)[:, 0]  # every cell began at 0.375, which the model answers
    expected = [
        (k < 0.2, CellStatus.BYPASS, 1, 1, 0),
        ((k > 0.2) & (k < 0.5), CellStatus.MODEL, 1.2, 5, 0.01),
        (k > 0.5, CellStatus.DECLINED, 1, 0, 0),
    ]
    got = np.hstack([*map(case.cells, ["answer", "beta", "kSource"]), case.cells("anisotropy")])
    for cells, *row in expected:
        assert cells.any()
        assert (got[cells][:, [0, 1, 2, 4]] == row).all()


def test_exact_answers_are_recorded_and_the_model_can_be_updated(foam, tmp_path):
    case = Ras(foam, tmp_path / "case", steps=10**6)
    case.amend("system/fvSolution", "SIMPLE { residualControl { p 0; } }")
    case.function('type abort; libs (utilityFunctionObjects); file "<case>/end"; action writeNow;')
    exact = Programme("exact", lambda y: 1 + y, {"y": 1}, {"beta": 1})

    def giving(beta):
        inputs = {"y": Field(1, valid=(0.005, None))}
        extras = {"exact": exact, "record": Record(500)}
        return Programme("closure", lambda y: 0 * y + beta, inputs, {"beta": 1}, **extras)

    giving(0.9).save(case.folder / "next.h5")
    log = case.folder / "log"
    with log.open("w") as output:
        solver = subprocess.Popen(
            case.command(giving(1.1)), cwd=case.folder, env=foam.environment, stdout=output
        )
    try:
        deadline = time.monotonic() + 120
        while "ExecutionTime" not in log.read_text():
            assert solver.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        case.utility(*LONGSHIP, "update", "run", "closure", "next.h5")
        (case.folder / "end").touch()
        assert solver.wait(120) == 0
    finally:
        solver.terminate()
        solver.wait(60)

    (written,) = case.folder.glob("*/beta")
    beta = values(written)
    assert ((beta == 0.9) | ((beta > 1) & (beta < 1.005))).all() and np.median(beta) == 0.9
    samples = read_samples(case.folder / "run", "closure")
    assert len(samples) == 500
    np.testing.assert_array_equal(samples.outputs["beta"], 1 + samples.inputs["y"])


@pytest.mark.parametrize(
    ("entries", "outputs", "message"),
    [
        ("", ["other"], "needs an output named beta or kSource or anisotropy"),
        ("", ["beta", "nut"], "works out 'nut' itself"),
        ("", ["beta", "k_source"], "'k_source' would have no effect. Name it kSource"),
        ("turbulence off;", ["beta"], "no effect while `turbulence` is off"),
        ("kOmegaSSTCoeffs { a1 0.4; }", ["beta"], "Rename it `longshipSSTCoeffs`"),
    ],
)
def test_what_would_have_no_effect_is_an_error(foam, tmp_path, entries, outputs, message):
    case = Ras(foam, tmp_path / "case", entries=entries)
    assert message in case.fail(constants(**dict.fromkeys(outputs, 1.0)))


def test_a_solver_with_its_own_stress_is_refused_an_anisotropy(foam, tmp_path):
    case = Ras(foam, tmp_path / "case", tutorial=CAVITY)
    case.solver = "rhoCentralFoam"
    case.amend("constant/thermophysicalProperties", "thermoType { energy sensibleInternalEnergy; }")
    schemes = "divSchemes { default Gauss linear; } interpolationSchemes { default linear; }"
    case.amend("system/fvSchemes", schemes)
    solver = "solver smoothSolver; smoother GaussSeidel;"
    case.amend("system/fvSolution", f'solvers {{ ".*" {{ {solver} }} }}')
    assert "would not reach its momentum" in case.fail(constants(anisotropy=0.0))


def test_the_benchmarks_network_is_compiled_and_reaches_the_solver(foam, tmp_path):
    case = Ras(foam, tmp_path / "case")
    case.amend("system/controlDict", "writeInterval 1;")
    case.field_function("gradient", "type grad; field U; result slope;")
    case.solve(tensor_basis(tmp_path / "network.onnx"))
    report = json.loads((case.folder / "run/report.json").read_text())
    assert "fused" in report["hosts"][0]["backends"]["tensor_basis"]
    inputs = {
        "gradU": case.cells("slope").reshape(-1, 3, 3),
        **{name: case.cells(name, 4).reshape(-1, 1, 1) for name in ("k", "omega")},
    }
    session = onnxruntime.InferenceSession(tmp_path / "network.onnx")
    (wanted,) = session.run(None, {name: v.astype(np.float32) for name, v in inputs.items()})
    assert distance(case.cells("anisotropy"), six(wanted)) < 1e-5


def test_the_tutorial_improves_the_stresses(foam, tmp_path):
    pytest.importorskip("torch")
    printed = foam.succeed("bash", JOBS / "18_sst.sh", tmp_path / "work", 30).stdout
    stock, corrected = map(int, re.findall(r"differs from the reference's by (\d+)%", printed))
    assert corrected < 0.95 * stock  # 59 and 67, since the flows are still far from converged
