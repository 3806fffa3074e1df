"""Makes a backend run as its capabilities say."""

import math
from dataclasses import asdict, replace

from longship._native.backend import NativeBackend
from longship.backends.common.kind import LoadedModel
from longship.errors import PlanError
from longship.plan.capabilities import Capabilities
from longship.plan.residency import plan_residency, require_direct
from longship.plan.spec import ProgrammeSpec


def as_declared(programme: ProgrammeSpec, model: LoadedModel) -> LoadedModel:
    """The result has the capabilities that the host will obey."""
    if model.devices:  # it has read them as it loaded, and does its own staging
        return model
    wanted = declared(programme, model)
    require_direct(plan_residency(wanted))
    if programme.capabilities is None and model.capabilities is None:
        return replace(model, capabilities=wanted)
    _check_usable(wanted, model)
    struct = model.backend.struct
    struct.owns_threads = wanted.owns_threads
    is_concurrent = wanted.concurrent or (wanted.coalesce and struct.concurrent)
    struct.concurrent = is_concurrent and not wanted.persistent_device_state
    struct.coalesces = wanted.coalesce
    struct.recreates_workspace = wanted.recreates_workspace
    struct.alignment = wanted.alignment
    if wanted.preferred_batch:
        struct.tile_rows = _aligned_rows(wanted.preferred_batch, model.backend)
    obeyed = replace(wanted, concurrent=bool(struct.concurrent), preferred_batch=_batch(model))
    if wanted.processes:  # the host starts them, and says how it runs
        return replace(model, capabilities=obeyed)
    reason = f"{model.reason}; as declared, it runs {_in_words(obeyed, model)}"
    return replace(model, reason=reason, capabilities=obeyed)


def declared(programme: ProgrammeSpec, model: LoadedModel) -> Capabilities:
    """The programme's, else the model's own, else its backend's defaults."""
    if model.devices and model.capabilities:
        return model.capabilities
    struct = model.backend.struct
    default = Capabilities(
        owns_threads=bool(struct.owns_threads),
        concurrent=bool(struct.concurrent),
        preferred_batch=_batch(model),
        coalesce=bool(struct.coalesces),
    )
    return programme.capabilities or model.capabilities or default


def _batch(model: LoadedModel) -> int:
    """A grid is cut into pieces by its backend, and not into batches of rows."""
    return 0 if model.backend.grid_axes else model.backend.tile_rows


def _check_usable(wanted: Capabilities, model: LoadedModel) -> None:
    if model.capabilities not in (None, wanted):
        own = ", ".join(
            f"{name}={value!r}"
            for name, value in asdict(model.capabilities or wanted).items()
            if value != getattr(wanted, name)
        )
        raise PlanError(
            f"the model itself declares {own}, and capabilities= says otherwise. Leave it out."
        )
    if wanted.processes and model.kind not in ("python", "stateful"):  # the latter is never cut
        raise PlanError(
            f"processes= is for a model in Python, and this one runs on the {model.kind} backend, "
            "whose threads need no GIL. Leave it out."
        )
    if idle := [name for name in model.unusable if getattr(wanted, name)]:
        raise PlanError(
            f"the {model.kind} backend has no use for {' or '.join(idle)}. Leave that out of "
            "capabilities=, or make the model a Plugin."
        )
    if model.backend.struct.concurrent and not (wanted.concurrent or wanted.coalesce):
        raise PlanError(
            f"the {model.kind} backend is concurrent, and these capabilities would hold it to one "
            "core. Add concurrent=True, or leave capabilities= out."
        )
    if wanted.coalesce and model.mixes_rows:
        raise PlanError(
            f"with coalesce, one rank's rows would change another's answers, because "
            f"{model.mixes_rows}. Leave it out."
        )
    if wanted.coalesce and model.why_whole:
        raise PlanError(
            f"this model's requests cannot be joined, because {model.why_whole}. "
            "Leave coalesce out."
        )
    for name in "preferred_batch", "processes":
        if getattr(wanted, name) and (why := model.why_whole):
            raise PlanError(
                f"this model's requests cannot be cut into batches, because {why}. "
                f"Leave {name} out."
            )


def _aligned_rows(rows: int, backend: NativeBackend) -> int:
    """Rounded up, so that every tile of every tensor starts on the alignment."""
    alignment: int = backend.struct.alignment or 1
    row_bytes = (t.dtype.itemsize * t.width for t in backend.inputs + backend.outputs if t.per_row)
    multiple = alignment // math.gcd(alignment, *row_bytes)
    return -(-rows // multiple) * multiple


def _in_words(capabilities: Capabilities, model: LoadedModel) -> str:
    rows = capabilities.preferred_batch
    work = f"tiles of {rows} rows" if rows else "whole requests"
    if model.backend.grid_axes:
        work = "pieces of a block"
    work += ", with waiting requests joined" * capabilities.coalesce
    if capabilities.owns_threads:
        return f"{work}, each with the whole node"
    return f"{work}, {'several' if capabilities.concurrent else 'one'} at a time"
