"""Compiles a tree ensemble, and compares the result with its source."""

import warnings
from dataclasses import replace

import numpy as np

from longship._native.backend import TensorType
from longship.backends.common import compiled
from longship.backends.common.kind import LoadedModel
from longship.backends.common.python_models import Argument
from longship.compiler.importers.trees.ensemble import Ensemble
from longship.compiler.importers.trees.estimators import ensemble_of
from longship.compiler.ir.rows import NeedsFloat64, Run, build_program
from longship.compiler.ir.tensor import Array, Tensor
from longship.compiler.unsupported import Unsupported, attributed_to
from longship.errors import PeerFailure, ResponseRejected
from longship.plan.spec import ProgrammeSpec

Order = list[int] | slice  # the column of the joined inputs for each feature

_TRIAL_ROWS = 128
_LARGEST_TRIAL_VALUE = 1e37


def compile_ensemble(
    ensemble: Ensemble, programme: ProgrammeSpec, tensor: TensorType, order: Order, source: str
) -> LoadedModel:
    def model(run: Run) -> list[Tensor]:
        if run.builder.dtype.itemsize < ensemble.dtype.itemsize:
            raise NeedsFloat64
        return [ensemble.predict(run.inputs[0][:, order])]

    program = build_program([tensor], model, [1])
    return compiled.fused_model(
        program, (tuple(programme.inputs),), (tuple(programme.outputs),), source
    )


def trial_rows(ensemble: Ensemble, tensor: TensorType, order: Order) -> compiled.Rows:
    """Around the trees' own thresholds, since other values might all end in one leaf."""
    rng, width = np.random.default_rng(0), ensemble.feature_count
    stride = 1 + len(ensemble.split_values) // 100_000
    features, values = ensemble.split_features[::stride], ensemble.split_values[::stride]
    usable = abs(values) < _LARGEST_TRIAL_VALUE
    features = np.append(features[usable], np.arange(width))  # and a 0 for each feature
    values = np.append(values[usable], np.zeros(width))[np.argsort(features, kind="stable")]
    counts = np.bincount(features)
    a, b = values[np.cumsum(counts) - counts + rng.integers(counts, size=(2, _TRIAL_ROWS, width))]
    rows = np.empty((_TRIAL_ROWS, width))
    rows[:, order] = a + (b - a) * rng.choice([0, 0.01, -0.01, 0.5], a.shape)
    with np.errstate(invalid="ignore"):
        return [(rows if tensor.dtype.kind == "f" else rows.round()).astype(tensor.dtype)]


def fused_if_possible(
    programme: ProgrammeSpec, in_python: LoadedModel, argument: Argument, order: Order
) -> LoadedModel:
    try:
        return _fused_estimator(programme, in_python, argument, order)
    except Unsupported as problem:
        return compiled.not_fused(
            programme, in_python, problem, "see what docs/guides/models/trees.md lists"
        )


def _fused_estimator(
    programme: ProgrammeSpec, in_python: LoadedModel, argument: Argument, order: Order
) -> LoadedModel:
    ensemble, label = ensemble_of(programme.model), type(programme.model).__name__
    if programme.capabilities:
        raise Unsupported("the programme declares capabilities", "leave capabilities= out")
    if argument.dtype == "float16" or (ensemble.is_scaled and argument.dtype == "float32"):
        raise Unsupported(f"its inputs declare dtype={argument.dtype!r}", "leave dtype out")
    if argument.shape != (ensemble.feature_count,):
        raise Unsupported("its inputs are not one flat row of its features", "declare their width")
    with attributed_to(f"the {label}"):
        fused = compile_ensemble(ensemble, programme, argument.tensor, order, f"a {label}")
    if fused.backend.outputs[0].width != in_python.backend.outputs[0].width:
        raise Unsupported("it predicts another number of values than outputs= has")

    def predict(rows: compiled.Rows) -> list[Array] | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return in_python.backend.evaluate(rows)
        except (PeerFailure, ResponseRejected):
            return None

    trials = [trial_rows(ensemble, argument.tensor, order)]
    compiled.check_agreement(fused, trials, predict, "its predict()")
    return replace(fused, warnings=(*in_python.warnings, *ensemble.warnings))
