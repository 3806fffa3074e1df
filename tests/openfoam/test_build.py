"""`longship openfoam`. All but the first test need no OpenFOAM."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.openfoam import LONGSHIP

INHERITED = "WM_", "FOAM_", "SLURM_", "SRUN_"


def test_a_second_build_compiles_nothing(foam):
    again = foam.succeed(*LONGSHIP, "openfoam", "build")
    assert again.stdout == "libs (longshipFoam);\n"
    assert "Compiling" not in again.stderr


@pytest.fixture
def standard(tmp_path):
    """The variables and folders that etc/bashrc of a standard installation gives."""
    (tmp_path / "foam/src/finiteVolume/lnInclude").mkdir(parents=True)
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\nfor last; do :; done; printf "%s\\n" "$@" > "$last"\n')
    compiler.chmod(0o755)
    return {
        "WM_PROJECT_DIR": f"{tmp_path}/foam",
        "WM_PROJECT_VERSION": "v2412",
        "WM_PRECISION_OPTION": "SP",
        "WM_LABEL_SIZE": "64",
        "FOAM_LIBBIN": f"{tmp_path}/foam/platforms/lib",
        "FOAM_USER_LIBBIN": f"{tmp_path}/user/lib",
        "CXX": str(compiler),
    }


def openfoam(variables, *words):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(INHERITED)}
    return subprocess.run(
        [*LONGSHIP, "openfoam", *words],
        env={**kept, **variables},
        capture_output=True,
        text=True,
        timeout=60,
    )


def test_a_standard_installation_sets_the_flags(standard, tmp_path):
    done = openfoam(standard, "build", "--output", tmp_path / "out")
    assert done.stdout == f'libs ("{tmp_path}/out/liblongshipFoam.so");\n', done.stderr
    given = set((tmp_path / "out/liblongshipFoam.so").read_text().splitlines())
    assert {"-DOPENFOAM=2412", "-DWM_SP", "-DWM_LABEL_SIZE=64"} < given
    assert {f"{tmp_path}/foam/src/OpenFOAM/lnInclude", f"-L{tmp_path}/foam/platforms/lib"} < given


def site(standard, tmp_path, description, programs):
    """OpenFOAM on an MPI that has that description. Of all launchers, only `programs` exist."""
    library, foam = tmp_path / "site mpi/lib/libmpi.so", Path(standard["FOAM_LIBBIN"])
    source = f"""#include <string.h>
    void MPI_Get_library_version(char *text, int *length) {{ strcpy(text, "{description}"); }}"""
    for file in library, foam / "libOpenFOAM.so", *(tmp_path / name for name in programs):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o755)
    for output, text, needed in (library, source, []), (foam / "libOpenFOAM.so", "", [library]):
        command = ["cc", "-shared", "-fPIC", "-o", output, "-Wl,--no-as-needed", *needed]
        text = text if description else ""
        subprocess.run([*command, "-xc", "-"], input=text, text=True, check=True, timeout=60)
    path = f"{Path(sys.executable).parent}:{tmp_path}/bin"  # the first has Longship's mpiexec
    return {**standard, "PATH": path, "MPI_ARCH_PATH": f"{tmp_path}/arch"}


JOB = {"SLURM_JOB_ID": "7"}
SRUN = "--kill-on-bad-exit --disable-status --export=ALL"


@pytest.mark.parametrize(
    ("mpi", "programs", "variables", "options", "wanted"),
    [
        ("MPICH", ["site mpi/bin/mpirun", "bin/mpiexec"], {}, [], "'{}/site mpi/bin/mpirun'"),
        ("MPICH", ["arch/bin/mpiexec", "bin/mpiexec", "bin/srun"], {}, [], "{}/arch/bin/mpiexec"),
        ("Open MPI", ["bin/mpirun"], JOB, [], "{}/bin/mpirun"),
        ("Open MPI", ["bin/mpirun", "bin/srun"], JOB, [], f"srun --mpi=pmix {SRUN}"),
        ("Open MPI", ["bin/mpirun", "bin/srun"], JOB, ["--launcher=mpiexec"], "{}/bin/mpirun"),
        ("MPICH", ["bin/mpirun", "bin/srun"], {}, ["--launcher=srun"], f"srun --mpi=pmi2 {SRUN}"),
        ("CRAY MPICH", ["bin/srun"], {}, [], f"srun --mpi=cray_shasta {SRUN}"),
        (
            "MPICH",
            ["bin/srun"],
            {**JOB, "SLURM_STEP_ID": "0", "SLURM_MPI_TYPE": "pmix_v4", "SRUN_CPUS_PER_TASK": "2"},
            [],
            f"srun --mpi=pmix_v4 {SRUN} --overlap --mem=0 --cpus-per-task=2",
        ),
    ],
)
def test_the_launcher_is_of_openfoams_mpi(
    standard, tmp_path, mpi, programs, variables, options, wanted
):
    done = openfoam(site(standard, tmp_path, mpi, programs) | variables, "launcher", *options)
    assert done.stdout == wanted.format(tmp_path) + "\n", done.stderr


@pytest.mark.parametrize(
    ("mpi", "programs", "options", "message"),
    [
        ("MPICH", [], [], "has no mpiexec or mpirun, and neither is on PATH, nor is srun"),
        ("MPICH", ["bin/srun"], ["--launcher=mpiexec"], "Use srun"),
        ("", ["bin/mpirun"], [], "libOpenFOAM.so loads none"),
    ],
)
def test_without_a_launcher_it_says_why(standard, tmp_path, mpi, programs, options, message):
    done = openfoam(site(standard, tmp_path, mpi, programs), "launcher", *options)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"WM_PROJECT_DIR": ""}, "No OpenFOAM is active"),
        ({"WM_PROJECT_VERSION": "12"}, "is version '12'"),
        ({"WM_PROJECT_VERSION": "v1906"}, "releases since v1912"),
        ({"WM_PROJECT_DIR": "/nowhere"}, "headers are in neither /nowhere/src"),
        ({"CXX": "no-such-compiler"}, "Cannot run the compiler 'no-such-compiler'"),
        ({"CXX": "false"}, "did not compile (status 1)"),
        ({"CXXFLAGS": "'"}, "CXXFLAGS is not a list of shell words"),
        ({"FOAM_USER_LIBBIN": "/dev/null/lib"}, "Name another folder with --output"),
    ],
)
def test_a_failed_build_says_why_and_keeps_the_old_library(standard, tmp_path, changed, message):
    old = tmp_path / "user/lib/liblongshipFoam.so"
    old.parent.mkdir(parents=True)
    old.write_text("old")
    done = openfoam({**standard, **changed}, "build")
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert [file.read_text() for file in old.parent.iterdir()] == ["old"]
