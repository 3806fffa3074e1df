"""What the manual says an exchange does, in plain NumPy. Nothing here imports Longship.

Every function takes complex numbers too, so a complex step gives derivatives to rounding.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from combinations.cases import STATEFUL, TABLE, TREES, WIDTHS

OK, PLAN_ERROR, FIELD_ERROR, REJECTED = range(4)
SKIPPED, MODEL, BYPASS, FALLBACK, EXACT, DECLINED = range(6)
UNWRITTEN = 0x55  # every byte of the solver's memory begins as this
INPUTS = "T", "q", "dt"
RULES = {"below": 2.0}, {"below": 3.0, "above": 8.0}  # on T. They overlap, so their order counts
VALID_INPUTS = {"T": (None, 6.0), "q": (1.25, None)}
STEP = 1e-30
# A model's values are below 4, and are a few short sums. This many roundings of 1 cover them.
ROUNDINGS = 32


def fills(names, rule):
    """`rule` numbers the bypass rules from 0, and is 2 for the fallback."""
    every = {"y": np.arange(6.0) - 20 if rule == 1 else "q", "s": -50.0 - rule, "J": 7.0 + rule}
    return {name: every[name] for name in names}


def clip(x, low, high):
    return np.where(x.real < low, low, np.where(x.real > high, high, x))


def mean_of(width):
    return 4 + np.arange(width) / 4


def scaled(scale, x):
    return {
        None: lambda: x,
        "standard": lambda: (x - mean_of(x.shape[-1])) / 2.5,
        "minmax": lambda: (x - 1) / 8 * 2 - 1,
        "affine": lambda: x * -0.25 + 1,
        "log": lambda: np.log(x + 0.5),
        "box_cox": lambda: (x**0.25 - 1) / 0.25,
        "clip, log": lambda: np.log(clip(x, 1.5, 7)),
        "standard, clip": lambda: clip((x - mean_of(x.shape[-1])) / 2.5, -0.45, 0.85),
    }[scale]()


def unscaled(scale, z):
    return {
        None: lambda: z,
        "standard": lambda: z * 2.5 + mean_of(z.shape[-1]),
        "minmax": lambda: (z + 1) / 2 * 8 + 1,
        "affine": lambda: (z - 1) / -0.25,
        "log": lambda: np.exp(z) - 0.5,
        "box_cox": lambda: (z * 0.25 + 1) ** 4,
        "clip, log": lambda: clip(np.exp(z), 1.5, 7),
        "standard, clip": lambda: clip(z, -0.45, 0.85) * 2.5 + mean_of(z.shape[-1]),
    }[scale]()


def slope(function, scale, x):
    return abs(function(scale, x + STEP * 1j).imag / STEP)


class Weights(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    bias: np.ndarray
    stencil: np.ndarray  # takes the place of `first` on a grid
    axes: list
    table: np.ndarray


@cache
def weights(number):
    rng = np.random.default_rng(number)

    def uniform(limit, *shape):
        return rng.uniform(-limit, limit, shape).astype(np.float32).astype(float)

    axes = [np.array([-0.77, 1.13, 7.71])] + [np.array([-1.31, 8.13])] * 7
    network = uniform(0.15, 8, 5), uniform(0.4, 5, 7), uniform(0.5, 7), uniform(0.04, 3, 3, 8, 5)
    return Weights(*network, axes, uniform(2, *map(len, axes), 7))


@cache
def forest(number, outputs):
    from sklearn.ensemble import ExtraTreesRegressor

    x = np.random.default_rng(number).normal(1, 2, (200, 8))
    y = network(weights(number), x)[:, :outputs]
    return ExtraTreesRegressor(3, max_depth=5, random_state=number).fit(x, y)


def network(w, x):
    return np.tanh(x @ w.first) @ w.second + w.bias


def on_grid(w, x):
    """`x` is (nx, ny, 8). The outermost cells' answers are of no use."""
    near = ((i, j, np.roll(x, (1 - i, 1 - j), (0, 1))) for i in range(3) for j in range(3))
    return np.tanh(sum(each @ w.stencil[i, j] for i, j, each in near)) @ w.second + w.bias


def on_graph(w, x, edges):
    source, target = edges.T
    gathered = np.bincount(target, x[source, 0] / 8, len(x))
    return network(w, x) + np.tanh(gathered)[:, None] / 4, x[source, :1] - x[target, :1] / 2


def interpolated(w, x):
    shares = np.ones((len(x), 1))
    for axis, column in zip(w.axes, x.T, strict=True):
        column = clip(column, axis[0], axis[-1])
        low = np.clip(np.searchsorted(axis, column.real) - 1, 0, len(axis) - 2)
        upper = ((column - axis[low]) / (axis[low + 1] - axis[low]))[:, None]
        points = np.eye(len(axis))
        hats = points[low] * (1 - upper) + points[low + 1] * upper
        shares = np.einsum("ni,nj->nij", shares, hats).reshape(len(x), shares.shape[1] * len(axis))
    return shares @ w.table.reshape(-1, 7)


def width_of(model):
    return sum(WIDTHS[name] for name in model.outputs)


class Answer(NamedTuple):
    values: dict
    errors: dict  # the most by which rounding can move each
    memory: np.ndarray  # what a model with state would keep


def answer(case, model, given, dtypes, memory=0.0, *, is_exact=False):
    """For every cell. `dtypes` are those that the values pass through."""
    w, sees = weights(model.weights), None if is_exact else case.sees
    rounding = ROUNDINGS * max(np.finfo(each).eps for each in dtypes)

    def predicted(inputs):
        x = np.hstack([scaled(model.scales[name], inputs[name]) for name in INPUTS])
        kept, more = memory / 2 + np.tanh(x[:, :1]), {}
        if sees == "halo":
            z = on_grid(w, x.reshape(*case.cells, 8)).reshape(-1, 7)
        elif sees == "length":
            z, more["flux"] = on_graph(w, x, given["edges"].astype(int))
        elif model.kind == TABLE:
            z = interpolated(w, x)
        elif model.kind == TREES and len(x):
            z = forest(model.weights, width_of(model)).predict(x)
        else:
            z = network(w, x)
        y = z[:, :6] + kept / 8 * (model.kind == STATEFUL)
        return {"y": y, "s": z[:, 6:]}, more, kept

    z, values, kept = predicted(given)
    errors = {name: np.full(each.shape, 4 * rounding) for name, each in values.items()}  # T < 10
    slopes = {name: slope(unscaled, model.scales[name], z[name]) for name in model.outputs}
    for name in model.outputs:
        values[name] = unscaled(model.scales[name], z[name])
        errors[name] = rounding * slopes[name] + 4e-16 * abs(values[name])
    if model.wrt:
        moved = [
            predicted(given | {name: given[name] + STEP * 1j * unit})[0]["y"]
            for name in model.wrt
            for unit in np.eye(WIDTHS[name])
        ]
        J = np.stack([unscaled(model.scales["y"], each).imag / STEP for each in moved], axis=2)
        inward = np.hstack([slope(scaled, model.scales[name], given[name]) for name in model.wrt])
        error = rounding * (slopes["y"][:, :, None] * inward[:, None, :] + abs(J))
        values["J"], errors["J"] = (each.reshape(len(J), 6 * len(moved)) for each in (J, error))
    return Answer(values, errors, kept)


def in_a_gap(values):
    """A limit that some values exceed, and that is too far from all for rounding to matter."""
    ordered = np.unique(values)
    upper = ordered[int(0.7 * len(ordered)) : int(0.97 * len(ordered)) + 1]
    if len(upper) < 2 or np.diff(upper).max() < 1e-3:
        return float(np.float32(ordered.max(initial=0) + 1))
    widest = np.diff(upper).argmax()
    return float(np.float32(upper[widest : widest + 2].mean()))


def matches(T, below=-np.inf, above=np.inf):
    return (T[:, 0] < below) | (T[:, 0] > above)


def needs_status(case):
    """Whether some cell could be left with an old Jacobian."""
    for_declined = bool(case.exact.wrt) if case.exact else "J" in case.fallback
    return bool(case.model.wrt) and (
        any("J" not in names for names in case.bypass)
        or ("y" in case.fallback and "J" not in case.fallback)
        or (case.declines and not for_declined)
    )


class Expected(NamedTuple):
    code: int
    writes: tuple = ()  # (field, rows, values, errors), where a later one wins
    status: np.ndarray | None = None


def exchange(case, given, active, model, exact, limits):
    """`model` and `exact` are their answers. `limits` has the tops of y's range and s's bounds."""
    if needs_status(case) and not case.status:
        return Expected(FIELD_ERROR)
    count, writes = len(active), []
    status, free = np.full(count, SKIPPED), np.zeros(case.cells, bool)
    free[tuple(slice(case.halo, length - case.halo) for length in case.cells)] = True
    free = free.ravel()
    status[~free] = UNWRITTEN

    def fill(rows, names, rule, source):
        status[rows] = source
        for name, value in fills(names, rule).items():
            value = given[value] if isinstance(value, str) else value
            writes.append((name, rows, np.broadcast_to(value, model.values[name].shape), 0))

    def take(rows, answered, source):
        status[rows] = source
        for name in answered.values.keys() - {"flux"}:
            writes.append((name, rows, answered.values[name], answered.errors[name]))

    def beyond_bounds(answered):
        if not (case.bounded and "s" in answered.values):
            return np.zeros(count, bool)
        return answered.values["s"][:, 0] > limits["s"]

    for rule, names in enumerate(case.bypass):
        fill(rows := free & matches(given["T"], **RULES[rule]), names, rule, BYPASS)
        free = free & ~rows
    free, declined = free & active, np.zeros(count, bool)
    for name in case.valid:
        low, high = VALID_INPUTS.get(name, (None, limits["y"]))
        values = (given | model.values)[name]
        declined |= free & (values < low if high is None else values > high).any(axis=1)
    beyond = free & ~declined & beyond_bounds(model)
    take(free & ~declined & ~beyond, model, MODEL)
    if "y" not in case.fallback:  # otherwise its Jacobian is not the model's either
        take(beyond, model, MODEL)
    if "flux" in model.values:
        writes.append(("flux", np.s_[:], model.values["flux"], model.errors["flux"]))
    if beyond.any() and not case.fallback:
        return Expected(REJECTED)
    fill(beyond, case.fallback, 2, FALLBACK)
    if case.exact:
        if (declined & beyond_bounds(exact)).any():
            return Expected(REJECTED)
        take(declined, exact, EXACT)
    elif case.fallback:
        fill(declined, case.fallback, 2, FALLBACK)
    elif declined.any() and not case.status:
        return Expected(REJECTED)
    else:
        status[declined] = DECLINED
    return Expected(OK, tuple(writes), status)
