"""Pickling a programme for its journey to the hosts."""

import io
import marshal
import sys
import sysconfig
import warnings
from contextlib import ExitStack
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from longship.errors import PlanError
from longship.plan.programme import Programme

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops a function's file name, which a model's traceback needs.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _dumps(programme: Programme) -> bytes:
    _Pickler(pickled := io.BytesIO()).dump(programme)
    return pickled.getvalue()


def _users_own(module: object) -> bool:
    names = vars(module) if isinstance(module, ModuleType) else {}
    source, name = str(names.get("__file__")), str(names.get("__name__"))
    installed = source.startswith(_STANDARD_LIBRARY) or "-packages/" in source
    ours = name.partition(".")[0] == "longship"
    return source.endswith(".py") and sys.modules.get(name) is module and not (installed or ours)


def _dumps_with_own_modules(programme: Programme) -> bytes:
    """Importing them again in the host would lose what the driver has put in their globals."""
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as undo:
        for module in set(filter(_users_own, list(sys.modules.values()))):
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return _dumps(programme)


def pickle_programme(programme: Programme) -> bytes:
    try:
        return _dumps_with_own_modules(programme)
    except Exception as error:
        obstacle = error
    try:
        pickled = _dumps(programme)
    except Exception as error:
        raise PlanError(
            f"{programme.name}: the model cannot be sent to its own process ({error}). It must "
            "not refer to open files, locks or communicators: create those inside it."
        ) from None
    warnings.warn(
        f"{programme.name}: the host will import the model's modules afresh, and will not see "
        f"changes to their globals ({obstacle}).",
        stacklevel=2,
    )
    return pickled
