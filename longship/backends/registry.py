"""The kinds of model, and which of them a programme's model is."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from longship.backends.common.capabilities import as_declared
from longship.backends.common.files import StoredFile, opened
from longship.backends.common.jacobians import load_with_jacobians
from longship.backends.common.kind import LoadedModel, ModelKind, Reduce
from longship.errors import PlanError, prefixed
from longship.plan.spec import DeferredModel, ProgrammeSpec

# The modules of this package that have a `KIND`. The first kind that takes a model gets it, so a
# new one goes above the last two, which take anything that has predict() or can be called.
# Beside each is the library whose objects need its `reduce`, if it has one.
_MODULES = {
    "table": None,
    "plugin": None,
    "stateful": None,
    "onnx": None,
    "trees": None,
    "pytorch": "torch",
    "estimator": None,
    "function": None,
}

_START_BYTES = 64
_FUSABLE = "pass an ONNX file, a PyTorch model or a tree ensemble"

# For files that users often pass, and that no kind takes.
_REMEDIES = {
    (".pkl", ".pickle", ".joblib"): "Load it yourself, with joblib.load, and pass the estimator.",
    (".h5", ".hdf5", ".keras"): (
        "Open a programme file with Programme.load(path). Export a Keras model to ONNX."
    ),
    (".safetensors",): "Build the module, load these weights into it, and pass the module.",
    (".so",): "Pass a plug-in as Plugin(path).",
}


def kinds(modules: Iterable[str] = _MODULES) -> Iterator[ModelKind]:
    """Each is imported only when the caller reaches it."""
    return (import_module(f"longship.backends.{name}").KIND for name in modules)


def reducers() -> list[Reduce]:
    """Only for libraries that are in use, so that a launch does not import every kind."""
    in_use = [name for name, library in _MODULES.items() if library in sys.modules]
    return [kind.reduce for kind in kinds(in_use) if kind.reduce]


def kind_of(model: object) -> ModelKind | None:
    if isinstance(model, Path | StoredFile):
        return kind_of_file(model)
    for kind in kinds():
        if isinstance(model, kind.types) or (kind.accepts and kind.accepts(model)):
            return kind
    return None


def kind_of_file(file: Path | StoredFile) -> ModelKind:
    """Only a name can choose a kind that runs code: a PyTorch file must not pass for another."""
    if isinstance(file, StoredFile):
        return next(kind for kind in kinds() if kind.name == file.format)
    suffix = file.suffix.lower()
    for kind in kinds():
        if suffix in kind.suffixes:
            return kind
    for suffixes, remedy in _REMEDIES.items():
        if suffix in suffixes:
            raise PlanError(f"{file} is not named as an ONNX or a PyTorch file is. {remedy}")
    start = b""
    with suppress(PlanError), opened(file, file) as stream:  # loading it gives the refusal
        start = stream.read(_START_BYTES)
    for kind in kinds():
        if kind.starts_file and kind.starts_file(start):
            return kind
    return next(kind for kind in kinds() if kind.name == "onnx")  # which may have any name


def model_for_file(path: Path, config: str) -> object:
    """What a file on the command line stands for: a wrapper such as a Plugin, or itself."""
    wrapped = (kind.wrap_file(path, config) for kind in kinds() if kind.wrap_file)
    return next((model for model in wrapped if model is not None), path)


def load_model(programme: ProgrammeSpec) -> LoadedModel:
    model = choose_backend(programme)
    with prefixed(programme.name):
        _check_dtypes(programme, model)
        return as_declared(programme, model)


def _check_dtypes(programme: ProgrammeSpec, model: LoadedModel) -> None:
    for names, tensor in zip(model.input_fields, model.backend.inputs, strict=True):
        for name in names:
            wanted = programme.inputs[name].dtype
            if wanted and tensor.dtype != ("float32" if wanted == "float16" else wanted):
                joined = f", joined with {len(names) - 1} more in one array" * (len(names) > 1)
                raise PlanError(
                    f"input '{name}' declares dtype={wanted!r}, but this model takes it as "
                    f"{tensor.dtype}{joined}. Leave dtype out, or give the model an argument of "
                    "that type for this input alone."
                )


def choose_backend(programme: ProgrammeSpec) -> LoadedModel:
    """Loads the model, but neither checks nor applies its capabilities."""
    with prefixed(programme.name):
        if isinstance(model := programme._model_to_run, DeferredModel):
            return load_with_jacobians(ModelKind("stored", model.load), programme)
        if not (kind := kind_of(model)):
            raise _not_a_model(model)
        # A programme has at most one of lengths, a device, a halo and Jacobians.
        if programme._has_lengths:
            return _load_graph(kind, programme)
        _check_backend(kind, programme)
        if programme.device != "cpu":
            return _load_on_device(kind, programme)
        if programme.halo is not None:
            return _load_grid(kind, programme)
        return load_with_jacobians(kind, programme)


def _not_a_model(model: object) -> PlanError:
    if isinstance(model, type):
        return PlanError(f"{model.__name__} is a class. Pass an instance of it as model=.")
    remedy = "Load a state_dict into its module first. " if isinstance(model, Mapping) else ""
    return PlanError(
        f"a {type(model).__name__} cannot be a model. {remedy}Pass the path of an ONNX or "
        "PyTorch file, a Table, a Plugin, a PyTorch module, a fitted estimator or a callable."
    )


def _check_backend(kind: ModelKind, programme: ProgrammeSpec) -> None:
    if programme.backend not in ("auto", *kind.backends):
        choices = f"choose {' or '.join(map(repr, kind.backends))}"
        raise PlanError(
            f"backend={programme.backend!r} is not for a model of the kind {kind.name!r}. "
            f"Leave it out, or {choices if 'fused' in kind.backends else _FUSABLE}."
        )


def _load_graph(kind: ModelKind, programme: ProgrammeSpec) -> LoadedModel:
    if not kind.load_graph:
        raise PlanError(
            f"a model of the kind {kind.name!r} answers for one cell at a time, so no field can "
            "have length=. Use an ONNX file, a PyTorch model or a function."
        )
    if programme.backend == "fused":
        raise PlanError(
            'a model whose fields have length= is not compiled. Leave out backend="fused".'
        )
    _check_backend(kind, programme)
    return kind.load_graph(programme)


def _load_on_device(kind: ModelKind, programme: ProgrammeSpec) -> LoadedModel:
    if not kind.load_on_device:
        raise PlanError(
            f"a model of the kind {kind.name!r} cannot run on device={programme.device!r}. "
            "Pass a PyTorch model or an ONNX file, or leave out device=. A function or a "
            "plug-in may open a GPU itself, with Capabilities(coalesce=True)."
        )
    return kind.load_on_device(programme)


def _load_grid(kind: ModelKind, programme: ProgrammeSpec) -> LoadedModel:
    if not kind.load_grid:
        raise PlanError(
            f"a model of the kind {kind.name!r} answers for one cell at a time, and has no "
            "use for halo=. Leave that out, and pass views of the inner cells."
        )
    return kind.load_grid(programme)
