"""The command that starts MPI ranks on this machine."""

import os
import shutil
import subprocess
import sysconfig

from longship.errors import PlanError


def mpiexec_command(ranks: int, argv: list[str]) -> list[str]:
    # An MPI wheel's launcher comes first, as mpi4py prefers that wheel's library.
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    found = next(
        filter(None, (shutil.which("mpiexec", path=path) for path in [*folders, None])), ""
    )
    if not found:
        raise PlanError(
            "mpiexec was not found. On a cluster, load its MPI module. "
            "On a workstation, run: pip install mpich"
        )
    version = subprocess.run([found, "--version"], capture_output=True, timeout=60).stdout
    is_open_mpi = b"Open MPI" in version or b"OpenRTE" in version
    crowded = is_open_mpi and ranks > len(os.sched_getaffinity(0)) // 2
    return [found, *(["--oversubscribe"] if crowded else []), "-n", str(ranks), *argv]
