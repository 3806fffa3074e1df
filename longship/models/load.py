"""Picks the backend for a programme's model."""

import re
from pathlib import Path

from longship.errors import PlanError
from longship.models.declared import as_declared
from longship.models.learned import load_learned
from longship.models.loaded import LoadedModel
from longship.models.plugin import load_plugin
from longship.models.stateful import load_stateful
from longship.models.table import load_table
from longship.plan.plugin import Plugin
from longship.plan.programme import Programme
from longship.plan.stateful import StatefulEngineBackend, TransactionalEngine
from longship.plan.table import Table


def load_model(programme: Programme) -> LoadedModel:
    return as_declared(programme, choose_backend(programme))


def is_library(path: Path) -> bool:
    return re.search(r"\.so(\.\d+)*$", path.name) is not None


def choose_backend(programme: Programme) -> LoadedModel:
    """Loaded, but with its capabilities neither checked nor applied."""
    match programme.model:
        case Table():
            load = load_table
        case Plugin():
            load = load_plugin
        case StatefulEngineBackend() | TransactionalEngine():
            load = load_stateful
        case Path() as path if is_library(path):
            raise PlanError(
                f"{programme.name}: {path.name} is a shared library, which runs code as it loads. "
                f"To allow that, pass model=Plugin({str(path)!r})."
            )
        case _:
            return load_learned(programme)
    if programme.backend != "auto":
        raise PlanError(
            f"{programme.name}: backend={programme.backend!r} is only for ONNX files. Leave it out."
        )
    return load(programme)
