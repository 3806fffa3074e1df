import json
import sys
from pathlib import Path

import pytest
from support.slurm import MPIS, PLUGIN

from longship.cli.doctor.cluster import examine_cluster
from longship.cli.doctor.machine import examine_machine
from longship.launch.mpi_library import MpiLibrary
from longship.plan import limits

NO_SLURM = {"PATH": str(Path(sys.executable).parent)}
FOR_GPUS = {"cuda", "torch-gpu", "onnx-gpu"}


def checks(site, *outside, options=(), status=0, **more):
    done = site.run(*outside, "longship", "doctor", "--json", *options, status=status, **more)
    result = json.loads(done.stdout)
    assert result["ok"] == (status == 0)
    site.until(lambda: not site.processes())
    assert not list(site.folder.iterdir())
    return {check["name"]: check for check in result["checks"]}


def test_a_workstation_needs_neither_slurm_nor_a_compiler(workstation):
    printed = workstation.run("longship", "doctor", env={**NO_SLURM, "CC": "none"}).stdout
    rows = dict(line.split()[:2] for line in printed.splitlines() if line[0] != " ")
    assert {rows.pop(name) for name in FOR_GPUS} <= {"ok", "absent"}
    assert rows == {
        **dict.fromkeys(["kernels", "python", "onnx", "mpi", "launcher", "exchange"], "ok"),
        **dict.fromkeys(["cores", "memory", "threads", "folder"], "ok"),
        **dict.fromkeys(["compiler", "slurm"], "absent"),
    }


@pytest.mark.parametrize("mpi", MPIS)
def test_inside_an_allocation_it_tries_srun(login, mpi):
    found = checks(login, "salloc", "-Q", "-n1", mpi=mpi)
    assert {found[name]["status"] for name in found.keys() - FOR_GPUS} == {"ok"}
    assert found["launcher"]["detail"].startswith(f"srun --mpi={PLUGIN[mpi]}")


@pytest.mark.parametrize("plugin", ["none", "pmix"])
def test_it_explains_a_wrong_plugin(login, plugin):
    found = checks(login, "salloc", "-Q", "-n2", env={"SLURM_MPI_TYPE": plugin}, status=1)
    assert "unset SLURM_MPI_TYPE" in found["exchange"]["remedy"]


def test_it_explains_a_missing_library(workstation):
    found = checks(workstation, env={**NO_SLURM, "MPI4PY_LIBMPI": "/no/libmpi.so"}, status=1)
    assert "/no/libmpi.so" in found["mpi"]["detail"]
    assert "pip install mpich" in found["mpi"]["remedy"]


def test_it_gives_up_on_ranks_that_hang(workstation, tmp_path_factory):
    hooks = tmp_path_factory.mktemp("hooks")
    (hooks / "sitecustomize.py").write_text(
        "import os, time\ntime.sleep(99 * ('PMI_RANK' in os.environ))"
    )
    path = f"{hooks}:{Path(__file__).parents[2]}"
    found = checks(
        workstation, options=["--timeout=1"], env={**NO_SLURM, "PYTHONPATH": path}, status=1
    )
    assert "had not ended after 1 s" in found["exchange"]["detail"]
    assert "did not start both ranks" in found["exchange"]["remedy"]


def test_it_describes_a_job_with_gpus_smt_and_a_memory_limit(login):
    job = "salloc", "-Q", "-pgpu", "-n1", "--gpus-per-task=3", "--mem=512", "srun"
    found = checks(login, *job, env={"SLURM_EXACT": "1", "LONGSHIP_STEPS_PER_NODE": "3"})
    assert {found[name]["status"] for name in found.keys() - FOR_GPUS} == {"ok"}
    assert "1 task on 1 node. A solver's step follows SLURM_EXACT" in found["job"]["detail"]
    assert found["gpus"]["detail"] == "the job has 3 on each node"
    assert "1 core, with SMT" in found["cores"]["detail"]
    assert "the Slurm job has 0.5 GiB" in found["memory"]["detail"]
    assert "allows 3 on a node" in found["steps"]["detail"]


def test_on_a_cray_it_suggests_no_wheel(workstation):
    variables = {**NO_SLURM, "MPI4PY_LIBMPI": "/no/libmpi.so", "CRAYPE_VERSION": "2.7.30"}
    remedy = checks(workstation, env=variables, status=1)["mpi"]["remedy"]
    assert "cray-mpich-abi" in remedy
    assert 'MPICC="cc -shared"' in remedy
    assert "install mpich" not in remedy


def test_on_a_cray_it_warns_of_another_mpi(monkeypatch):
    monkeypatch.setenv("CRAYPE_VERSION", "2.7.30")
    names = "MPICH Version: 5.0.2", "MPI VERSION    : CRAY MPICH version 8.1.28"
    wheel, crays = (next(examine_cluster(MpiLibrary(name, "libmpi.so"))) for name in names)
    assert (wheel.status, crays.status) == ("warn", "ok")
    assert "pip uninstall mpich" in wheel.remedy


@pytest.mark.parametrize(("used", "status"), [("0", "warn"), ("1M", "failed")])
def test_it_finds_a_disk_that_is_full_or_nearly(login, used, status):
    script = 'mount -t tmpfs -o size=1M none . && cd "$PWD" && head -c $0 /dev/zero >x; exec "$@"'
    words = "unshare", "--mount", "sh", "-c", script, used
    found = checks(login, *words, env={"MPI4PY_LIBMPI": "/no/libmpi.so"}, status=1)["folder"]
    assert found["status"] == status
    assert "Make room" in found["remedy"]


def on_this_machine(name):
    return next(finding for finding in examine_machine() if finding.name == name)


def test_it_finds_nfs_and_a_cgroup_with_few_processes_left(tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    files = {"job/pids.max": "max", "job/pids.current": "5", "pids.max": "512"}
    files |= {"pids.current": "500", "cgroup": "0::/job\n"}
    files["mountinfo"] = (
        f"2 1 8:1 / / rw - ext4 /dev/sda1 rw\n3 2 0:26 / {tmp_path} rw - cgroup2 none rw\n"
        f"4 2 0:50 / {tmp_path}/job rw - autofs none rw\n"
        f"5 4 0:51 / {tmp_path}/job rw - nfs4 a:/ rw\n"
    )
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "OWN_PROCESS", tmp_path)
    monkeypatch.chdir(tmp_path / "job")
    folder, threads = map(on_this_machine, ["folder", "threads"])
    assert (folder.status, threads.status) == ("warn", "warn")
    assert "is on nfs4" in folder.detail
    assert "allows 512 processes and threads, and 12 are left" in threads.detail


def test_it_counts_a_users_threads_against_ulimit(cluster):
    script = """if True:
        import os, resource, threading, time
        from longship.cli.doctor.machine import examine_machine
        list(examine_machine())  # so that nothing remains to be imported
        os.setuid(54321)
        resource.setrlimit(resource.RLIMIT_NPROC, (20, 20))
        for _ in range(4):
            threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        print(*examine_machine())"""
    done = cluster.run(sys.executable, "-c", script, env={"OPENBLAS_NUM_THREADS": "1"})
    assert "'warn', detail='`ulimit -u` allows 20 processes and threads, and 15 are" in done.stdout
