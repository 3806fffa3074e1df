"""A real OpenFOAM: the active one, or the conda environment that LONGSHIP_TEST_OPENFOAM names."""

import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from longship.bench.cases.openfoam.pitz_daily import STEP_SECONDS, TUTORIAL, amend, copy_case
from longship.openfoam import Installation

LONGSHIP = [sys.executable, "-m", "longship"]
FLAME = "combustion/reactingFoam/laminar/counterFlowFlame2D"
_ACTIVATE = '. "$CONDA_PREFIX/etc/conda/activate.d/openfoam_activate.sh" && env -0'


def openfoam_environment():
    """Skips the test without an OpenFOAM."""
    variables = dict(os.environ)
    if prefix := variables.get("LONGSHIP_TEST_OPENFOAM"):
        variables.update(CONDA_PREFIX=prefix, PATH=f"{prefix}/bin:{variables['PATH']}")
        listed = subprocess.check_output(["bash", "-c", _ACTIVATE], env=variables, timeout=60)
        variables = dict(item.split("=", 1) for item in os.fsdecode(listed).split("\0") if item)
    elif "WM_PROJECT_DIR" not in variables:
        pytest.skip("no OpenFOAM is active, and LONGSHIP_TEST_OPENFOAM names no conda environment")
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    return {**variables, "HYDRA_IFACE": "lo", "FI_PROVIDER": "tcp"}


class Foam:
    """OpenFOAM, with the adapter built into a folder of the test's."""

    def __init__(self, libraries):
        self.environment = openfoam_environment()
        search = [str(libraries), *filter(None, [self.environment.get("LD_LIBRARY_PATH")])]
        self.environment.update(
            FOAM_USER_LIBBIN=str(libraries), LD_LIBRARY_PATH=":".join(search), CXXFLAGS="-Werror"
        )
        self.installation = Installation.active(self.environment)
        # By its path, because a bare name would first find one inside the installation.
        build = *LONGSHIP, "openfoam", "build", "--output", libraries
        self.libs = self.succeed(*build, limit=900).stdout
        self.launcher = self.succeed(*LONGSHIP, "openfoam", "launcher").stdout.strip()

    def run(self, *command, cwd=None, limit=240):
        return subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=limit,
        )

    def succeed(self, *command, **options):
        done = self.run(*command, **options)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        return done


class Case:
    """A tutorial, by default pitzDaily. A coarse one has a ninth of the cells."""

    def __init__(self, foam, folder, les, steps=5, ranks=1, coarse=True, tutorial=TUTORIAL):
        self.foam, self.folder, self.steps, self.ranks = foam, folder, steps, ranks
        copy_case(foam.installation, folder, steps, tutorial)
        self.solver = tutorial.split("/")[1]
        if les is not None:
            self.amend("constant/turbulenceProperties", f"LES {{ {les} }}")
        if not (folder / "0").exists():
            (folder / "0.orig").rename(folder / "0")
        self.amend("system/controlDict", f"adjustTimeStep no; {foam.libs}")
        if coarse:
            blocks = folder / "system/blockMeshDict"
            blocks.write_text(re.sub(r"\((\d\d+) (\d\d+) 1\)", _a_third, blocks.read_text()))
        self.utility("blockMesh")

    def amend(self, dictionary, entries):
        amend(self.folder / dictionary, entries)

    def function(self, settings, name="coupled"):
        self.amend("system/controlDict", f"functions {{ {name} {{ {settings} }} }}")

    def utility(self, *command):
        return self.foam.succeed(*command, cwd=self.folder)

    def decompose(self):
        (self.folder / "system/decomposeParDict").write_text(
            "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }\n"
            f"numberOfSubdomains {self.ranks}; method simple;\n"
            f"coeffs {{ n ({self.ranks} 1 1); }}\n"
        )
        self.utility("decomposePar")

    def command(self, *programmes, options=()):
        """Decomposes if need be. Without programmes, the solver runs with no Longship."""
        solver = [self.solver]
        if self.ranks > 1:
            solver.append("-parallel")
            if not (self.folder / "processor0").exists():
                self.decompose()
        if not programmes:
            launch = [*shlex.split(self.foam.launcher), "-n", str(self.ranks)]
            return [*launch, *solver] if self.ranks > 1 else solver
        words = [*LONGSHIP, "run", "-n", str(self.ranks), "--run-dir", "run", *options]
        for programme in programmes:
            programme.save(self.folder / f"{programme.name}.h5")
            words += ["--programme", f"{programme.name}.h5"]
        if self.ranks > 1:
            words += ["--solver-launcher", self.foam.launcher]
        return [*words, "--", *solver]

    def solve(self, *programmes, options=()):
        return self.utility(*self.command(*programmes, options=options))

    def fail(self, *programmes):
        """Everything that it printed, on one line."""
        done = self.foam.run(*self.command(*programmes), cwd=self.folder)
        assert done.returncode == 1, done.stdout[-3000:] + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    def files(self, name, step=None):
        """One a rank."""
        time = f"{(self.steps if step is None else step) * STEP_SECONDS:g}"
        parts = [f"processor{rank}" for rank in range(self.ranks)] if self.ranks > 1 else ["."]
        return [self.folder / part / time / name for part in parts]

    def cells(self, name, step=None):
        return np.concatenate([values(file) for file in self.files(name, step)])

    def every_cell(self, name, step=None):
        """The same, with a row for each cell of a field that is uniform on some rank."""
        parts = []
        for file in self.files(name, step):
            owners = (file.parents[1] / "constant/polyMesh/owner").read_text()
            count, rows = int(re.search(r"nCells: *(\d+)", owners)[1]), values(file)
            parts.append(np.broadcast_to(rows, (count, rows.shape[1])))
        return np.concatenate(parts)


def _a_third(counts):
    return f"({int(counts[1]) // 3} {int(counts[2]) // 3} 1)"


def values(file, patch=None):
    """An ASCII field's cells, or one patch's faces: a row each, or a single row if uniform."""
    start = rf"\b{patch}\s*{{[^}}]*?\bvalue" if patch else "internalField"
    uniform, count, listed = re.search(
        rf"{start}\s+(?:(uniform)|nonuniform\s+List<\w+>\s+(\d+))([^;]*);", file.read_text()
    ).groups()
    numbers = np.array(re.sub(r"[()]", " ", listed).split(), dtype=float)
    return numbers.reshape(1 if uniform else int(count), -1)


def cells_beside(field, patch):
    """The cell behind each face of a patch, from the mesh of the case that holds the field."""
    mesh = field.parents[1] / "constant" / "polyMesh"
    entry = re.search(rf"\b{patch}\s*{{([^}}]*)", (mesh / "boundary").read_text())[1]
    start, count = (int(re.search(rf"{key}\s+(\d+)", entry)[1]) for key in ("startFace", "nFaces"))
    owners = re.search(r"^\(([\d\s]*)\)", (mesh / "owner").read_text(), re.MULTILINE)[1].split()
    return np.array(owners[start : start + count], dtype=int)


def distance(got, wanted):
    """Relative L2."""
    assert got.shape == wanted.shape
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def together(*calls):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]
