"""What may take the place of a programme's model while it runs."""

from pathlib import Path
from typing import Any

from longship.errors import PlanError
from longship.plan.spec import ProgrammeSpec


def successor(launched: ProgrammeSpec, new: Any) -> ProgrammeSpec:
    """The launched fields and rules with another model, and nothing of exact or of learning."""
    if isinstance(new, ProgrammeSpec):
        _check_same_fields(launched, new)
        own = {key: new.__getstate__()[key] for key in ("model", "backend", "capabilities")}
    else:
        # The launched model's backend and capabilities may not suit another kind.
        own = {"model": new, "backend": None, "capabilities": None}
        if type(new) is type(launched._model) and not isinstance(new, Path):
            own |= {"backend": launched.backend, "capabilities": launched.capabilities}
    return ProgrammeSpec(**launched._model_arguments() | own)


def _check_same_fields(launched: ProgrammeSpec, new: ProgrammeSpec) -> None:
    remedy = (
        "The ranks go on packing and checking as they do, so only the model can change. Put a new "
        "scale inside the model, or launch again."
    )
    if new.halo != launched.halo:
        raise PlanError(
            f"{launched.name}: the new programme has halo={new.halo}, and not {launched.halo}. The "
            "solver's arrays stay as they are, so declare the same, or launch again."
        )
    if new.device not in ("cpu", launched.device):  # the default takes the launched one's
        raise PlanError(
            f"{launched.name}: the new programme has device={new.device!r}, and the launched one "
            f"{launched.device!r}. Every version runs where the first does. Leave device= out, or "
            "launch again."
        )
    for role in "inputs", "outputs":
        old_fields, new_fields = (each.__getstate__()[role] for each in (launched, new))
        if list(old_fields) != list(new_fields):
            raise PlanError(
                f"{launched.name}: the new programme has the {role} {list(new_fields)}, and not "
                f"{list(old_fields)}. {remedy}"
            )
        for name, field in old_fields.items():
            if repr(field) != repr(new_fields[name]):
                raise PlanError(
                    f"{launched.name}: the new programme declares '{name}' with another shape, "
                    f"type, length, scale, bounds or valid range. {remedy}"
                )
    for rule in "bypass", "fallback":
        if getattr(new, rule) and getattr(new, rule) != getattr(launched, rule):
            raise PlanError(f"{launched.name}: the new programme has another {rule}. {remedy}")
