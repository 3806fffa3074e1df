"""The ports with which a rank reaches one programme, whatever its language and channel."""

import secrets
from typing import Any

import numpy as np

from longship._native.port_spec import FieldSpec, PortSpec, RuleSpec
from longship.plan.options import Options
from longship.plan.orders import Endpoint
from longship.plan.spec import ProgrammeSpec

_SAMPLE_BATCH_BYTES = 1 << 18


def port_spec(options: Options, endpoint: Endpoint, programme: ProgrammeSpec) -> PortSpec:
    """What all of a node's ranks have in common."""
    spec = _plain_port(options, endpoint, *endpoint.contract.place(programme))._replace(
        rules=[RuleSpec(r.fill, r.field, r.below, r.above) for r in programme.bypass],
        fallback=RuleSpec(programme.fallback),
        stateful=endpoint.contract.stateful,
        profile_every=options.profile_every,
        capture_bytes=options.capture_limit // 2,
        audit=programme.audit,
    )
    if programme._sees_neighbours:  # `active` changes no answer, and a capture holds only rows
        spec = spec._replace(mixes_rows="", capture_bytes=0)
    if endpoint.exact and programme.exact:
        inputs, outputs = endpoint.exact.contract.place(programme.exact)
        outputs = [_within(each, programme.outputs[each.name].bounds) for each in outputs]
        spec = spec._replace(exact=_plain_port(options, endpoint.exact, inputs, outputs))
    if endpoint.samples and programme.record:
        samples = _samples_port(options, endpoint.samples)
        spec = spec._replace(
            samples=samples, sample_rows=programme.record.rows, seed=secrets.randbits(64)
        )
    return spec


def _plain_port(
    options: Options, endpoint: Endpoint, inputs: list[FieldSpec], outputs: list[FieldSpec]
) -> PortSpec:
    return PortSpec(
        endpoint.name,
        endpoint.address,
        endpoint.contract.signature,
        inputs,
        outputs,
        rules=[],
        fallback=RuleSpec({}),
        stateful=False,
        rank=0,
        slot=0,
        timeout=options.timeout,
        profile_every=0,
        capture_bytes=0,
        observations=0,
        heartbeat=None,
        mixes_rows=endpoint.mixes_rows,
    )


def _within(field: FieldSpec, bounds: tuple[Any, Any] | None) -> FieldSpec:
    if bounds and field.bounds:
        bounds = np.maximum(bounds[0], field.bounds[0]), np.minimum(bounds[1], field.bounds[1])
    return field._replace(bounds=bounds or field.bounds)


def _samples_port(options: Options, endpoint: Endpoint) -> PortSpec:
    width = endpoint.contract.signature.inputs[0].width
    rows = FieldSpec("rows", width, 0, 0, None, (), (), False, None)
    threshold = rows._replace(name="threshold", width=1, tensor=1)
    room = min(_SAMPLE_BATCH_BYTES, (options.receive_budget or 1 << 62) // 2)
    spec = _plain_port(options, endpoint, [rows], [threshold])
    return spec._replace(sample_batch=max(room // (8 * width + 8), 2))
