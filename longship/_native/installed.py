"""Where setup.py has put the files that a solver is built with."""

from pathlib import Path

from longship.errors import LongshipError

_PACKAGE = Path(__file__).resolve().parents[1]


def include_dir() -> Path:
    return _sources("include")


def fortran_source() -> Path:
    return _sources("share/fortran") / "longship.f90"


def openfoam_sources() -> Path:
    return _sources("share/openfoam")


def lib_dir() -> Path:
    """The folder of liblongship.so."""
    folder = _PACKAGE / "lib"
    if not (folder / "liblongship.so").is_file():
        raise LongshipError(
            f"{folder} has no liblongship.so. In a checkout, run `make core`. "
            "Otherwise install longship-hpc again."
        )
    return folder


def _sources(shipped: str) -> Path:
    """A wheel holds them, and a checkout has them beside the package."""
    folder = _PACKAGE / shipped
    return folder if folder.is_dir() else _PACKAGE.parent / "native" / folder.name
