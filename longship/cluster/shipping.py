"""Pickling a programme for its journey to the hosts."""

import io
import marshal
import sys
import sysconfig
from contextlib import suppress
from types import CodeType
from typing import Any

import cloudpickle

from longship.errors import PlanError
from longship.plan.programme import Programme

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops a function's file name, which a model's traceback needs.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _dumps(programme: Programme) -> bytes:
    _Pickler(pickled := io.BytesIO()).dump(programme)
    return pickled.getvalue()


def pickle_programme(programme: Programme) -> bytes:
    module = sys.modules.get(getattr(programme.model, "__module__", ""))
    source = getattr(module, "__file__", None) or ""
    # The user's own module goes by value where it can. Importing it again in the host would lose
    # whatever the driver has put in its globals, such as weights.
    if module and source.endswith(".py") and not source.startswith(_INSTALLED):
        already = module.__name__ in cloudpickle.list_registry_pickle_by_value()
        cloudpickle.register_pickle_by_value(module)
        try:
            with suppress(Exception):
                return _dumps(programme)
        finally:
            if not already:
                cloudpickle.unregister_pickle_by_value(module)
    try:
        return _dumps(programme)
    except Exception as error:
        raise PlanError(
            f"{programme.name}: the model cannot be sent to its own process ({error}). It must "
            "not refer to open files, locks or communicators: create those inside it."
        ) from None
