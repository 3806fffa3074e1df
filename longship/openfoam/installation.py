"""The active OpenFOAM installation, as its environment variables describe it."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from longship.errors import LongshipError

_ACTIVATE = "Run `source OPENFOAM/etc/bashrc`, or activate a conda environment with openfoam=2412."
_VARIABLES = [
    "WM_PROJECT_DIR",
    "FOAM_LIBBIN",
    "FOAM_USER_LIBBIN",
    "WM_PRECISION_OPTION",
    "WM_LABEL_SIZE",
]


@dataclass(frozen=True)
class Installation:
    root: Path
    api: int  # the release, such as 2412
    headers: Path
    libraries: Path
    user_libraries: Path  # where a bare name in `libs` is found
    precision: str
    label_bits: str

    @staticmethod
    def active(environment: Mapping[str, str] = os.environ) -> "Installation":
        if unset := [name for name in _VARIABLES if not environment.get(name)]:
            raise LongshipError(f"No OpenFOAM is active: {unset[0]} is not set. {_ACTIVATE}")
        root, libraries, user_libraries, precision, bits = map(environment.__getitem__, _VARIABLES)
        release = environment.get("FOAM_API") or environment.get("WM_PROJECT_VERSION", "")
        if not (numbered := re.fullmatch(r"v?(\d{4})", release)):
            raise LongshipError(
                f"The OpenFOAM in {root} is version '{release}'. The adapter is written for "
                f"v2412, from openfoam.com. {_ACTIVATE}"
            )
        api = int(numbered[1])
        # conda's package has no src/.
        places = [Path(root, "src"), Path(root, "include", f"OpenFOAM-{api}", "src")]
        found = [place for place in places if (place / "finiteVolume" / "lnInclude").is_dir()]
        if not found:
            raise LongshipError(
                f"OpenFOAM's headers are in neither {places[0]} nor {places[1]}. "
                f"Install its development package, such as openfoam{api}-dev."
            )
        return Installation(
            Path(root), api, found[0], Path(libraries), Path(user_libraries), precision, bits
        )

    @property
    def tutorials(self) -> Path:
        return self.root / "tutorials"

    def launcher(self, environment: Mapping[str, str] = os.environ) -> list[str]:
        """Starts a solver on the MPI that it was built with, which need not be Longship's."""
        # conda's solvers look for their Pstream in the wrong folder, and fall back on the dummy.
        misplaced = self.root / "lib" / "mpich-3.3" / "libPstream.so"
        if misplaced.is_file():
            # It does not link libOpenFOAM, without which no shell could start under it.
            preloaded = f"{misplaced}:{self.libraries / 'libOpenFOAM.so'}"
            return [str(self.root / "bin" / "mpiexec"), "-genv", "LD_PRELOAD", preloaded]
        folders = [environment.get("PATH", os.defpath)]
        if prefix := environment.get("MPI_ARCH_PATH"):
            folders.insert(0, f"{prefix}/bin")
        if mpirun := shutil.which("mpirun", path=os.pathsep.join(folders)):
            return [mpirun]
        raise LongshipError(
            "There is no mpirun in MPI_ARCH_PATH or on PATH. Load the MPI that OpenFOAM was "
            "built with."
        )
