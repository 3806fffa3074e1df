"""An earlier release's examples, binaries and files, against this checkout.

`make test-release` builds the release and runs this file, which pytest does not collect by itself.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.compiled_jobs import check_mixtures, check_rod, needs
from support.openfoam import distance, openfoam_environment, values
from support.slurm import mpi_environment

from longship import Longship, Programme

ROOT, RELEASE = Path(__file__).parents[2], Path(os.environ["LONGSHIP_TEST_RELEASE"])

pytestmark = pytest.mark.timeout(600)


def shell(package, folder, variables=None):
    def run(*lines, status=0):
        done = subprocess.run(
            ["bash", "-ec", "\n".join(lines)],
            cwd=folder,
            env=(variables or mpi_environment("mpich")) | {"PYTHONPATH": str(package)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=500,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def then(tmp_path):
    """Runs shell commands with the release's Longship, beside the release's jobs/."""
    (tmp_path / "jobs").symlink_to(RELEASE / "jobs")
    return shell(RELEASE, tmp_path)


@pytest.fixture
def now(then, tmp_path):
    """Runs them in the same folder, with this checkout's."""
    return shell(ROOT, tmp_path)


def outputs(run, node):
    return json.loads((run / "result.json").read_text())["nodes"][node]["outputs"]


def test_each_side_has_its_own_longship(then, now):
    assert then("longship config --cflags").startswith(f"-I{RELEASE}/native")
    assert now("longship config --cflags").startswith(f"-I{ROOT}/native")


@pytest.mark.parametrize("job", ["01_first_exchange", "03_table", "05_plugin", "06_transport"])
def test_a_driver_prints_what_it_did_and_its_old_run_is_read(job, then, now):
    if job == "05_plugin":
        then(re.search("^cc .*", (RELEASE / f"jobs/{job}.py").read_text(), re.M)[0])
    command = f"mpiexec -n 2 python jobs/{job}.py"
    assert then(command) == now(command).replace("runs/0002", "runs/0001") != ""
    assert json.loads(now("longship report runs/0001 --json"))["status"] == "ok"


def test_the_flame_burns_as_fast(then, now):
    command = "python jobs/02_flame.py --steps 300"
    old, new = (float(re.search(r"speed: (\S+)", run(command))[1]) for run in (then, now))
    assert new == pytest.approx(old, rel=1e-5)


def test_a_checkpoint_is_resumed(then, now):
    then("python jobs/04_state.py")
    assert now("python jobs/04_state.py") == f"tau = {1 - 0.98**100:.6f} after 100 steps\n"


@needs("gfortran")
@pytest.mark.parametrize(
    ("source", "solver", "file", "check"),
    [
        ("07_heat.c", "heat", "conductivity.h5", check_rod),
        ("08_reactors.f90", "reactors", "kinetics.h5", check_mixtures),
    ],
)
def test_a_solver_is_not_built_again(source, solver, file, check, then, now, tmp_path):
    """The old binary goes on from its own state, with the old programme file."""
    opening = (RELEASE / "jobs" / source).read_text().replace("\\\n!", "").splitlines()[:8]
    save, build, run = re.findall(r"^(?: \*|!) {5}(.*)", "\n".join(opening), re.M)
    run = run.partition(" -- ")[0] + f" -- ./{solver}"
    assert f"=> {RELEASE}/" in then(save, build, f"{run} 100 state.txt", f"ldd {solver}")
    # The release is still installed, and the binary's run path names it.
    now(f"{run} 200 state.txt")
    assert check(tmp_path / "state.txt") == 200
    # As after an upgrade in place, under the user's own script.
    now(f"LD_LIBRARY_PATH={ROOT}/longship/lib LONGSHIP_PROGRAMME={file} ./{solver} 300 state.txt")
    assert check(tmp_path / "state.txt") == 300
    now(save, build, f"{run} 400 state.txt")
    assert check(tmp_path / "state.txt") == 400


MODELS = """
import numpy as np, torch
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor
from longship import Plugin, Programme, StatefulEngineBackend

class Doubler(StatefulEngineBackend):
    def initialise(self, cell_count):
        return {"calls": np.zeros(cell_count)}
    def advance(self, state, inputs, step):
        return 2 * inputs, state

module, x = torch.nn.Linear(1, 1, bias=False), np.array([[300.0], [400]])
torch.nn.init.constant_(module.weight, 2)
torch.jit.script(module).save("double.pt")
models = {
    "function": lambda x: 2 * x,
    "stateful": Doubler(),
    "estimator": LinearRegression().fit(x, 2 * x),
    "tree": DecisionTreeRegressor().fit(x, 2 * x),
    "module": module,
    "script": "double.pt",
    "plugin": Plugin("libsutherland.so", config="As=1.458e-6 Ts=110.4"),
}
for name, model in models.items():
    Programme(name, model, {"T": 1}, {"mu": 1}).save(f"{name}.h5")
"""


def test_programme_files_that_hold_code(then, tmp_path):
    """These suit only one Python, torch or processor, so no stored sample has them."""
    pytest.importorskip("torch")
    (tmp_path / "save.py").write_text(MODELS)
    build = "cc -shared -fPIC $(longship config --cflags) jobs/05_plugin.c -o libsutherland.so -lm"
    then(build, "python save.py", "rm libsutherland.so double.pt")
    programmes = [Programme.load(path) for path in tmp_path.glob("*.h5")]
    assert len(programmes) == 7
    T = np.array([300.0, 400])
    with Longship.launch(programmes, run_dir=tmp_path / "run") as ship:
        for name in (each.name for each in programmes):
            ship.exchange(name, {"T": T, "mu": (mu := np.zeros(2))})
            expected = 1.458e-6 * T**1.5 / (T + 110.4) if name == "plugin" else 2 * T
            np.testing.assert_allclose(mu, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("job", "pause"),
    [("10_workflow.py --input size=0.01", "integrate"), ("13_schema.xml", "total")],
)
def test_a_paused_workflow_is_resumed(job, pause, then, now, tmp_path):
    then(f"longship workflow run jobs/{job} --run-dir whole")
    then(f"longship workflow run jobs/{job} --run-dir paused --break {pause}", status=75)
    now("longship workflow resume paused")
    old, new = (
        json.loads((tmp_path / f"{n}/result.json").read_text()) for n in ("whole", "paused")
    )
    assert new["nodes"] == old["nodes"] != {}


def test_the_optimiser(now, tmp_path):
    now("longship workflow run jobs/11_optimiser.py --run-dir run")
    assert outputs(tmp_path / "run", "fit")["algoResult"] == pytest.approx([0.7, 5], abs=1e-3)


def test_the_calibration_goes_on_from_the_old_measurement(then, now, tmp_path):
    then("longship workflow run jobs/12_calibration.py --run-dir run --break calibrate", status=75)
    now("longship workflow resume run")
    assert outputs(tmp_path / "run", "calibrate")["algoResult"] == pytest.approx(0.42, abs=1e-3)


def test_the_template(then, now, tmp_path):
    then("longship workflow run jobs/14_template.yaml --run-dir old")
    now("longship workflow run jobs/14_template.yaml --run-dir new")
    old, new = (outputs(tmp_path / run, "outputs") for run in ("old", "new"))
    assert old and new == pytest.approx(old, rel=1e-5)


def test_the_retraining(now, tmp_path):
    now("longship workflow run jobs/15_retraining.py --run-dir run")
    before = outputs(tmp_path / "run", "retraining.widen")["error_before"]
    assert outputs(tmp_path / "run", "retraining.flame")["error"] < before / 5


@pytest.mark.usefixtures("then")
def test_the_openfoam_adapter_is_not_built_again(tmp_path):
    variables, libraries = openfoam_environment(), tmp_path / "lib"
    search = f"{libraries}:{variables.get('LD_LIBRARY_PATH', '')}"
    variables.update(FOAM_USER_LIBBIN=str(libraries), LD_LIBRARY_PATH=search)
    shell(RELEASE, tmp_path, variables)("bash jobs/09_openfoam.sh work 10")
    case = tmp_path / "work/coupled"
    (case / "0.0001").rename(case / "old")
    shell(ROOT, case, variables)("longship run -n 1 --programme ../closure.h5 -- pisoFoam")
    assert distance(values(case / "0.0001/nut"), values(case / "old/nut")) < 1e-3
