"""Turns a Job into the srun or mpiexec command that starts it."""

import os
import shutil
import signal
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass

from longship.errors import PlanError
from longship.launch import pbs, slurm
from longship.launch.children import without_identity
from longship.launch.job import NO_LAUNCHER, Job
from longship.launch.mpi_library import MpiLibrary
from longship.launch.mpiexec import plan_mpiexec
from longship.launch.srun import plan_srun, srun_launcher
from longship.launch.termination import kill


@dataclass(frozen=True)
class Launch:
    name: str  # the launcher's, or the job's title if it has none
    command: list[str]
    environment: dict[str, str]

    def signal_ranks(self, number: int, launcher: int) -> None:
        """Sends a signal to the ranks, by way of the launcher's process if it would forward it."""
        # On SIGTERM, srun would kill them outright.
        if (self.name, number) != ("srun", signal.SIGTERM) or not slurm.terminate_step(launcher):
            kill(launcher, number)


def plan_launch(job: Job, library: MpiLibrary | None = None) -> Launch:
    """`library` is the MPI that the ranks load. Passing it saves starting a process to ask."""
    in_slurm, allocated = slurm.in_allocation(job.environment), in_batch_job(job.environment)
    variables = dict(job.environment) if job.nodes else without_rank(job.environment)
    launcher = job.launcher or ("srun" if in_slurm else "mpiexec")
    if launcher == NO_LAUNCHER or (job.one_per_node and not allocated):
        return Launch(job.title, list(job.command), variables)
    if isinstance(launcher, list):
        command = [*launcher, "-n", str(job.ranks), *job.command]
        return Launch(os.path.basename(launcher[0]), command, variables)
    if not job.nodes and not (in_slurm if launcher == "srun" else allocated or job.ranks):
        raise PlanError(
            "this is not inside a Slurm allocation, so srun cannot be used, and the number of "
            "ranks must be given. Get one with salloc, or use `longship submit`."
        )
    if launcher == "mpiexec":
        return Launch(
            launcher, *plan_mpiexec(job, library or MpiLibrary.find(variables), variables)
        )
    plugin = variables.get("SLURM_MPI_TYPE") or (library or MpiLibrary.find(variables)).plugin
    return Launch("srun", *plan_srun(job, plugin, variables))


def launcher_for(
    library: MpiLibrary,
    environment: Mapping[str, str],
    exported: Mapping[str, str],
    launcher: str | None = None,
) -> list[str]:
    """The words before `-n RANKS COMMAND`, for a solver on another MPI than Longship's.

    Only its ranks get the variables in `exported`. By default it is srun inside an allocation, and
    where that MPI has no mpiexec, since the words may be meant for `longship submit`.
    """
    folders = environment.get("PATH", os.defpath).split(os.pathsep)
    # The mpiexec that pip has installed for Longship would start singletons.
    others = [folder for folder in folders if folder != sysconfig.get_path("scripts")]
    mpiexec = library.find_mpiexec(os.pathsep.join(others) or os.defpath)
    has_srun = shutil.which("srun", path=os.pathsep.join(folders))
    prefers_srun = has_srun and (slurm.in_allocation(environment) or not mpiexec)
    if launcher == "srun" or (prefers_srun and not launcher):
        plugin = environment.get("SLURM_MPI_TYPE") or library.plugin
        return srun_launcher(plugin, environment, exported)
    if not mpiexec:
        raise PlanError(
            f"{library.name}, in {library.path}, has no mpiexec or mpirun, and "
            + ("none is on PATH. Use srun." if has_srun else "neither is on PATH, nor is srun.")
            + " On a cluster, load the module of that MPI or of Slurm."
        )
    words = [mpiexec]
    for name, text in exported.items():
        words += ["-x", f"{name}={text}"] if library.is_open_mpi else ["-genv", name, text]
    return words


def mpiexec_command(
    ranks: int, command: list[str], environment: Mapping[str, str] = os.environ
) -> list[str]:
    return plan_launch(Job(command, ranks, "mpiexec", environment)).command


def without_rank(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables for a job that this process starts, though it may be a rank of another."""
    return without_identity(slurm.without_step(environment))


def in_batch_job(environment: Mapping[str, str]) -> bool:
    return slurm.in_allocation(environment) or pbs.in_job(environment)


def batch_job_ranks(environment: Mapping[str, str]) -> int:
    """As many as the job has asked for."""
    if pbs.in_job(environment):
        return pbs.ranks_by_node(environment).total()
    return slurm.task_count(environment)
