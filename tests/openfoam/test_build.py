"""`longship openfoam`. All but the first test need no OpenFOAM."""

import os
import subprocess

import pytest
from support.openfoam import LONGSHIP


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
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("WM_", "FOAM_"))}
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


def test_the_launcher_is_of_openfoams_mpi(standard, tmp_path):
    mpirun = tmp_path / "site mpi/bin/mpirun"
    mpirun.parent.mkdir(parents=True)
    mpirun.touch(0o755)
    done = openfoam({**standard, "MPI_ARCH_PATH": str(mpirun.parents[1])}, "launcher")
    assert done.stdout == f"'{mpirun}'\n"


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"WM_PROJECT_DIR": ""}, "No OpenFOAM is active"),
        ({"WM_PROJECT_VERSION": "12"}, "is version '12'"),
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
