"""Makes a backend of a PyTorch model, from the way to call it that trial rows bear out."""

import hashlib
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from longship._native.backends.callback import Batch
from longship.backends.common import python_models as python
from longship.backends.common.answers import store_answer
from longship.backends.common.compiled import not_fused
from longship.backends.common.files import StoredFile, read_file
from longship.backends.common.kind import LoadedModel
from longship.backends.pytorch.compiling import compile_module
from longship.backends.pytorch.effects import check_declared, operator_by_operator
from longship.backends.pytorch.files import import_torch, read_module
from longship.backends.pytorch.forward import DYNAMIC_EXPORT, Forward, prepare, ways_to_call
from longship.backends.pytorch.jacobians import jacobian_backend
from longship.backends.pytorch.saved_state import SavedState
from longship.backends.pytorch.trial import Failure, Trial
from longship.compiler.unsupported import Unsupported
from longship.errors import PlanError
from longship.plan.spec import ProgrammeSpec

_FUSABLE = 'use only what docs/reference/compiler.md lists under "PyTorch"'


def opened_model(programme: ProgrammeSpec) -> tuple[Any, str]:
    """Ready to call, with the digest of its file if it has one."""
    model, digest = programme.model, ""
    if isinstance(model, Path | StoredFile):
        content = read_file(model)
        label = str(model) if isinstance(model, Path) else f"the saved {model.name}"
        model, digest = read_module(content, label), hashlib.sha256(content).hexdigest()
    python.use_torch_threads(1)
    prepare(model)
    return model, digest


def source_of(model: Any) -> str:
    return f"a PyTorch {getattr(model, 'original_name', type(model).__name__)}"


def weight_bytes(model: Any) -> int:
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


def load_pytorch(programme: ProgrammeSpec) -> LoadedModel:
    return load_opened(programme, *opened_model(programme))[0]


def load_opened(programme: ProgrammeSpec, model: Any, digest: str) -> tuple[LoadedModel, Trial]:
    """Also the way to call it that was chosen."""
    ways, state = ways_to_call(model, programme.inputs), SavedState(model)
    notes: list[str] = []
    source, problem = source_of(model), None
    try:
        with warnings.catch_warnings(action="ignore"), operator_by_operator(model):
            trial, ran = _choose([[Trial(f, programme, state) for f in way] for way in ways], notes)
            if programme.backend != "python":
                try:
                    _check_may_compile(programme, model, ran)
                    fused = compile_module(programme, trial, state, source)
                    return replace(fused, digest=digest, warnings=tuple(notes)), trial
                except Unsupported as error:
                    problem = error
            mixing = _mixing(programme, trial, model, notes) if ran else ""
    finally:
        state.restore()
    run = trial.run

    def evaluate(batch: Batch) -> None:
        python.use_torch_threads(batch.threads)
        arrays = [python.own_copy(array, programme) for array in batch.inputs]
        store_answer(run(arrays, len(batch.outputs[0])), programme.outputs, batch.outputs[0])

    reason = _reason(source, run.forward)
    loaded = replace(
        python.python_model(programme, evaluate, reason, run.forward.arguments),
        digest=digest,
        weight_bytes=weight_bytes(model),
        mixes_rows=mixing,
        warnings=tuple(notes),
        differentiate=partial(jacobian_backend, programme, trial, state, mixing),
    )
    return not_fused(programme, loaded, problem, _FUSABLE) if problem else loaded, trial


def _check_may_compile(programme: ProgrammeSpec, model: Any, ran: bool) -> None:
    if programme.capabilities:
        raise Unsupported("the programme declares capabilities", "leave out capabilities=")
    check_declared(model)
    if not ran:
        raise Unsupported("it fails on trial rows", "let it take any finite inputs")


def _reason(source: str, forward: Forward) -> str:
    dtypes = dict.fromkeys(item.dtype for item in forward.arguments if item.form != "number")
    batches = f", mapped over batches of {forward.fixed_rows}" if forward.fixed_rows else ""
    return f"{source}, in {' and '.join(dtypes)}{batches}"


def _choose(ways: Sequence[Sequence[Trial]], notes: list[str]) -> tuple[Trial, bool]:
    """Also whether it has run."""
    causes: dict[str, list[str]] = {}  # by what was given
    for trials in ways:
        working, unfit = [], []
        failed: list[tuple[Trial, Failure]] = []
        for trial in trials:
            try:
                if failure := trial.failure():
                    failed.append((trial, failure))
                else:
                    working.append(trial)
            except PlanError as error:
                unfit.append(error)
        if working:
            return _choose_forms(working, notes), True
        for trial, (cause, may_be_values) in failed:
            if size := trial.forward.fixed_rows:
                raise _only_for(size, f"it cannot be mapped ({cause})")
            if may_be_values:
                notes.append(
                    f"the model fails on trial rows, given {_given(trial.forward)}: {cause}. If "
                    "that is not due to their made-up values, its first exchange will end the run."
                )
                return trial, False
            causes.setdefault(_given(trial.forward), []).append(cause)
        if unfit:
            raise unfit[0]
    # A mismatch of types comes from the guess at the type, and would hide the real cause.
    likeliest = {
        given: min(found, key=lambda text: "dtype" in text or "scalar type" in text)
        for given, found in causes.items()
    }
    first, last = next(iter(likeliest)), next(reversed(likeliest))
    text = f"given {first}: {likeliest[first]}."
    if likeliest[last] != likeliest[first]:
        text += f" With a row axis on its uniform fields: {likeliest[last]}."
    raise PlanError(f"the model fails on trial rows, {text} {_remedy(likeliest[first])}")


def _remedy(cause: str) -> str:
    if any(word in cause.lower() for word in ("cuda", "device")):
        return "The host runs it on the CPU: move the module there, and save it again."
    if any(word in cause for word in ("indices", "Long", "int64")):
        return 'Declare an input of whole numbers as Field(width, dtype="int64").'
    return (
        "Make the widths in inputs= match, with a tuple for a value that has several axes, and "
        "let the model take any number of rows."
    )


def _given(forward: Forward) -> str:
    def shown(item: python.Argument) -> str:
        shape = str(("rows", *item.shape) if item.form == "rows" else item.shape).replace("'", "")
        return "as a number" if item.form == "number" else f"of shape {shape}"

    return ", ".join(f"'{item.binding.tensor}' {shown(item)}" for item in forward.arguments)


def _choose_forms(working: Sequence[Trial], notes: list[str]) -> Trial:
    """Among the forms of uniform fields that run. One may do so only by broadcasting."""
    first, *others = working
    rivals = [trial for trial in others if not first.agrees_with(trial)]
    if not rivals:
        return first
    sound = [trial for trial in (first, *rivals) if not _misuses_rows(trial)] or [first]
    chosen, *rivals = sound
    doubt = (
        f"the model gives one answer for {_given(chosen.forward)}, and another for {{}}. Let it "
        "count a uniform field's axes from the end, as in p[..., 0], or leave uniform=True out."
    )
    if rivals := [trial for trial in rivals if not chosen.agrees_with(trial)]:
        raise PlanError(doubt.replace("{}", _given(rivals[0].forward)))
    # p[0] is a component without a row axis, and the first row with one.
    for trial in working:
        pairs = zip(chosen.forward.arguments, trial.forward.arguments, strict=True)
        changed = [ours.binding.width for ours, theirs in pairs if ours.form != theirs.form]
        if changed and min(changed) > 1 and not chosen.agrees_with(trial):
            notes.append(f"{doubt.replace('{}', _given(trial.forward))} It is given the first.")
            break
    return chosen


def _misuses_rows(trial: Trial) -> bool:
    try:
        return trial.mixes_rows(vary_uniform=True) or trial.depends_on_row_count()
    except Exception:
        return False  # it objects to the other values


def _mixing(programme: ProgrammeSpec, trial: Trial, model: Any, notes: list[str]) -> str:
    """Why rows affect each other, or nothing."""
    arguments, size = trial.forward.arguments, trial.forward.fixed_rows
    if size:
        # Its answer would depend on where a request is cut, and on what fills the last batch.
        if size > 1 and trial.depends_on_order(2 * size):
            raise _only_for(size, "a row's answer depends on the other rows")
        return ""
    repeats = any(item.binding.uniform and item.form == "rows" for item in arguments)
    joins = programme.capabilities and programme.capabilities.coalesce
    with suppress(Exception):  # it objects to the other values
        if trial.mixes_rows() or ((repeats or joins) and trial.depends_on_row_count()):
            notes.append(
                f"the model's rows affect each other, given {_given(trial.forward)}, so a cell's "
                f"answer depends on which cells are sent with it. {_shape_advice(trial, model)}"
            )
            return "trial rows affected each other"
    return ""


def _shape_advice(trial: Trial, model: Any) -> str:
    argument = next(item for item in trial.forward.arguments if item.form == "rows")
    width, (name, *others) = argument.binding.width, argument.binding.fields
    if len(argument.shape) > 1:
        return (
            "Unless that is meant, let it take the cells on its first axis, as a recurrent or an "
            "attention layer does with batch_first=True."
        )
    layers = model.modules() if isinstance(model, import_torch().nn.Module) else ()
    features = next((each.input_size for each in layers if hasattr(each, "input_size")), width)
    is_step = isinstance(features, int) and features > 0 and width % features == 0
    shape = (width // features, features) if is_step else (1, width)
    return (
        "If it reads the cells as steps of a sequence, declare the shape of one cell's value, "
        f"(steps, features), as in inputs={{{'x' if others else name!r}: {shape}}}, and build "
        "the layer with batch_first=True."
    )


def _only_for(size: int, problem: str) -> PlanError:
    return PlanError(
        f"the model was exported for a batch of exactly {size}, and {problem}. {DYNAMIC_EXPORT}"
    )
