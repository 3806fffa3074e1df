"""Finds the active OpenFOAM, and compiles the adapter in native/openfoam against it.

It calls the compiler itself, since wmake cannot use conda's layout.
"""

import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from longship._native.installed import include_dir, lib_dir, openfoam_sources
from longship.errors import LongshipError, starting
from longship.launch.launcher import launcher_for
from longship.launch.mpi_library import MpiLibrary

_ACTIVATE = "Run `source OPENFOAM/etc/bashrc`, or activate a conda environment with openfoam=2412."
_VARIABLES = [
    "WM_PROJECT_DIR",
    "FOAM_LIBBIN",
    "FOAM_USER_LIBBIN",
    "WM_PRECISION_OPTION",
    "WM_LABEL_SIZE",
]
_OLDEST = 1912
NAME = "longshipFoam"
FILE_NAME = f"lib{NAME}.so"

_UNITS = ["adapter.C", "models/chemistry.C", "models/les.C", "models/rans.C", "models/wall.C"]
_MOST_COMPILERS = 4  # each takes up to 2 GB
_HEADERS = [
    "OpenFOAM/lnInclude",
    "OSspecific/POSIX/lnInclude",
    "finiteVolume/lnInclude",
    "meshTools/lnInclude",
    "transportModels",
    "transportModels/compressible/lnInclude",
    "thermophysicalModels/basic/lnInclude",
    "thermophysicalModels/specie/lnInclude",
    "thermophysicalModels/reactionThermo/lnInclude",
    "thermophysicalModels/chemistryModel/lnInclude",
    "TurbulenceModels/turbulenceModels/lnInclude",
    "TurbulenceModels/incompressible/lnInclude",
    "TurbulenceModels/compressible/lnInclude",
]
# No Pstream: the solver has loaded the one that it wants.
_LIBRARIES = [
    "longship",
    "incompressibleTurbulenceModels",
    "compressibleTurbulenceModels",
    "turbulenceModels",
    "chemistryModel",
    "reactionThermophysicalModels",
    "fluidThermophysicalModels",
    "finiteVolume",
    "meshTools",
    "OpenFOAM",
]
_LINES_OF_ERRORS = 30


@dataclass(frozen=True)
class Installation:
    """An OpenFOAM installation, as its environment variables describe it."""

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
        if not (numbered := re.fullmatch(r"v?(\d{4})", release)) or int(numbered[1]) < _OLDEST:
            raise LongshipError(
                f"The OpenFOAM in {root} is version '{release}'. The adapter is written for "
                f"openfoam.com's releases since v{_OLDEST}. {_ACTIVATE}"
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

    def launcher(
        self, environment: Mapping[str, str] = os.environ, kind: str | None = None
    ) -> list[str]:
        """Starts a solver on the MPI that it was built with, which need not be Longship's."""
        core, exported, variables = self.libraries / "libOpenFOAM.so", {}, dict(environment)
        # conda's solvers look for their Pstream in the wrong folder, and fall back on the dummy.
        misplaced = self.root / "lib" / "mpich-3.3" / "libPstream.so"
        if misplaced.is_file():
            # It does not link libOpenFOAM, without which no shell could start under it.
            exported["LD_PRELOAD"] = f"{misplaced}:{core}"
        if prefix := environment.get("MPI_ARCH_PATH"):
            variables["PATH"] = f"{prefix}/bin{os.pathsep}{environment.get('PATH', os.defpath)}"
        remedy = "Load the MPI that OpenFOAM was built with, and then source OPENFOAM/etc/bashrc."
        library = MpiLibrary.loaded_by(core, variables | exported, remedy)
        return launcher_for(library, variables, exported, kind)


@dataclass(frozen=True)
class Adapter:
    """The library that these sources, flags and OpenFOAM would give."""

    compiler: list[str]
    link_flags: list[str]
    build_id: bytes

    @staticmethod
    def of(foam: Installation) -> "Adapter":
        command = [*(_words("CXX") or ["g++"]), "-std=c++17", "-O2", "-fPIC"]
        command += [f"-DOPENFOAM={foam.api}", f"-DWM_{foam.precision}", "-DNoRepository"]
        command += [f"-DWM_LABEL_SIZE={foam.label_bits}", "-fvisibility-inlines-hidden"]
        command += ["-Wall", "-Wextra", *_words("CXXFLAGS"), f"-I{include_dir()}"]
        command += ["-iquote", str(openfoam_sources())]
        for folder in _HEADERS:
            command += ["-isystem", str(foam.headers / folder)]
        link_flags = ["-shared", "-Wl,-z,nodelete"]
        for libraries in lib_dir(), foam.libraries:
            link_flags += [f"-L{libraries}", "-Xlinker", f"-rpath={libraries}"]
        link_flags += [*_words("LDFLAGS"), *(f"-l{name}" for name in _LIBRARIES)]

        digest = hashlib.sha256(os.fsencode("\0".join(command + link_flags)))
        for source in [include_dir() / "longship.h", *sorted(openfoam_sources().rglob("*.[CH]"))]:
            digest.update(source.read_bytes())
        return Adapter(command, link_flags, digest.digest())

    def is_built(self, library: Path) -> bool:
        return os.access(library, os.R_OK) and self.build_id in library.read_bytes()

    def build(self, library: Path) -> None:
        """Replaces `library` only with a whole one, so a solver that has it loaded goes on."""
        try:
            library.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=f".{NAME}-", dir=library.parent) as folder:
                self._compile(Path(folder, library.name))
                Path(folder, library.name).replace(library)
        except OSError as error:
            raise LongshipError(
                f"Cannot write {library}: {error.strerror}. Name another folder with --output."
            ) from None

    def _compile(self, library: Path) -> None:
        objects = [str(library.with_name(f"{Path(unit).stem}.o")) for unit in _UNITS]
        commands = [
            [*self.compiler, "-c", str(openfoam_sources() / unit), "-o", compiled]
            for unit, compiled in zip(_UNITS, objects, strict=True)
        ]
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_COMPILERS)) as pool:
            list(pool.map(_run_compiler, commands))
        build_id = f"-Wl,--build-id=0x{self.build_id.hex()}"
        _run_compiler([*self.compiler, *objects, *self.link_flags, build_id, "-o", str(library)])


def _run_compiler(command: list[str]) -> None:
    try:
        with starting("the compiler"):
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise LongshipError(
            f"Cannot run the compiler '{command[0]}': {error.strerror}. Install g++, or name "
            "the C++ compiler that OpenFOAM was built with in CXX."
        ) from None
    if done.returncode:
        errors = "\n".join(done.stderr.splitlines()[:_LINES_OF_ERRORS])
        raise LongshipError(
            f"{shlex.join(command)}\n{errors}\nThe adapter did not compile (status "
            f"{done.returncode}). It needs a C++17 compiler and 2 GB of memory, and is known to "
            "compile with OpenFOAM v1912 and v2412."
        )


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise LongshipError(f"{variable} is not a list of shell words: {error}.") from None
