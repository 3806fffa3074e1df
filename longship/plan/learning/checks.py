"""The checks on a programme's `exact`, `audit`, `record` and `learn`."""

from collections.abc import Mapping
from numbers import Real
from typing import Protocol

from longship.errors import PlanError
from longship.plan.field import Field
from longship.plan.jacobian import jacobian_in
from longship.plan.learning import MAX_SAMPLE_VALUES, Learner, Record


class HasFields(Protocol):
    @property
    def inputs(self) -> Mapping[str, Field]: ...
    @property
    def outputs(self) -> Mapping[str, Field]: ...


def check_exact_fields(programme: HasFields, exact: HasFields) -> None:
    for role, own, theirs in (
        ("input", programme.inputs, exact.inputs),
        ("output", programme.outputs, exact.outputs),
    ):
        for name, field in theirs.items():
            if name not in own:
                raise PlanError(
                    f"exact has the {role} {name!r}, and this programme has only {list(own)}. "
                    "Give exact some of the same fields."
                )
            if own[name].length:
                raise PlanError(
                    f"exact answers cells, but {role} {name!r} has length={own[name].length!r}. "
                    "Leave that field out of exact."
                )
            shapes = {field._shape, own[name]._shape} - {None, (field.width,)}
            if field.width != own[name].width or len(shapes) > 1:
                raise PlanError(
                    f"{role} {name!r} has shape {own[name].shape}, but {field.shape} in exact. "
                    "Declare the same in both."
                )
            jacobians = {jacobian_in(field), jacobian_in(own[name])} - {None}
            if len(jacobians) > 1:
                raise PlanError(
                    f"output {name!r} is {jacobian_in(own[name])}, but {jacobian_in(field)} in "
                    "exact. Declare the same in both."
                )
            if field.uniform and not own[name].uniform:
                raise PlanError(f"input {name!r} is uniform only in exact. Declare it so in both.")


def checked_audit(audit: object, has_exact: bool) -> float:
    if isinstance(audit, bool) or not isinstance(audit, Real) or not 0 <= float(audit) <= 1:
        raise PlanError(f"audit must be a share of the cells, from 0 to 1, not {audit!r}")
    if audit and not has_exact:
        raise PlanError("audit compares the model with exact=, which is missing. Give it one.")
    return float(audit)


def recorded_outputs(programme: HasFields) -> dict[str, Field]:
    return {name: field for name, field in programme.outputs.items() if not jacobian_in(field)}


def sample_width(programme: HasFields) -> int:
    """Of one row, with its key."""
    fields = *programme.inputs.values(), *recorded_outputs(programme).values()
    return 1 + sum(field.width for field in fields)


def check_learning(programme: HasFields, record: object, learn: object) -> None:
    if not isinstance(record, Record | None):
        raise PlanError(f"record must be a Record(rows), not {record!r}")
    if not isinstance(learn, Learner | None):
        raise PlanError(f"learn must be a Learner(fit, every), not {learn!r}")
    if learn and not record:
        raise PlanError("a Learner trains on recorded samples. Add record=Record(rows).")
    if record and record.rows > (most := MAX_SAMPLE_VALUES // sample_width(programme)):
        raise PlanError(
            f"a Record of these fields may have at most {most:,} rows, which fill 16 GiB. Ask for "
            "fewer."
        )
