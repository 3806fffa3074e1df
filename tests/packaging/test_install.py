"""Each way to install, for real: a new environment, packages from the index, then the demo."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.compiled_jobs import JOBS, check_mixtures, check_rod, instructions, needs

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]


def run(*command, cwd, succeeds=True, **variables):
    """Runs as a stranger would, with nothing of this checkout or its environment in reach."""
    ours = ("PYTHONPATH", "VIRTUAL_ENV", "MAKEFLAGS", "MAKELEVEL", "VENV", "RANKS")
    folders = [folder for folder in os.get_exec_path() if Path(folder) != Path(sys.prefix, "bin")]
    env = {name: value for name, value in os.environ.items() if name not in ours}
    env |= {"PATH": os.pathsep.join(folders), **variables}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done


def clone(folder):
    """A new repository of what a commit of the working tree would hold."""
    listing = run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).stdout
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    run("git", *identity, "commit", "--message", "All", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    source = clone(tmp_path_factory.mktemp("source"))
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=source)
    shutil.rmtree(source)
    return folder


@pytest.fixture
def venv(tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    yield tmp_path / "venv"
    shutil.rmtree(tmp_path / "venv")


def install(venv, requirement, cwd):
    run(venv / "bin/pip", "install", "--no-compile", requirement, cwd=cwd)


def check_demo(venv, cwd, **variables):
    result = json.loads(run(venv / "bin/longship", "demo", "--json", cwd=cwd, **variables).stdout)
    assert result["ranks"] == 2
    assert result["backend"].startswith("fused")
    assert result["error"] < 0.02
    assert (cwd / result["data"]).is_file()
    return result


def test_pip_install_of_a_checkout(venv, tmp_path):
    source = clone(tmp_path / "source")
    install(venv, ".[mpich]", cwd=source)
    # Here the checkout's own longship/, which has no compiled core, must not be imported.
    check_demo(venv, source)
    shutil.rmtree(source)
    activated = f"{venv / 'bin'}{os.pathsep}{os.defpath}"
    assert check_demo(venv, tmp_path, PATH=activated, VIRTUAL_ENV=str(venv))["picture"] is None


@pytest.fixture(scope="module")
def wheel(dist, tmp_path_factory):
    """An environment with the wheel and MPICH, and what the demo said before MPICH was there."""
    folder = tmp_path_factory.mktemp("wheel")
    venv, (file,) = folder / "venv", dist.glob("*.whl")
    run(sys.executable, "-m", "venv", venv, cwd=folder)
    install(venv, file, cwd=folder)
    # A machine's own MPI is put out of reach.
    no_mpi = {"cwd": folder, "PATH": str(folder), "MPI4PY_LIBMPI": str(folder / "libmpi.so")}
    refused = run(venv / "bin/longship", "demo", succeeds=False, **no_mpi)
    install(venv, f"{file}[mpich]", cwd=folder)
    yield SimpleNamespace(venv=venv, refused=refused)
    shutil.rmtree(venv)


def test_wheel_without_mpi_then_with_it(wheel, tmp_path):
    assert list(wheel.venv.glob("lib/*/site-packages/longship/include/longship_backend.h"))
    assert wheel.refused.returncode == 1
    assert "pip install" in wheel.refused.stderr
    assert "mpich" in wheel.refused.stderr
    assert "Traceback" not in wheel.refused.stderr
    check_demo(wheel.venv, tmp_path)


def shell(venv, folder, *lines):
    (folder / "jobs").symlink_to(JOBS)
    activated = os.pathsep.join([str(venv / "bin"), os.environ["PATH"]])
    return run("bash", "-ec", "\n".join(lines), cwd=folder, PATH=activated).stdout


def test_the_c_job_against_the_wheel(wheel, tmp_path):
    printed = shell(wheel.venv, tmp_path, *instructions("07_heat.c"), "ldd heat")
    assert f"liblongship.so => {wheel.venv}/" in printed
    assert check_rod(tmp_path / "rod.txt") == 2000


@needs("gfortran")
def test_the_fortran_job_against_the_wheel(wheel, tmp_path):
    printed = shell(wheel.venv, tmp_path, *instructions("08_reactors.f90"), "ldd reactors")
    assert f"liblongship.so => {wheel.venv}/" in printed
    assert check_mixtures(tmp_path / "mixtures.txt") == 500


@needs("gfortran", "cmake", "pkg-config")
def test_the_wheels_cmake_and_pkg_config_files(wheel, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.19)
        project(reactors Fortran)
        find_package(Longship REQUIRED)
        add_executable(reactors jobs/08_reactors.f90)
        target_link_libraries(reactors Longship::Fortran)
    """)
    printed = shell(
        wheel.venv,
        tmp_path,
        'cmake -B build -DLongship_DIR="$(longship config --cmake-dir)"',
        "cmake --build build",
        'export PKG_CONFIG_PATH="$(longship config --pkg-config-dir)"',
        'test -f "$(pkg-config --variable=fortran_source longship)"',
        "mpicc jobs/07_heat.c $(pkg-config --cflags --libs longship)",
        "ldd a.out build/reactors",
    )
    assert printed.count(f"liblongship.so => {wheel.venv}/") == 2


def test_sdist(venv, dist, tmp_path):
    (sdist,) = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert {
        "Makefile",
        "jobs/02_flame.py",
        "tests/native/native.mk",
        "docs/tutorials/demo.md",
    } <= held
    install(venv, f"{sdist}[mpich]", cwd=tmp_path)
    check_demo(venv, tmp_path)


def test_git_url(venv, tmp_path):
    source = clone(tmp_path / "source")
    # The pip that comes with Python 3.11 refuses a URL without a host.
    install(venv, f"longship-hpc[mpich] @ git+file://localhost{source}", cwd=tmp_path)
    shutil.rmtree(source)
    check_demo(venv, tmp_path)


def test_make_demo_in_a_fresh_clone_and_after_a_change_to_the_core(tmp_path):
    source = clone(tmp_path / "source")
    first = run("make", "demo", f"PYTHON={sys.executable}", cwd=source).stdout
    assert "fused" in first
    assert len(list(source.glob("runs/*/flame.png"))) == 1
    assert run("git", "status", "--porcelain", cwd=source).stdout == ""
    assert run("make", "core", cwd=source).stdout == ""

    with (source / "native/common/types.h").open("a") as header:
        header.write("#error the changed header was compiled\n")
    assert "changed header was compiled" in run("make", "demo", cwd=source, succeeds=False).stderr
    shutil.rmtree(source)
