"""Runs each OpenFOAM case, with a learned model beside the stock one."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from longship.bench.cases.openfoam import flame, pitz_daily, sst
from longship.bench.harness.timing import Result
from longship.errors import LongshipError
from longship.openfoam import FILE_NAME, Adapter, Installation

# Each takes the installation, an empty folder, the adapter's line for controlDict, and the rounds.
_CASES: dict[str, Callable[[Installation, Path, str, int], Result]] = {
    "smagorinsky": pitz_daily.measure,
    "sst": sst.measure,
    "flame": flame.measure,
}


def openfoam(rounds: int = 50, only: Sequence[str] = ()) -> Iterator[Result]:
    if unknown := [name for name in only if name not in _CASES]:
        raise LongshipError(f"openfoam has no case {unknown[0]!r}. It has {', '.join(_CASES)}.")
    foam = Installation.active()
    with TemporaryDirectory() as temporary:
        libs = f'libs ("{_library(foam, Path(temporary))}");'
        for name in dict.fromkeys(only or _CASES):
            (folder := Path(temporary, name)).mkdir()
            yield _CASES[name](foam, folder, libs, rounds)


def _library(foam: Installation, folder: Path) -> Path:
    """The user's if it is up to date. Otherwise one that leaves the installation as it was."""
    adapter = Adapter.of(foam)
    if adapter.is_built(installed := foam.user_libraries / FILE_NAME):
        return installed
    adapter.build(folder / FILE_NAME)
    return folder / FILE_NAME
