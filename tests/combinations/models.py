"""The reference's functions as each kind of model."""

from functools import cache

import numpy as np
from combinations import cases, reference

from longship import Plugin, StatefulEngineBackend, Table


class Estimator:
    def __init__(self, weights, width):
        self.weights, self.width = weights, width

    def predict(self, x):
        w = self.weights
        return (np.tanh(x @ w["first"]) @ w["second"] + w["bias"])[:, : self.width]


class Stateful(StatefulEngineBackend):
    def __init__(self, estimator):
        self.estimator = estimator

    def initialise(self, cell_count):
        return {"kept": np.zeros((cell_count, 1))}

    def advance(self, state, inputs, step):
        kept = state["kept"][step.cells] = state["kept"][step.cells] / 2 + np.tanh(inputs[:, :1])
        outputs = self.estimator.predict(inputs)
        outputs[:, :6] += kept / 8
        return outputs, state


def function(w, width, sees, by_name):
    def joined(x):
        return (np.tanh(x @ w["first"]) @ w["second"] + w["bias"])[:, :width]

    def named(T, q, dt):
        return joined(np.hstack([T, q.reshape(-1, 6), dt]))

    def grid(x):
        near = np.lib.stride_tricks.sliding_window_view(x[0], (3, 3), (1, 2))
        hidden = np.tanh(np.einsum("cxyij,ijch->xyh", near, w["stencil"]))
        return np.moveaxis(hidden @ w["second"] + w["bias"], 2, 0)[None]

    def graph(T, q, dt, edges):
        gathered = np.zeros_like(T)
        np.add.at(gathered, edges[:, 1], T[edges[:, 0]] / 8)
        z = named(T, q, dt) + np.tanh(gathered) / 4
        return {"y": z[:, :6], "s": z[:, 6:], "flux": T[edges[:, 0]] - T[edges[:, 1]] / 2}

    return {"halo": grid, "length": graph, None: named if by_name else joined}[sees]


def onnx_file(path, w, width, sees, by_name, dtype, shaped, uniform, integer):
    import onnx
    from onnx.numpy_helper import from_array

    real = {"float32": "float", "float64": "double"}[dtype]
    constants = {"A": w["first"], "B": w["second"][:, :width], "b": w["bias"][:width]}
    constants |= {"half": 0.5, "quarter": 0.25, "eighth": 0.125, "nought": 0}
    inputs, outputs, joining = f"{real}[n, 8] x", f"{real}[n, {width}] z", ""
    body = "h = MatMul(x, A) t = Tanh(h) m = MatMul(t, B) z = Add(m, b)"
    if by_name:
        dt = f"{'int64' if integer else real}[{'1' if uniform else 'n, 1'}] dt"
        inputs = f"{real}[n, 1] T, {real}[n, {'2, 3' if shaped else '6'}] q, {dt}"
        joining = f"""flat = Flatten(q) d = Cast<to = {1 if real == "float" else 11}>(dt)
            zeros = Mul(T, nought) each = Add(zeros, d) x = Concat<axis = 1>(T, flat, each) """
    if sees == "halo":
        constants["A"] = w["stencil"].transpose(3, 2, 0, 1)
        constants["B"] = w["second"].T[:, :, None, None]
        inputs, outputs = f"{real}[1, 8, nx, ny] x", f"{real}[1, 7, nx, ny] z"
        body = "h = Conv<pads = [1, 1, 1, 1]>(x, A) t = Tanh(h) z = Conv(t, B, b)"
    if sees == "length":
        inputs += ", int64[e, 2] edges"
        outputs = f"{real}[n, 6] y, {real}[n, 1] s, {real}[e, 1] flux"
        body += """ ones = Constant<value_ints = [1, 1]>() parts = Constant<value_ints = [6, 1]>()
            source, target = Split<axis = 1>(edges, ones)
            from = GatherElements(T, source) into = GatherElements(T, target)
            sent = Mul(from, eighth) sum = ScatterElements<reduction = "add">(zeros, target, sent)
            bent = Tanh(sum) more = Mul(bent, quarter) all = Add(z, more)
            y, s = Split<axis = 1>(all, parts) less = Mul(into, half) flux = Sub(from, less)"""
    head = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{head} g ({inputs}) => ({outputs}) {{ {joining}{body} }}")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        from_array(np.array(value, dtype), name)
        for name, value in constants.items()
        if name in used
    )
    onnx.save(model, path)
    return path


class Pool:
    """Makes each model once. `plugin` is the library that was built from plugin.c."""

    def __init__(self, folder, plugin):
        self._folder, self._plugin = folder, plugin
        self._made = cache(self._make)

    def model(self, case, model, *, is_exact=False):
        sees, integer = (None, False) if is_exact else (case.sees, case.integer)
        form = sees, model.by_name, model.dtype, case.shaped, case.uniform, integer
        return self._made(model.kind, model.weights, reference.width_of(model), *form)

    def _make(self, kind, number, width, *form):
        every = reference.weights(number)
        w = {name: getattr(every, name) for name in ("first", "second", "bias", "stencil")}
        match kind:
            case cases.FUNCTION:
                return function(w, width, *form[:2])
            case cases.ONNX | cases.RUNTIME:
                name = "-".join(map(str, (number, width, *form)))
                return onnx_file(self._folder / f"{name}.onnx", w, width, *form)
            case cases.TORCH | cases.EAGER:
                from combinations.modules import module

                return module(w, width, *form[:3])
            case cases.TREES:
                return reference.forest(number, width)
            case cases.ESTIMATOR:
                return Estimator(w, width)
            case cases.STATEFUL:
                return Stateful(Estimator(w, width))
            case cases.TABLE:
                return Table(every.axes, every.table[..., :width])
        numbers = np.hstack([width, w["first"].ravel(), w["second"].ravel(), w["bias"]])
        return Plugin(self._plugin, config=" ".join(map(repr, numbers.tolist())))
