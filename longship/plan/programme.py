"""A model, with the fields that it reads and writes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

from longship.errors import PlanError
from longship.plan.field import Field

MAX_NAME_BYTES = 127
MAX_FIELDS = 1024
_BACKENDS = ("auto", "fused", "onnxruntime")


@dataclass(frozen=True, init=False, eq=False)
class Programme:
    """`inputs` and `outputs` map each name to a width or a `Field`, in feature order."""

    name: str
    model: Any
    inputs: Mapping[str, Field]
    outputs: Mapping[str, Field]
    backend: str

    def __init__(
        self,
        name: str,
        model: Any,
        inputs: Mapping[str, int | Field],
        outputs: Mapping[str, int | Field],
        *,
        backend: str | None = None,
    ) -> None:
        _check_name(name, "a programme's name")
        if isinstance(model, str | os.PathLike):
            # The host may start after the solver has changed its folder.
            model = Path(os.path.expanduser(model)).absolute()
        backend = backend or "auto"
        if backend not in _BACKENDS:
            raise PlanError(f"{name}: backend must be one of {_BACKENDS}, not {backend!r}")
        vars(self).update(
            name=name,
            model=model,
            inputs=_checked_fields(name, "input", inputs),
            outputs=_checked_fields(name, "output", outputs),
            backend=backend,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "inputs": dict(self.inputs), "outputs": dict(self.outputs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Programme.__init__(self, **state)


def _check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise PlanError(f"{what} must be printable text and not empty, not {name!r}")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise PlanError(f"{what} may have at most {MAX_NAME_BYTES} bytes: shorten {name[:40]!r}...")


def _checked_fields(
    programme: str, role: str, declared: Mapping[str, int | Field]
) -> Mapping[str, Field]:
    if not isinstance(declared, Mapping) or not declared:
        raise PlanError(
            f"{programme}: {role}s must map at least one name to a width, "
            f"such as {{'T': 1}}, not {declared!r}"
        )
    if len(declared) > MAX_FIELDS:
        raise PlanError(f"{programme}: at most {MAX_FIELDS} {role}s. Join some into wider fields.")
    checked = {}
    for name, field in declared.items():
        _check_name(name, f"{programme}: an {role}'s name")
        try:
            checked[name] = field if isinstance(field, Field) else Field(field)
        except PlanError as error:
            raise PlanError(f"{programme}: {role} '{name}': {error}") from None
    return MappingProxyType(checked)
