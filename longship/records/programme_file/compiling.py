"""Compiles a model for its programme file, in a new process that is set up as a host is.

Loading runs the model's code, changes its mode and its library's settings, and may crash.
"""

import os
import pickle
import subprocess
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from longship.backends.common.files import StoredFile
from longship.backends.common.jacobians import without_jacobians
from longship.backends.common.kind import Packed
from longship.backends.pickling import pickle_programme
from longship.backends.registry import kind_of, load_model
from longship.errors import PlanError
from longship.launch.children import host_environment, python_command
from longship.plan.spec import ProgrammeSpec
from longship.records.programme_file import models, program
from longship.records.programme_file.container import Arrays

TIME_LIMIT = 120  # seconds

_GIVEN, _FOUND = "programme.pickle", "program.npz"


def compiled_arrays(programme: ProgrammeSpec, source: Packed) -> Arrays:
    """Empty if the model needs no stored program, or gives none for any reason."""
    if programme._sees_neighbours:  # a stored program is of one row
        return {}
    kind = kind_of(model := programme.model)
    if not (
        programme._may_be_fused and kind and kind.stores_program and kind.stores_program(model)
    ):
        return {}
    if isinstance(model, Path | StoredFile):  # the very bytes that are stored
        programme = programme._with(model=models.unpack(*source))
    with suppress(OSError, PlanError, subprocess.SubprocessError), TemporaryDirectory() as folder:
        with warnings.catch_warnings(action="ignore"):  # packing the source has given them
            Path(folder, _GIVEN).write_bytes(pickle_programme(without_jacobians(programme)))
        subprocess.run(
            python_command(__name__, [folder]),
            env=host_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=TIME_LIMIT,
            check=True,
        )
        with np.load(Path(folder, _FOUND)) as found:
            return dict(found)
    return {}


def main(folder: str) -> None:
    programme = pickle.loads(Path(folder, _GIVEN).read_bytes())
    if (model := load_model(programme)).program:
        arrays = program.to_arrays(model)
        program.from_arrays(arrays, programme)  # so that no file is written that would be refused
        np.savez(Path(folder, _FOUND), **arrays)  # type: ignore[arg-type]
    os._exit(0)  # without waiting for the model's library to shut down
