"""Each way to install, for real: a new environment, packages from the index, then the demo."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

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


def test_wheel_without_mpi_then_with_it(venv, dist, tmp_path):
    (wheel,) = dist.glob("*.whl")
    install(venv, wheel, cwd=tmp_path)
    assert list(venv.glob("lib/*/site-packages/longship/include/longship_backend.h"))
    # A machine's own MPI is put out of reach.
    no_mpi = {"cwd": tmp_path, "PATH": str(tmp_path), "MPI4PY_LIBMPI": str(tmp_path / "libmpi.so")}
    refused = run(venv / "bin/longship", "demo", succeeds=False, **no_mpi)
    assert refused.returncode == 1
    assert "pip install" in refused.stderr
    assert "mpich" in refused.stderr
    assert "Traceback" not in refused.stderr

    install(venv, f"{wheel}[mpich]", cwd=tmp_path)
    check_demo(venv, tmp_path)


def test_sdist(venv, dist, tmp_path):
    (sdist,) = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert {"Makefile", "jobs/02_flame.py", "tests/native/native.mk", "docs/demo.md"} <= held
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
