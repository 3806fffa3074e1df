"""A programme's checked contents.

`Programme` adds only `save` and `load`, which need the backends. The backends and the programme
file therefore work on this base class.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from longship.errors import PlanError, prefixed
from longship.plan.bypass import Bypass, Fills, checked_fills, checked_rules
from longship.plan.capabilities import Capabilities
from longship.plan.field import MAX_NAME_BYTES, Field, check_name
from longship.plan.jacobian import (
    MAX_JACOBIANS,
    Jacobian,
    JacobianField,
    check_fallback,
    jacobian_in,
)
from longship.plan.learning import Learner, Record
from longship.plan.learning.checks import check_exact_fields, check_learning, checked_audit
from longship.plan.neighbours import checked_halo, refuse_what_needs_rows
from longship.plan.neighbours.lengths import check_lengths, check_rules
from longship.plan.stateful import StatefulEngineBackend, TransactionalEngine
from longship.plan.transport import Transport

MAX_FIELDS = 1024
Declared = int | tuple[int, ...] | Field
BESIDE_MODEL = "exact", "audit", "record", "learn"
_BACKENDS = ("auto", "fused", "onnxruntime", "python")


class DeferredModel(ABC):
    """A compiled program that stands in for its source, whose library then need not be imported."""

    @property
    @abstractmethod
    def source(self) -> Any: ...

    @property
    @abstractmethod
    def stands_in(self) -> bool:
        """Whether the program can still be trusted to compute what the source does."""

    @abstractmethod
    def load(self, programme: "ProgrammeSpec") -> Any:
        """The program as a `LoadedModel`."""


@dataclass(frozen=True, init=False, eq=False)
class ProgrammeSpec:
    name: str
    _model: Any  # as it is held, so that a repr or a digest unpickles no source
    inputs: Mapping[str, Field]
    outputs: Mapping[str, Field]  # the model's, and their Jacobians
    _transports: Mapping[str, Transport]  # the outputs that come from an equation
    backend: str
    bypass: tuple[Bypass, ...]
    fallback: Fills
    capabilities: Capabilities | None
    exact: "ProgrammeSpec | None" = None
    audit: float = 0.0
    record: Record | None = None
    learn: Learner | None = None
    halo: int | None = None
    device: str = "cpu"

    def __init__(
        self,
        name: str,
        model: Any,
        inputs: Mapping[str, Declared],
        outputs: Mapping[str, Declared | Jacobian | Transport],
        *,
        backend: str | None = None,
        bypass: Sequence[Bypass] = (),
        fallback: Fills | None = None,
        capabilities: Capabilities | None = None,
        exact: "ProgrammeSpec | None" = None,
        audit: float = 0.0,
        record: Record | None = None,
        learn: Learner | None = None,
        halo: int | None = None,
        device: str = "cpu",
    ) -> None:
        check_name(name, "a programme's name")
        if isinstance(model, str | os.PathLike):
            # The host may start after the solver has changed its folder.
            model = Path(os.path.expanduser(model)).absolute()
        backend = backend or "auto"
        if backend not in _BACKENDS:
            raise PlanError(f"{name}: backend must be one of {_BACKENDS}, not {backend!r}")
        if not isinstance(capabilities, Capabilities | None):
            raise PlanError(f"{name}: capabilities must be a Capabilities, not {capabilities!r}")
        predicted, transports = _split_outputs(outputs)
        read = _checked_fields(name, "input", inputs)
        written = _checked_outputs(name, predicted, read)
        widths = {field: declared.width for field, declared in {**read, **written}.items()}
        for field, transport in transports.items():
            check_name(field, f"{name}: an output's name")
            transport.check(name, field, widths, written)
        with prefixed(name):
            rules = checked_rules(bypass, read, written)
            fills = checked_fills({} if fallback is None else fallback, read, written, "fallback")
            check_fallback(fills, _jacobians_in(written))
        vars(self).update(
            name=name,
            _model=model,
            inputs=read,
            outputs=written,
            _transports=MappingProxyType(transports),
            backend=backend,
            bypass=rules,
            fallback=MappingProxyType(fills),
            capabilities=capabilities,
        )
        with prefixed(name):
            if halo is not None:
                vars(self).update(halo=checked_halo(halo))
            if self._sees_neighbours:
                self._check_neighbours(learns=bool(record or learn))
            if not (isinstance(device, str) and device == "cpu"):
                self._set_device(device)
            self._set_trust(exact, audit, record, learn)

    def _set_device(self, device: Any) -> None:
        if not (isinstance(device, str) and re.fullmatch("cuda(:(0|[1-9][0-9]{0,3}))?", device)):
            raise PlanError(
                f'device must be "cpu", "cuda" or one GPU, as "cuda:1" is, not {device!r}'
            )
        declared, default = asdict(self.capabilities or Capabilities()), asdict(Capabilities())
        unusable = {
            'backend="fused", whose kernels are for CPUs': self.backend == "fused",
            "a Jacobian, which is computed only on the CPU": self._jacobians,
            "halo=, since a grid's pieces are cut for a CPU's cache": self.halo is not None,
            "length=, since only rows are staged": self._has_lengths,
        } | {
            f"{name} in capabilities=, since the staging decides that": value != default[name]
            for name, value in declared.items()
            if name not in ("coalesce", "preferred_batch")
        }
        if used := [what for what, is_used in unusable.items() if is_used]:
            raise PlanError(f"device={device!r} cannot go with {used[0]}. Leave one of them out.")
        vars(self).update(device=device)

    def _on_cpu(self) -> Self:
        """For trials, which must not take the device from the model in service."""
        return self if self.device == "cpu" else self._with(device="cpu", capabilities=None)

    def _check_neighbours(self, *, learns: bool) -> None:
        if self._has_lengths:
            if self.halo is not None:
                raise PlanError(
                    "halo= is for a structured grid, which is cut into pieces, and length= for a "
                    "model that sees a request whole. Leave out one of the two."
                )
            check_lengths(self.inputs, self.outputs)
            check_rules(self.inputs, self.outputs, self.bypass, self.fallback)
        uses = {
            "a Jacobian": self._jacobians,
            "a model with state": isinstance(
                self._model, StatefulEngineBackend | TransactionalEngine
            ),
            "a transported field": self._transports,
            "record= or learn=": learns,
            "processes": self.capabilities and self.capabilities.processes,
            "coalesce": self.capabilities and self.capabilities.coalesce,
            "preferred_batch": self.capabilities and self.capabilities.preferred_batch,
        }
        refuse_what_needs_rows("length=" if self._has_lengths else "halo=", uses)

    def _set_trust(self, exact: Any, audit: Any, record: Any, learn: Any) -> None:
        if not isinstance(exact, ProgrammeSpec | None):
            raise PlanError(
                f"exact must be a Programme over some of the same fields, not {exact!r}"
            )
        if exact:
            if exact._sees_neighbours:
                raise PlanError(
                    "exact is given only the declined cells, without their neighbours, and cannot "
                    "have halo= or length=. Pass status=, and compute those cells in the solver."
                )
            if extra := exact._extras():
                raise PlanError(
                    f"exact answers every cell that it is given, and cannot have {extra[0]}. Leave "
                    "that out of it."
                )
            check_exact_fields(self, exact)
        check_learning(self, record, learn)
        given = {"exact": exact, "record": record, "learn": learn}
        given["audit"] = checked_audit(audit, bool(exact))
        # What is not used is not kept, so that an earlier release can read the pickle.
        vars(self).update({name: value for name, value in given.items() if value})
        has_bounds = any(self.outputs[name].bounds for name in self.fallback)
        if self.fallback and not (has_bounds or (self._declines and not exact)):
            raise PlanError("a fallback needs outputs with bounds: Field(width, bounds=...)")

    def _with(self, **changes: Any) -> Self:
        return type(self)(**self.__getstate__() | changes)

    def _extras(self) -> list[str]:
        used = {f"{name}=": getattr(self, name) for name in ("bypass", "fallback", *BESIDE_MODEL)}
        used |= {"valid=": self._declines, "a transported field": self._transports}
        return [name for name, value in used.items() if value]

    @property
    def _declines(self) -> bool:
        fields = *self.inputs.values(), *self.outputs.values()
        return bool(self.exact) or any(field.valid for field in fields)

    @property
    def _has_lengths(self) -> bool:
        return any(field.length for field in (*self.inputs.values(), *self.outputs.values()))

    @property
    def _sees_neighbours(self) -> bool:
        """Its requests hold every cell, whichever of them are to be written."""
        return self.halo is not None or self._has_lengths

    @property
    def _exact_service(self) -> "ProgrammeSpec | None":
        """`exact` under a name that says whose it is, since it may be launched by itself too."""
        if not self.exact:
            return None
        name = f"{self.name}/{self.exact.name}".encode()[:MAX_NAME_BYTES].decode(errors="ignore")
        return self.exact._with(name=name)

    def _model_arguments(self) -> dict[str, Any]:
        """Those that make it again without `exact` and learning, for whatever needs its model."""
        return {key: each for key, each in self.__getstate__().items() if key not in BESIDE_MODEL}

    @property
    def model(self) -> Any:
        """As it was given. That of a loaded programme may be unpickled only now."""
        return self._model.source if isinstance(self._model, DeferredModel) else self._model

    @property
    def _model_to_run(self) -> Any:
        """A `DeferredModel` where that will do. Longship reads this, so as to unpickle nothing."""
        deferred = isinstance(self._model, DeferredModel) and self._model.stands_in
        return self._model if deferred and self._may_be_fused else self.model

    @property
    def _may_be_fused(self) -> bool:
        """Of a model that could also run in Python."""
        is_plain = self.capabilities is None and self.device == "cpu"
        return is_plain and self.backend in ("auto", "fused")

    @property
    def _jacobians(self) -> dict[str, Jacobian]:
        return _jacobians_in(self.outputs)

    def __getstate__(self) -> dict[str, Any]:
        """The arguments that make it again."""
        state = {**vars(self), "inputs": dict(self.inputs), "fallback": dict(self.fallback)}
        state["outputs"] = {**self.outputs, **self._jacobians, **state.pop("_transports")}
        del state["_model"]
        return state | {"model": self._model_to_run}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ProgrammeSpec.__init__(self, **state)


def _split_outputs(outputs: Any) -> tuple[Any, dict[str, Transport]]:
    if not isinstance(outputs, Mapping):
        return outputs, {}
    transports = {name: item for name, item in outputs.items() if isinstance(item, Transport)}
    return {name: item for name, item in outputs.items() if name not in transports}, transports


def _jacobians_in(outputs: Mapping[str, object]) -> dict[str, Jacobian]:
    return {name: found for name, item in outputs.items() if (found := jacobian_in(item))}


def _checked_outputs(
    programme: str, declared: Any, inputs: Mapping[str, Field]
) -> Mapping[str, Field]:
    if not isinstance(declared, Mapping) or not (jacobians := _jacobians_in(declared)):
        return _checked_fields(programme, "output", declared)
    if len(jacobians) > MAX_JACOBIANS:
        raise PlanError(
            f"{programme}: at most {MAX_JACOBIANS} Jacobians. List several inputs in one's wrt=."
        )
    others = {name: item for name, item in declared.items() if name not in jacobians}
    values = _checked_fields(programme, "output", others) if others else {}
    fields = {**declared, **values}
    for name, jacobian in jacobians.items():
        with prefixed(f"{programme}: output '{name}'"):
            fields[name] = JacobianField(jacobian, inputs, values)
    return _checked_fields(programme, "output", fields)


def _checked_fields(
    programme: str, role: str, declared: Mapping[str, Declared]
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
        check_name(name, f"{programme}: an {role}'s name")
        with prefixed(f"{programme}: {role} '{name}'"):
            if role == "input" and jacobian_in(field):
                raise PlanError("only an output may be a Jacobian. Declare its shape instead.")
            checked[name] = field if isinstance(field, Field) else Field(field)
            if role == "output" and (checked[name].uniform or checked[name].dtype):
                raise PlanError("only an input may have uniform= or dtype=. Leave them out.")
    return MappingProxyType(checked)
