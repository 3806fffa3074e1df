"""A programme's own fields and rules, as values that JSON can hold."""

from dataclasses import asdict
from typing import Any, get_args

import numpy as np

from longship.plan.bypass import Bypass
from longship.plan.capabilities import Capabilities
from longship.plan.field import Field
from longship.plan.jacobian import Jacobian
from longship.plan.scale import PARAMETERS, Curve, Scale
from longship.plan.spec import BESIDE_MODEL, ProgrammeSpec
from longship.plan.transport import Transport
from longship.records.programme_file.container import Damaged


def to_plain(programme: ProgrammeSpec) -> dict[str, Any]:
    plain = programme._model_arguments()
    for role in "inputs", "outputs":
        plain[role] = {name: _plain_field(field) for name, field in plain[role].items()}
    plain["bypass"] = [asdict(rule) for rule in programme.bypass]
    plain["capabilities"] = programme.capabilities and asdict(programme.capabilities)
    for newer in "processes", "coalesce":
        if programme.capabilities and not getattr(programme.capabilities, newer):
            del plain["capabilities"][newer]
    del plain["model"]
    return plain


def from_plain(plain: dict[str, Any], model: object, **beside_model: Any) -> ProgrammeSpec:
    arguments = {key: each for key, each in plain.items() if key not in BESIDE_MODEL}
    arguments |= {"model": model, **beside_model}
    for role in "inputs", "outputs":
        arguments[role] = {name: _field(field) for name, field in plain[role].items()}
    arguments["bypass"] = [Bypass(**rule) for rule in plain["bypass"]]
    arguments["capabilities"] = plain["capabilities"] and Capabilities(**plain["capabilities"])
    return ProgrammeSpec(**arguments)


def _plain_field(field: Field | Jacobian | Transport) -> dict[str, Any]:
    if isinstance(field, Jacobian):
        return {"jacobian": asdict(field)}
    if isinstance(field, Transport):
        return {"transport": field.to_plain()}
    plain = {"width": field.width, "scale": _plain_scale(field.scale), "bounds": field.bounds}
    newer: dict[str, Any] = {"shape": field._shape, "dtype": field.dtype, "uniform": field.uniform}
    newer |= {"valid": field.valid, "length": field.length}
    return plain | {key: value for key, value in newer.items() if value}


def _plain_scale(scale: Scale | None) -> dict[str, Any] | None:
    if scale is None:
        return None
    plain = {name[1:]: getattr(scale, name) for name in ("_curve", *PARAMETERS)}
    return plain | ({"clip": scale._clip, "rest": _plain_scale(scale._rest)} if scale._clip else {})


def format_for(programme: ProgrammeSpec) -> int:
    """The oldest that can hold it, so that an earlier release reads what it could have written."""
    if programme._sees_neighbours or _coalesces(programme):
        return 3
    if programme.exact and _coalesces(programme.exact):
        return 3
    fields = (*programme.inputs.values(), *programme.outputs.values())
    is_newer = any(f._shape or f.dtype or f.uniform or (f.scale and f.scale._clip) for f in fields)
    has_processes = programme.capabilities and programme.capabilities.processes
    return 2 if is_newer or has_processes or programme._declines or programme.record else 1


def _coalesces(programme: ProgrammeSpec) -> bool:
    declared = programme.capabilities
    return programme.device != "cpu" or bool(declared and declared.coalesce)


def _field(plain: dict[str, Any]) -> Field | Jacobian | Transport:
    if "jacobian" in plain:
        return Jacobian(**plain["jacobian"])
    if "transport" in plain:
        return Transport.from_plain(plain["transport"])
    scale = plain["scale"] and _scale(**plain["scale"])
    keys = "bounds", "dtype", "uniform", "valid", "length"
    options = {key: plain[key] for key in keys if key in plain}
    return Field(plain.get("shape", plain["width"]), scale=scale, **options)


def _scale(curve: Curve, clip: Any = None, rest: Any = None, **parameters: list[float]) -> Scale:
    numbers = {f"_{name}": tuple(map(float, values)) for name, values in parameters.items()}
    finite = all(np.isfinite(values).all() for values in numbers.values())
    if curve not in get_args(Curve) or not finite or 0 in numbers["_factor"]:
        raise Damaged("one of its scales is not valid")
    scale = Scale(curve, **numbers)  # type: ignore[arg-type]
    if clip:
        scale = scale._then(Scale.clip(*clip))
    return scale._then(_scale(**rest)) if clip and rest else scale
