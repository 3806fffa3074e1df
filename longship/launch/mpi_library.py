"""Which MPI the ranks would load, and so which launcher and which Slurm plug-in fit it."""

import json
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from longship.errors import PlanError, starting
from longship.launch.cray import is_cray

USE_CRAYS_MPI = (
    "On a Cray, load the module cray-mpich-abi in place of cray-mpich. Or build mpi4py for it: "
    'MPICC="cc -shared" pip install --force-reinstall --no-cache-dir --no-binary=mpi4py mpi4py'
)

_LOAD_MPI4PY = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
description = MPI.Get_library_version()
"""
_LOAD_LIBRARY = """
import ctypes, sys
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
if not hasattr(process := ctypes.CDLL(None), "MPI_Get_library_version"):
    sys.exit(f"{sys.argv[1]} loads none")
text = ctypes.create_string_buffer(1 << 16)
process.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
description = text.value.decode(errors="replace")
"""
_REPORT = """
import json
files = [line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")]
path = next((name for name in files if name.rpartition("/")[2].startswith("libmpi")), "")
print(json.dumps([description, path]))
"""
_PROBE_SECONDS = 120  # a cold parallel file system is slow


def how_to_get_mpi(environment: Mapping[str, str]) -> str:
    if is_cray(environment):
        return USE_CRAYS_MPI
    return "On a cluster, load its MPI module. On a workstation, run: pip install mpich"


@dataclass(frozen=True)
class MpiLibrary:
    description: str  # from MPI_Get_library_version
    path: str

    @staticmethod
    def find(environment: Mapping[str, str]) -> "MpiLibrary":
        """Asks another process, so that this one loads no MPI."""
        return MpiLibrary._ask([_LOAD_MPI4PY + _REPORT], environment, how_to_get_mpi(environment))

    @staticmethod
    def loaded_by(library: Path, environment: Mapping[str, str], remedy: str) -> "MpiLibrary":
        """The MPI that comes with a solver's shared library, which need not be mpi4py's."""
        return MpiLibrary._ask([_LOAD_LIBRARY + _REPORT, str(library)], environment, remedy)

    @staticmethod
    def _ask(probe: list[str], environment: Mapping[str, str], remedy: str) -> "MpiLibrary":
        try:
            with starting("Python"):
                done = subprocess.run(
                    [sys.executable, "-P", "-c", *probe],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=_PROBE_SECONDS,
                )
        except subprocess.TimeoutExpired:
            raise PlanError(f"loading MPI took over {_PROBE_SECONDS} s. {remedy}") from None
        except OSError as error:
            raise PlanError(
                f"no process could be started to load MPI: {error.strerror}. Check `ulimit -a`."
            ) from None
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2]
            raise PlanError(f"no MPI library could be loaded ({reason}). {remedy}")
        return MpiLibrary(*json.loads(done.stdout.splitlines()[-1]))

    @property
    def name(self) -> str:
        return " ".join(self.description.partition("\n")[0].partition(",")[0].split())

    @property
    def is_open_mpi(self) -> bool:
        return "Open MPI" in self.description

    @property
    def is_crays(self) -> bool:
        return "CRAY MPICH" in self.description

    @property
    def plugin(self) -> str:
        """For srun's --mpi."""
        if self.is_crays:
            return "cray_shasta"
        return "pmix" if self.is_open_mpi or "--with-pmix" in self.description else "pmi2"

    def find_mpiexec(self, path: str | None) -> str | None:
        """The library's own comes first: another MPI's would start singletons."""
        own = Path(self.path).parent.parent / "bin"
        debian = "mpiexec.openmpi" if self.is_open_mpi else "mpiexec.mpich"
        names = f"{own}/mpiexec", f"{own}/mpirun", debian, "mpiexec", "mpirun"
        return next(filter(None, (shutil.which(name, path=path) for name in names)), None)

    def mpiexec(self, environment: Mapping[str, str]) -> str:
        if found := self.find_mpiexec(environment.get("PATH")):
            return found
        remedy = how_to_get_mpi(environment)
        if is_cray(environment):
            remedy = (
                "On a Cray, use srun inside a Slurm job, or under PBS load the module cray-pals."
            )
        raise PlanError(f"mpiexec was not found. {remedy}")
