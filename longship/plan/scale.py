"""Maps from the solver's units to the model's.

Every scale has one form, which is what the C core evaluates, in float64:

    y = (curve(x * inner_factor + inner_offset) - centre) * factor + offset
"""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from longship.errors import PlanError

Numbers = tuple[float, ...]
Curve = Literal["none", "box_cox", "yeo_johnson"]


def _flat(values: ArrayLike, what: str) -> NDArray[np.float64]:
    try:
        return np.asarray(values, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        raise PlanError(f"{what} must be a number or a list of numbers, not {values!r}") from None


def per_component(values: ArrayLike, width: int, what: str) -> NDArray[np.float64]:
    flat = _flat(values, what)
    if len(flat) not in (1, width):
        raise PlanError(
            f"{what} has {len(flat)} values, but the field has width {width}. "
            "Give one value, or one a component."
        )
    return np.broadcast_to(flat, width)


def _finite(values: ArrayLike, what: str, *, zero: bool = True) -> Numbers:
    flat = _flat(values, what)
    if not np.isfinite(flat).all() or not (zero or flat.all()):
        raise PlanError(f"{what} must be finite{'' if zero else ' and not zero'}, not {values!r}")
    return tuple(flat.tolist())


def _arrays(*parameters: Numbers) -> list[NDArray[np.float64]]:
    width = max(map(len, parameters))
    return [per_component(values, width, "one parameter of the scale") for values in parameters]


@dataclass(frozen=True)
class Scale:
    """Made by the static methods. Each parameter is one number, or one a component."""

    _curve: Curve = "none"
    _power: Numbers = (0.0,)
    _inner_factor: Numbers = (1.0,)
    _inner_offset: Numbers = (0.0,)
    _centre: Numbers = (0.0,)
    _factor: Numbers = (1.0,)
    _offset: Numbers = (0.0,)

    @staticmethod
    def standard(mean: ArrayLike, std: ArrayLike) -> "Scale":
        """`(x - mean) / std`"""
        inverse = 1.0 / np.array(_finite(std, "std", zero=False))
        return Scale(_centre=_finite(mean, "mean"), _factor=_finite(inverse, "1 / std"))

    @staticmethod
    def minmax(low: ArrayLike, high: ArrayLike, to: tuple[float, float] = (0.0, 1.0)) -> "Scale":
        """Maps `low` to `to[0]` and `high` to `to[1]`, and does not clip."""
        lows, highs = _arrays(_finite(low, "low"), _finite(high, "high"))
        spans = _finite(highs - lows, "high - low", zero=False)
        return Scale.standard(lows, spans)._then(Scale.affine(to[1] - to[0], to[0]))

    @staticmethod
    def affine(factor: ArrayLike, offset: ArrayLike = 0.0) -> "Scale":
        """`x * factor + offset`"""
        return Scale(
            _factor=_finite(factor, "factor", zero=False), _offset=_finite(offset, "offset")
        )

    @staticmethod
    def log(shift: ArrayLike = 0.0) -> "Scale":
        """`ln(x + shift)`"""
        return Scale.box_cox(0.0, shift)

    @staticmethod
    def box_cox(power: ArrayLike, shift: ArrayLike = 0.0) -> "Scale":
        """`((x + shift) ** power - 1) / power`, or the logarithm where `power` is 0."""
        return Scale("box_cox", _finite(power, "power"), _inner_offset=_finite(shift, "shift"))

    def _then(self, later: "Scale") -> "Scale":
        centre, factor, offset, next_centre, next_factor, next_offset, inner, inner_offset = (
            _arrays(
                *(self._centre, self._factor, self._offset),
                *(later._centre, later._factor, later._offset),
                *(later._inner_factor, later._inner_offset),
            )
        )
        if later._curve == "none":
            return replace(
                self,
                _factor=_finite(factor * next_factor, "the joint factor", zero=False),
                _offset=_finite((offset - next_centre) * next_factor + next_offset, "the offset"),
            )
        if self._curve != "none":
            raise PlanError(
                "a scale may hold one log or power step, not two. Move the other into the model."
            )
        return replace(
            later,
            _inner_factor=_finite(factor * inner, "the joint factor", zero=False),
            _inner_offset=_finite((offset - centre * factor) * inner + inner_offset, "the offset"),
        )

    def _columns(self, width: int) -> dict[str, Any]:
        """The parameters by name, one value a component."""
        numbers = {
            item.name[1:]: per_component(getattr(self, item.name), width, "the scale")
            for item in fields(self)[1:]
        }
        return {"curve": self._curve, **numbers}


def as_scale(given: Any) -> Scale:
    """A Scale, a fitted scikit-learn scaler, or a list of them to apply in order."""
    if isinstance(given, Scale):
        return given
    if isinstance(given, list | tuple):
        scale = Scale()
        for position, step in enumerate(given):
            scale = scale._then(as_scale(step)) if position else as_scale(step)
        return scale
    kinds = [
        base.__name__ for base in type(given).__mro__ if base.__module__.startswith("sklearn.")
    ]
    try:
        return _from_sklearn(given, kinds[0] if kinds else "")
    except AttributeError:
        raise PlanError(f"this {kinds[0]} is not fitted. Call its fit() first.") from None


def _from_sklearn(scaler: Any, kind: str) -> Scale:
    if getattr(scaler, "clip", False):
        raise PlanError(f"a {kind} with clip=True has no inverse. Set clip=False, and use bounds.")
    match kind:
        case "Pipeline":
            return as_scale([step for _, step in scaler.steps if step not in (None, "passthrough")])
        case "StandardScaler":
            mean = scaler.mean_ if scaler.with_mean else 0.0
            return Scale.standard(mean, scaler.scale_ if scaler.with_std else 1.0)
        case "RobustScaler":
            centre = scaler.center_ if scaler.with_centering else 0.0
            return Scale.standard(centre, scaler.scale_ if scaler.with_scaling else 1.0)
        case "MinMaxScaler":
            return Scale.affine(scaler.scale_, scaler.min_)
        case "MaxAbsScaler":
            return Scale.standard(0.0, scaler.scale_)
        case "PowerTransformer":
            curve: Curve = "box_cox" if scaler.method == "box-cox" else "yeo_johnson"
            power = Scale(curve, _finite(scaler.lambdas_, "power"))
            return as_scale([power, scaler._scaler]) if scaler.standardize else power
        case "FunctionTransformer" if scaler.func in (np.log, np.log1p):
            return Scale.log(1.0 if scaler.func is np.log1p else 0.0)
    raise PlanError(
        f"{scaler!r} cannot be a scale. Use Scale.standard, minmax, affine, log or box_cox, or a "
        "fitted StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler or PowerTransformer."
    )
