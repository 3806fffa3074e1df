"""Makes a programme's model ready for the host's threads."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from longship._native.port_spec import subset_warning
from longship._native.signature import Signature
from longship.backends.common.kind import LoadedModel
from longship.backends.registry import load_model
from longship.backends.stateful import StatefulModel
from longship.errors import PlanError, describe
from longship.plan.contract import Contract, contract_hash, fingerprint
from longship.plan.learning import PickledFit
from longship.plan.spec import ProgrammeSpec

Rebuild = Callable[[], ProgrammeSpec]  # can be pickled, and gives a new copy in any process


@dataclass(frozen=True)
class Loaded:
    programme: ProgrammeSpec
    rebuild: Rebuild
    model: LoadedModel
    contract: Contract
    exact: "Loaded | None" = None


def unpickled(name: str, pickled: bytes) -> ProgrammeSpec:
    try:
        programme: ProgrammeSpec = pickle.loads(pickled)
    except Exception as error:
        raise PlanError(
            f"{name}: the ModelHost cannot rebuild the model. What it imports must be importable "
            f"on every node.\n{describe(error)}"
        ) from None
    return programme


def _exact_of(rebuild: Rebuild) -> ProgrammeSpec:
    exact = rebuild()._exact_service
    assert exact
    return exact


def load_programme(name: str, pickled: bytes) -> Loaded:
    """With its exact programme."""
    loaded = load(partial(unpickled, name, pickled))
    if not (programme := loaded.programme._exact_service):
        return loaded
    exact = _load(programme, partial(_exact_of, loaded.rebuild))
    if isinstance(exact.model, StatefulModel) or exact.model.mixes_rows:
        raise PlanError(
            f"{programme.name}: it is given only the declined cells, so it must answer each from "
            f"its own inputs, but {exact.model.mixes_rows or 'it has state'}. Use another model."
        )
    return replace(loaded, exact=exact)


def load(rebuild: Rebuild) -> Loaded:
    return _load(rebuild(), rebuild)


def _load(programme: ProgrammeSpec, rebuild: Rebuild) -> Loaded:
    model = load_model(programme)
    if isinstance(model, StatefulModel) and (programme._declines or programme.learn):
        raise PlanError(
            f"{programme.name}: a model with state advances all its cells together, and cannot "
            "have valid=, exact= or learn=. Leave them out, or use bounds= with a fallback."
        )
    causes = {
        "bypass=": programme.bypass,
        "an input's valid=": any(field.valid for field in programme.inputs.values()),
    }
    subsets = [subset_warning(model.mixes_rows, cause) for cause, has in causes.items() if has]
    is_changed = model.mixes_rows and not programme._sees_neighbours
    warnings = (*model.warnings, *subsets) if is_changed else model.warnings
    backend = model.backend
    signature = Signature(
        contract_hash(programme),
        backend.inputs,
        backend.outputs,
        backend.struct.alignment,
        programme.halo or 0,
        backend.grid_axes,
    )
    # The program holds a second copy of the weights.
    model = replace(model, program=None, warnings=warnings)
    contract = Contract(signature, model.input_fields, model.output_fields)
    signature = signature._replace(uniform=tuple(_uniform_bytes(programme, contract)))
    return Loaded(programme, rebuild, model, replace(contract, signature=signature))


def _uniform_bytes(programme: ProgrammeSpec, contract: Contract) -> Iterator[tuple[int, int, int]]:
    for field in contract.place(programme)[0]:
        if field.uniform:
            size = contract.signature.inputs[field.tensor].dtype.itemsize
            yield field.tensor, field.first_column * size, field.width * size


def digest_of(loaded: Loaded, pickled: bytes) -> str:
    """Of the declaration and the models together."""
    digest = hashlib.sha256(fingerprint(loaded.programme).encode())
    fit = loaded.programme.learn and loaded.programme.learn.fit
    by_value = fit.model_digests if isinstance(fit, PickledFit) else ("", "")
    for each, of_object in zip(filter(None, (loaded, loaded.exact)), by_value, strict=False):
        digest.update((each.model.digest or of_object).encode() or pickled)
    return digest.hexdigest()
