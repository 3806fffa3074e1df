"""What a rank and its host agree on for one programme."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from longship._native.port_spec import FieldSpec
from longship._native.signature import Signature
from longship.plan.field import Field
from longship.plan.jacobian import jacobian_in
from longship.plan.spec import ProgrammeSpec

Joined = tuple[tuple[str, ...], ...]  # for each tensor, the fields in it


def fingerprint(programme: ProgrammeSpec) -> str:
    """A hash of everything but the model, which only rank 0's copy supplies."""
    declared: tuple[object, ...] = (
        programme.name,
        *(list(fields.items()) for fields in (programme.inputs, programme.outputs)),
        dict(programme._transports),
        programme.bypass,
        dict(programme.fallback),
    )
    if programme.exact or programme.record:
        declared += (programme.exact and fingerprint(programme.exact), programme.audit)
        declared += (programme.record,)
    if programme.halo is not None:
        declared += ("halo", programme.halo)
    return hashlib.sha256(repr(declared).encode()).hexdigest()


def contract_hash(programme: ProgrammeSpec) -> int:
    digest = bytes.fromhex(fingerprint(programme))
    return int.from_bytes(digest[:8], "little")


@dataclass(frozen=True)
class Contract:
    signature: Signature
    input_fields: Joined
    output_fields: Joined

    @property
    def stateful(self) -> bool:
        """Its last input tensor holds no field, but the number of each row's cell."""
        return not self.input_fields[-1]

    @property
    def layout(self) -> object:
        """Equal for two contracts whose payloads are alike."""
        return {**self.signature.for_c(), "hash": 0}, self.input_fields, self.output_fields

    def place(self, programme: ProgrammeSpec) -> tuple[list[FieldSpec], list[FieldSpec]]:
        """Where each input and each output lies in the payload."""
        return (
            self._place(programme.inputs, self.input_fields, 0),
            self._place(programme.outputs, self.output_fields, len(self.input_fields)),
        )

    def _place(self, fields: Mapping[str, Field], joined: Joined, first: int) -> list[FieldSpec]:
        placed, tensors = {}, self.signature.inputs + self.signature.outputs
        for tensor, names in enumerate(joined, first):
            column = 0
            for name in names:
                field, jacobian = fields[name], jacobian_in(fields[name])
                placed[name] = FieldSpec(
                    name,
                    field.width,
                    tensor,
                    column,
                    field.bounds,
                    field._steps(),
                    field._shape or (),
                    field.uniform,
                    tensors[tensor].half_type,
                    (jacobian.of, *jacobian.wrt) if jacobian else (),
                    field.valid,
                    field.length or "",
                )
                column += field.width
        return [placed[name] for name in fields]
