"""`longship doctor`"""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict

import click

from longship._native.backends.fused import available_kernels, chosen_kernel
from longship.cli.common.jobs import launcher_option
from longship.cli.common.options import json_option
from longship.cli.doctor import trial
from longship.cli.doctor.cluster import examine_cluster
from longship.cli.doctor.devices import examine_devices
from longship.cli.doctor.finding import Finding, failed
from longship.cli.doctor.machine import examine_machine
from longship.cli.doctor.toolchain import examine_toolchain
from longship.errors import LongshipError
from longship.launch import slurm
from longship.launch.driver_runner import runner_command
from longship.launch.job import Job
from longship.launch.job_monitor import job_context, run_job
from longship.launch.launcher import plan_launch, without_rank
from longship.launch.mpi_library import MpiLibrary

_QUOTED_LINES = 12
_WRONG_LAUNCHER = (
    "The launcher does not fit this MPI. Load one MPI module only, and unset SLURM_MPI_TYPE or set "
    "it to the plug-in that your site names. Inside a job, try --launcher mpiexec."
)
# What the launchers say, and what to do.
_SYMPTOMS = {
    r"run as root": "Run as another user, or set OMPI_ALLOW_RUN_AS_ROOT=1 and "
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1.",
    r"unsupported PMI|copies would run|[Ii]nvalid MPI (plugin|type)": _WRONG_LAUNCHER,
    r"Invalid job id|has expired": "This shell's allocation has ended. Unset SLURM_JOB_ID.",
    r"configuring interconnect": "Slingshot has no room for another job step on this node. End "
    "those that run there, which `squeue --steps` lists.",
    r"gethostbyname|getaddrinfo": "This machine's name does not resolve. Add it to /etc/hosts.",
    r"\b(UCX|OFI)\b|ucx_|ofi_": "MPI's network layer did not start. Check the UCX_* and FI_* "
    "variables. On one machine, try MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo.",
    r"AttributeError|ImportError|ModuleNotFoundError": "This Python, or one of its packages, lacks "
    "something. Run `python -m pip check`, or install Longship in a new environment.",
}
# Failing those, by the first stage that a rank did not reach.
_STUCK = {
    "started": "The launcher did not start both ranks. Try it alone, on `hostname`. Every node "
    "must see this Python and this folder.",
    "joined": "The ranks started, but MPI did not connect them. Try the same launcher on "
    "`python -m mpi4py.bench helloworld`, and look for a firewall.",
    "launched": "MPI works, but the ModelHost did not start. A rank must be allowed to start "
    "processes and to open Unix sockets.",
    "exchanged": "The ModelHost started, but the exchange did not end well. Check `ulimit -a`.",
}


@click.command()
@launcher_option
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=60,
    show_default=True,
    help="Seconds for the trial exchange.",
)
@json_option
def doctor(launcher: str | None, timeout: int, as_json: bool) -> None:
    """Check the machine, MPI, the launcher and the batch job, and try a two-rank exchange."""
    findings = []
    for finding in _examine(launcher, timeout):
        findings.append(finding)
        if not as_json:
            text = "\n".join(filter(None, [finding.detail, finding.remedy]))
            click.echo(
                f"{finding.name:<9} {finding.status:<7}" + text.replace("\n", "\n" + " " * 17)
            )
    ok = all(finding.status != "failed" for finding in findings)
    if as_json:
        click.echo(json.dumps({"ok": ok, "checks": list(map(asdict, findings))}, indent=2))
    sys.exit(not ok)


def _examine(launcher: str | None, timeout: int) -> Iterator[Finding]:
    yield _kernels()
    yield from examine_toolchain()
    yield from examine_machine()
    yield from examine_devices(timeout)
    try:
        library = MpiLibrary.find(without_rank(os.environ))
    except LongshipError as error:
        yield failed("mpi", error)
        yield _slurm(None)
        yield from examine_cluster(None)
        return
    yield Finding("mpi", "ok", f"{library.name}, from {library.path}")
    yield _slurm(library)
    yield from examine_cluster(library)
    try:
        yield from _exchange(launcher, timeout)
    except LongshipError as error:
        yield failed("launcher", error)
    except OSError as error:
        yield Finding("exchange", "failed", f"it could not be tried: {error.strerror}")


def _kernels() -> Finding:
    try:
        return Finding("kernels", "ok", f"{chosen_kernel()}, of {', '.join(available_kernels())}")
    except LongshipError as error:
        return failed("kernels", error)


def _slurm(library: MpiLibrary | None) -> Finding:
    if not shutil.which("sbatch"):
        return Finding(
            "slurm", "absent", "sbatch was not found", "Only `longship submit` needs it."
        )
    try:
        slurm.ask("scontrol", "ping", seconds=5)
        version = slurm.ask("srun", "--version", seconds=5).strip()
        plugins = re.findall(r"\w+", slurm.ask("sh", "-c", "srun --mpi=list 2>&1", seconds=5))
    except LongshipError as error:
        remedy = "`longship submit` needs its controller. Check SLURM_CONF, and `scontrol ping`."
        return Finding("slurm", "absent", str(error).splitlines()[-1], remedy)
    if library is None:
        return Finding("slurm", "ok", version)
    plugin = os.environ.get("SLURM_MPI_TYPE") or library.plugin
    if plugin not in plugins:
        remedy = "Use --launcher mpiexec, or set SLURM_MPI_TYPE to one from `srun --mpi=list`."
        return Finding("slurm", "absent", f"{version} has no {plugin} plug-in", remedy)
    return Finding("slurm", "ok", f"{version}, with the {plugin} plug-in")


def _exchange(launcher: str | None, timeout: int) -> Iterator[Finding]:
    # Two ranks must fit any allocation: one of a single task, or the first part of several.
    variables = {key: text for key, text in os.environ.items() if key != "SLURM_HET_SIZE"}
    variables["SLURM_OVERCOMMIT"] = "1"
    with (
        job_context() as (job_status, signals),
        tempfile.TemporaryDirectory(dir=job_status.folder, ignore_cleanup_errors=True) as run_dir,
        tempfile.TemporaryFile() as output,
    ):
        rank = runner_command(str(job_status.folder), trial.__file__, [run_dir])
        launch = plan_launch(Job(rank, 2, launcher, variables))
        outcome = run_job(launch, job_status, signals, seconds=timeout, output=output)
        output.seek(0)
        printed = output.read().decode(errors="replace")
    yield Finding("launcher", "ok", shlex.join(launch.command[: -len(rank)]))
    missed = [stage for stage in trial.STAGES if printed.count(trial.MARK + stage) < 2]
    if outcome.status == "ok" and not missed:
        yield Finding("exchange", "ok", "two ranks called a model, and its answers were right")
        return
    if outcome.status == "cancelled":
        raise click.Abort
    lines = [
        line for line in printed.splitlines() if re.search(r"\w", line) and trial.MARK not in line
    ]
    known = (remedy for symptom, remedy in _SYMPTOMS.items() if re.search(symptom, printed))
    yield Finding(
        "exchange",
        "failed",
        "\n| ".join([outcome.cause or "the ranks ended early", *lines[:_QUOTED_LINES]]),
        next(known, _STUCK[(missed or trial.STAGES[-1:])[0]]),
    )
