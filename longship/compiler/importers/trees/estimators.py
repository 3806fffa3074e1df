"""Finds the trees in a fitted object, if its class alone says what it predicts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from longship.compiler.importers.trees import scikit_learn
from longship.compiler.importers.trees.ensemble import Ensemble, joined, labelled, likeliest
from longship.compiler.importers.trees.lightgbm import read_lightgbm
from longship.compiler.importers.trees.scalers import scaler_of
from longship.compiler.importers.trees.ubjson import read_ubjson
from longship.compiler.importers.trees.xgboost import read_xgboost
from longship.compiler.ir.tensor import Tensor, apply, concatenate
from longship.compiler.unsupported import Unsupported, attributed_to

_LIBRARIES = "sklearn", "xgboost", "lightgbm"
_ONLY_LISTED = "pass one of the models that docs/guides/models/trees.md lists, or export it to ONNX"


def ensemble_of(model: Any) -> Ensemble:
    with attributed_to(f"the {type(model).__name__}"):
        if (read := _READERS.get(_library_class(model, _READERS))) is None:
            raise Unsupported("is not a tree ensemble that the compiler knows", _ONLY_LISTED)
        return read(model)


def may_be_ensemble(model: Any) -> bool:
    """By its class alone."""
    return any(
        f"{base.__module__.partition('.')[0]}.{base.__name__}" in _READERS
        for base in type(model).__mro__
    )


def _library_class(model: Any, known: Any = None) -> str:
    """As in "sklearn.Pipeline". One that is `known` must have no method replaced but `fit`."""
    added = dict(getattr(model, "__dict__", {}))
    for base in type(model).__mro__:
        if (library := base.__module__.partition(".")[0]) in _LIBRARIES:
            name = f"{library}.{base.__name__}"
            replaced = [
                attribute
                for attribute in added
                if callable(getattr(base, attribute, None))
                and not attribute.startswith(("__", "set_", "fit", "get_params", "score"))
            ]
            if replaced and (known is None or name in known):
                raise Unsupported(
                    f"overrides {min(replaced)}()", "move that step into the fields' scales"
                )
            return name
        added |= vars(base)
    return ""


def _members(members: Sequence[Any]) -> Sequence[Any]:
    if any(_READERS.get(_library_class(member)) is not _tree for member in members):
        raise Unsupported("has a member that is not a tree", _ONLY_LISTED)
    return members


def _tree(model: Any) -> Ensemble:
    return scikit_learn.forest(model, [model])


def _forest(model: Any) -> Ensemble:
    return scikit_learn.forest(model, _members(model.estimators_))


def _gradient_boosting(model: Any) -> Ensemble:
    return scikit_learn.gradient_boosting(model, _members(model.estimators_.ravel()))


def _xgboost(booster: Any, missing: float = np.nan, stops: bool = False) -> Ensemble:
    return read_xgboost(read_ubjson(bytes(booster.save_raw("ubj"))), missing, stops)


def _xgboost_estimator(model: Any) -> Ensemble:
    missing = np.nan if model.missing is None else model.missing
    return _xgboost(model.get_booster(), missing, stops=True)


def _xgboost_classifier(model: Any) -> Ensemble:
    def label(scores: Tensor) -> Tensor:
        if scores.shape[1] > 1 and model.n_classes_ != 2:
            return likeliest(scores)
        return scores if model.objective == "multi:softmax" else scores > 0.5

    return _xgboost_estimator(model).then(label)


def _lightgbm(booster: Any) -> Ensemble:
    return read_lightgbm(booster.model_to_string())  # which stops at the best iteration


def _lightgbm_estimator(model: Any) -> Ensemble:
    if model.get_params().get("pred_early_stop"):
        raise Unsupported("stops early when it predicts", "leave out pred_early_stop")
    return _lightgbm(model.booster_)


def _lightgbm_classifier(model: Any) -> Ensemble:
    def label(shares: Tensor) -> Tensor:
        shares = shares if shares.shape[1] > 1 else concatenate([1 - shares, shares], 1)
        return labelled(likeliest(shares), model.classes_)

    found = _lightgbm_estimator(model)
    return found if callable(model.objective_) else found.then(label)


def _one_for_each_target(model: Any) -> Ensemble:
    parts = list(map(ensemble_of, model.estimators_))
    return Ensemble(
        predict=lambda x: concatenate([part.predict(x) for part in parts], 1),
        dtype=np.result_type(*(part.dtype for part in parts)),
        feature_count=parts[0].feature_count,
        split_features=joined([part.split_features for part in parts], int),
        split_values=joined([part.split_values for part in parts], float),
        is_scaled=any(part.is_scaled for part in parts),
    )


def _pipeline(model: Any) -> Ensemble:
    *steps, last = (step for _, step in model.steps)
    found = ensemble_of(last)
    for step in reversed(steps):
        if step is not None and not isinstance(step, str):  # "passthrough"
            found = _behind_scaler(step, found)
    return found


def _behind_scaler(step: Any, inner: Ensemble) -> Ensemble:
    if not (scaler := scaler_of(_library_class(step), step)):
        raise Unsupported(f"has a {type(step).__name__} before its trees", _ONLY_LISTED)
    return inner._replace(
        predict=lambda x: inner.predict(scaler.applied(x)),
        dtype=np.dtype(np.float64),
        split_values=scaler.at(inner.split_features, inner.feature_count).undone(
            inner.split_values
        ),
        is_scaled=True,
    )


def _with_transformed_target(model: Any) -> Ensemble:
    step, inner = model.transformer_, ensemble_of(model.regressor_)
    if scaler := scaler_of(name := _library_class(step), step):
        return inner.then(scaler.undone)
    if name == "sklearn.FunctionTransformer" and not step.inv_kw_args:
        if step.inverse_func is None:
            return inner
        if step.inverse_func is np.exp or step.inverse_func is np.expm1:
            return inner.then(lambda y: apply(step.inverse_func.__name__, y))
    raise Unsupported(
        f"has a {type(step).__name__} after its trees", "move that step into the outputs' scales"
    )


def _best_of_search(model: Any) -> Ensemble:
    return ensemble_of(model.best_estimator_)


def _named(pattern: str, read: Callable[[Any], Ensemble]) -> dict[str, Callable[[Any], Ensemble]]:
    return {f"sklearn.{pattern}{role}": read for role in ("Regressor", "Classifier")}


_READERS: dict[str, Callable[[Any], Ensemble]] = {
    **_named("DecisionTree", _tree),
    **_named("ExtraTree", _tree),
    **_named("RandomForest", _forest),
    **_named("ExtraTrees", _forest),
    **_named("GradientBoosting", _gradient_boosting),
    **_named("HistGradientBoosting", scikit_learn.histogram_boosting),
    **_named("MultiOutput", _one_for_each_target),
    "sklearn.Pipeline": _pipeline,
    "sklearn.TransformedTargetRegressor": _with_transformed_target,
    "sklearn.GridSearchCV": _best_of_search,
    "sklearn.RandomizedSearchCV": _best_of_search,
    "sklearn.HalvingGridSearchCV": _best_of_search,
    "sklearn.HalvingRandomSearchCV": _best_of_search,
    "xgboost.Booster": _xgboost,
    "xgboost.XGBRegressor": _xgboost_estimator,
    "xgboost.XGBRFRegressor": _xgboost_estimator,
    "xgboost.XGBRanker": _xgboost_estimator,
    "xgboost.XGBClassifier": _xgboost_classifier,
    "xgboost.XGBRFClassifier": _xgboost_classifier,
    "lightgbm.Booster": _lightgbm,
    "lightgbm.LGBMRegressor": _lightgbm_estimator,
    "lightgbm.LGBMRanker": _lightgbm_estimator,
    "lightgbm.LGBMClassifier": _lightgbm_classifier,
}
