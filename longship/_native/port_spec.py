"""A port, described for C."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from longship._native._core import ffi, lib
from longship._native.signature import Signature


class FieldSpec(NamedTuple):
    name: str
    width: int
    tensor: int
    first_column: int
    bounds: tuple[Any, Any] | None
    steps: Sequence[tuple[Any, ...]]  # of its scale: a kind, and three parameters
    shape: tuple[int, ...]  # empty if it declares only a width
    uniform: bool
    half_type: str | None  # of its tensor
    sources: tuple[str, ...] = ()  # of a Jacobian: its output, and then its inputs
    valid: tuple[Any, Any] | None = None
    length: str = ""


class RuleSpec(NamedTuple):
    fills: Mapping[str, Any]  # by output: an input's name, or one number a component
    field: str | None = None
    below: float | None = None
    above: float | None = None


class PortSpec(NamedTuple):
    programme: str
    address: str
    signature: Signature
    inputs: Sequence[FieldSpec]
    outputs: Sequence[FieldSpec]
    rules: Sequence[RuleSpec]
    fallback: RuleSpec
    stateful: bool
    rank: int
    slot: int
    timeout: float
    profile_every: int
    capture_bytes: int
    observations: int
    heartbeat: memoryview | None  # the port keeps it
    mixes_rows: str  # why the model's answer for a row depends on the other rows, if it does
    exact: "PortSpec | None" = None
    audit: float = 0.0
    samples: "PortSpec | None" = None  # an ordinary port, to the host's reservoir
    sample_rows: int = 0
    seed: int = 0
    sample_batch: int = 0  # of that port: the most rows of one request


def subset_warning(why: str, cause: str) -> str:
    return (
        f"{cause} keeps some cells from the model, and so changes its answer for the others, "
        f"because {why}. Give it every cell, or a model whose rows are independent."
    )


def owned(pointer: Any, destroy: Any) -> Any:
    if not pointer:
        raise MemoryError
    return ffi.gc(pointer, destroy)


def create_port(spec: PortSpec) -> Any:
    keep: list[Any] = []  # until C has copied it
    return owned(lib.ls_port_create(spec_for_c(spec, keep)), lib.ls_port_destroy)


def spec_for_c(spec: PortSpec, keep: list[Any]) -> Any:
    """An ls_port_spec. What its members point to is added to `keep`."""
    members = {
        **spec._asdict(),
        "programme": spec.programme.encode(),
        "address": spec.address.encode(),
        "signature": spec.signature.for_c(),
        "input_count": len(spec.inputs),
        "output_count": len(spec.outputs),
        "fields": ffi.new(
            "ls_field_spec[]", [_field(f, spec, keep) for f in (*spec.inputs, *spec.outputs)]
        ),
        "rules": ffi.new("ls_rule_spec[]", [_rule(rule, spec, keep) for rule in spec.rules]),
        "heartbeat": ffi.from_buffer("uint64_t[]", spec.heartbeat) if spec.heartbeat else ffi.NULL,
        "mixes_rows": bool(spec.mixes_rows),
        "rule_count": len(spec.rules),
        "fallback": _rule(spec.fallback, spec, keep),
        "exact": spec_for_c(spec.exact, keep) if spec.exact else ffi.NULL,
    }
    del members["inputs"], members["outputs"], members["samples"]
    keep.append(members)
    return ffi.new("ls_port_spec *", members)


def _field(field: FieldSpec, spec: PortSpec, keep: list[Any]) -> dict[str, Any]:
    rows = [*(field.bounds or ()), *(field.valid or ())]
    rows += (row for _, *three in field.steps for row in three)
    table = np.array([np.broadcast_to(row, field.width) for row in rows], np.float64)
    keep.append(parameters := ffi.from_buffer("double[]", table))
    keep.append(sources := ffi.new("uint64_t[]", _source_numbers(field, spec)))
    return {
        "name": field.name.encode(),
        "width": field.width,
        "tensor": field.tensor,
        "first_column": field.first_column,
        "has_bounds": bool(field.bounds),
        "has_valid": bool(field.valid),
        "parameters": parameters,
        "step_count": len(field.steps),
        "steps": [getattr(lib, f"LS_SCALE_{kind.upper()}") for kind, *_ in field.steps],
        "half_type": getattr(lib, f"LS_HALF_{(field.half_type or 'none').upper()}"),
        "is_uniform": field.uniform,
        "rank": len(field.shape),
        "shape": field.shape,
        "source_count": len(sources),
        "sources": sources,
        "length": field.length.encode(),
    }


def _source_numbers(field: FieldSpec, spec: PortSpec) -> list[int]:
    if not field.sources:
        return []
    (of, *wrt), inputs = field.sources, [each.name for each in spec.inputs]
    return [len(inputs) + [each.name for each in spec.outputs].index(of), *map(inputs.index, wrt)]


def _rule(rule: RuleSpec, spec: PortSpec, keep: list[Any]) -> dict[str, Any]:
    inputs = [field.name for field in spec.inputs]
    outputs = [field.name for field in spec.outputs]
    keep.append(fills := ffi.new("ls_fill_spec[]", len(rule.fills)))
    for entry, (name, fill) in zip(fills, rule.fills.items(), strict=True):
        entry.output = len(inputs) + outputs.index(name)
        if isinstance(fill, str):
            entry.input = inputs.index(fill)
        else:
            keep.append(constant := ffi.new("double[]", fill))
            entry.constant = constant
    return {
        "fills": fills,
        "fill_count": len(fills),
        "input": 0 if rule.field is None else inputs.index(rule.field),
        "below": -math.inf if rule.below is None else rule.below,
        "above": math.inf if rule.above is None else rule.above,
    }
