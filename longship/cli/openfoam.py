"""longship openfoam"""

import shlex
from pathlib import Path

import click

from longship.errors import LongshipError
from longship.launch.job import LAUNCHERS
from longship.openfoam import FILE_NAME, NAME, Adapter, Installation

# OpenFOAM expands or drops these in a library's name, even between quotes.
_NOT_IN_LIBS = set("\"'$\\ \t\n")


@click.group()
def openfoam() -> None:
    """Couple stock OpenFOAM solvers."""


@openfoam.command()
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The library's folder.  [default: $FOAM_USER_LIBBIN]",
)
@click.option("--force", is_flag=True, help="Compile even if the library is up to date.")
def build(output: Path | None, force: bool) -> None:
    """Compile the adapter for the active OpenFOAM, and print its line for system/controlDict."""
    foam = Installation.active()
    library = (output or foam.user_libraries).absolute() / FILE_NAME
    if output and (unusable := _NOT_IN_LIBS.intersection(str(library))):
        raise LongshipError(
            f"OpenFOAM cannot load {library}, whose path has {min(unusable)!r}. "
            "Name another folder with --output."
        )
    adapter = Adapter.of(foam)
    if force or not adapter.is_built(library):
        click.echo(f"Compiling for OpenFOAM v{foam.api} in {foam.root}: about a minute", err=True)
        adapter.build(library)
    click.echo(f"{library} is up to date. Add this to system/controlDict:", err=True)
    print(f'libs ("{library}");' if output else f"libs ({NAME});")


@openfoam.command()
@click.option(
    "--launcher",
    "kind",
    type=click.Choice(LAUNCHERS),
    help="By default srun inside a Slurm allocation or if there is no mpiexec, and else mpiexec.",
)
def launcher(kind: str | None) -> None:
    """Print the --solver-launcher that starts the active OpenFOAM with -parallel."""
    print(shlex.join(Installation.active().launcher(kind=kind)))
