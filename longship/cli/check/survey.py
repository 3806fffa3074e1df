"""What `longship check` reports about a file, found by loading it as a ModelHost would."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from longship._native.backend import TensorType
from longship.backends.common.capabilities import as_declared, declared
from longship.backends.common.kind import LoadedModel
from longship.backends.registry import choose_backend, kind_of, load_model, model_for_file
from longship.cli.check.steps import summary_of_steps
from longship.cli.check.timing import timing_of
from longship.errors import PlanError, prefixed
from longship.plan.capabilities import Capabilities
from longship.plan.field import Field
from longship.plan.residency import plan_residency
from longship.plan.spec import ProgrammeSpec
from longship.records.programme_file import inspect_programme, load_programme

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True)
class Subject:
    file: Path
    # Empty: as the file says. A field is made late, so that a bad one is a refusal like any other.
    inputs: Mapping[str, Callable[[], Field]]
    outputs: Mapping[str, Callable[[], Field]]
    config: str
    may_run_code: bool
    halo: int | None = None


@dataclass
class Survey:
    """Filled in as far as the file allows, so a refusal still shows what was found."""

    file: str
    ok: bool = False
    refusal: str | None = None
    runs_code: bool = False
    source_left_packed: bool = False  # it runs from a stored program, and so no code was run
    contract: dict[str, Any] | None = None
    backend: dict[str, Any] | None = None
    compiled: dict[str, Any] | None = None
    timing: dict[str, Any] | None = None
    capabilities: dict[str, Any] | None = None
    residency: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def survey_file(subject: Subject) -> Survey:
    survey = Survey(str(subject.file))
    try:
        programme, model = _load(subject, survey)
        _note_model(survey, programme, model)
        _note_capabilities(survey, declared(programme, model), programme.device)
        with prefixed(programme.name):
            model = as_declared(programme, model)
        _note_model(survey, programme, model)
        _note_capabilities(survey, model.capabilities, programme.device)
        survey.compiled = summary_of_steps(model.program) if model.program else None
        survey.timing = timing_of(programme, model)
        if (exact := programme._exact_service) and exact._model is not None:
            load_model(exact)
        survey.ok = True
    except PlanError as refusal:
        survey.refusal = str(refusal)
    return survey


def _load(subject: Subject, survey: Survey) -> tuple[ProgrammeSpec, LoadedModel]:
    if _is_hdf5(subject.file):
        programme, loaded = _saved_programme(subject, survey), None
    else:
        programme, loaded = _model_programme(subject, survey)
    _note_contract(survey, programme)
    return programme, loaded or choose_backend(programme)


def _is_hdf5(path: Path) -> bool:
    try:
        if not path.is_file():
            raise PlanError(f"{path} is not a file. Name a model file or a programme file.")
        with path.open("rb") as file:
            return file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE
    except OSError as error:
        raise PlanError(f"{path} cannot be read: {error.strerror}.") from None


def _require_consent(subject: Subject, survey: Survey, what: str) -> None:
    survey.runs_code = True
    if not subject.may_run_code:
        raise PlanError(
            f"{subject.file} {what}, and loading that runs code from the file. None was run. "
            "If you trust the file, add --run-code."
        )


def _saved_programme(subject: Subject, survey: Survey) -> ProgrammeSpec:
    if subject.inputs or subject.config or subject.halo is not None:
        raise PlanError(
            f"{subject.file} declares its own fields and model. "
            "Leave out --input, --output, --halo and --config."
        )
    contents = inspect_programme(subject.file)
    _note_contract(survey, contents.programme)
    if not contents.runs_code:
        return contents.programme
    if contents.is_compiled and not (contents.programme.exact and subject.may_run_code):
        survey.runs_code = survey.source_left_packed = True
        return contents.programme
    beside = " with an exact one or a fit" * bool(
        contents.programme.exact or contents.programme.learn
    )
    _require_consent(subject, survey, f"holds a {contents.kind} model{beside}")
    return load_programme(subject.file)


def _model_programme(subject: Subject, survey: Survey) -> tuple[ProgrammeSpec, LoadedModel | None]:
    path, loaded = subject.file, None
    inputs: Mapping[str, Any] = {name: make() for name, make in subject.inputs.items()}
    outputs: Mapping[str, Any] = {name: make() for name, make in subject.outputs.items()}
    model = model_for_file(path, subject.config)
    if subject.config and model is path:
        raise PlanError(f"{path} is not a plug-in. Leave out --config.")
    kind = kind_of(model)
    assert kind
    if kind.runs_code:
        _require_consent(subject, survey, f"is a {kind.name} model")
    if not inputs and kind.stated_fields:
        inputs, outputs, loaded = kind.stated_fields(model)
    if not (inputs and outputs):
        raise PlanError(
            f"{path} does not state the width of every tensor. Declare the fields, as in "
            "--input gradU=9 --input delta=1 --output nut=1."
        )
    return ProgrammeSpec("model", model, inputs, outputs, halo=subject.halo), loaded


def _note_contract(survey: Survey, programme: ProgrammeSpec) -> None:
    survey.contract = {
        "name": programme.name,
        "inputs": _fields(programme.inputs),
        "outputs": _fields(programme.outputs),
        "transports": list(programme._transports),
        "bypass": list(map(repr, programme.bypass)),
        "fallback": list(programme.fallback),
    }
    if programme.halo is not None:
        survey.contract["halo"] = programme.halo
    if programme.device != "cpu":
        survey.contract["device"] = programme.device
    if exact := programme.exact:
        survey.contract["exact"] = {"name": exact.name, "outputs": list(exact.outputs)}
        survey.contract["audit"] = programme.audit
    if programme.record:
        survey.contract["record"] = programme.record.rows
    if programme.learn:
        survey.contract["learn"] = programme.learn.every
    _note_capabilities(survey, programme.capabilities, programme.device)


def _fields(fields: Mapping[str, Field]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "width": f.width,
            "shape": list(f.shape),
            "dtype": f.dtype,
            "uniform": f.uniform,
            "scaled": f.scale is not None,
            "bounded": bool(f.bounds),
        }
        | ({"valid": True} if f.valid else {})
        | ({"length": f.length} if f.length else {})
        for name, f in fields.items()
    ]


def _note_model(survey: Survey, programme: ProgrammeSpec, model: LoadedModel) -> None:
    _note_contract(survey, programme)
    survey.warnings = list(model.warnings)
    survey.backend = {
        "kind": model.kind,
        "reason": model.reason,
        "digest": model.digest,
        "weight_bytes": model.weight_bytes,
        "inputs": _tensors(model.backend.inputs, model.input_fields),
        "outputs": _tensors(model.backend.outputs, model.output_fields),
    }
    if model.backend.grid_axes:
        survey.backend["grid_axes"] = list(model.backend.grid_axes)


def _tensors(types: Sequence[TensorType], joined: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
    return [
        {
            "dtype": str(tensor.dtype),
            "width": tensor.width,
            "shape": [tensor.width] if tensor.shape is None else list(tensor.shape),
            "per_row": tensor.per_row,
            "fields": list(names),
        }
        | ({"length": tensor.length} if tensor.length else {})
        for tensor, names in zip(types, joined, strict=True)
    ]


def _note_capabilities(survey: Survey, capabilities: Capabilities | None, device: str) -> None:
    if capabilities:
        survey.capabilities = asdict(capabilities)
    if capabilities or device != "cpu":
        survey.residency = list(map(asdict, plan_residency(capabilities or Capabilities(), device)))
