"""The Python half of 09_openfoam.sh.

python 09_openfoam_train.py train STOCK_CASE PROGRAMME_FILE
python 09_openfoam_train.py compare STOCK_CASE COUPLED_CASE
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

SAMPLES = 10_000

# nut = exp(network(gradU / |gradU|)) delta² |gradU|. Whatever the weights are, it has the units of
# a viscosity, is never negative, and is 0 in still fluid.
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
closure (float[cells, 9] gradU, float[cells, 1] delta) => (float[cells, 1] nut)
<float tiny = {1e-15}> {
    size = ReduceL2<axes = [1]>(gradU)
    divisor = Max(size, tiny)
    features = Div(gradU, divisor)
    sums0 = Gemm(features, w0, b0)
    hidden0 = Relu(sums0)
    sums1 = Gemm(hidden0, w1, b1)
    hidden1 = Relu(sums1)
    logarithm = Gemm(hidden1, w2, b2)
    coefficient = Exp(logarithm)
    area = Mul(delta, delta)
    viscosity = Mul(area, size)
    nut = Mul(coefficient, viscosity)
}
"""


def cells(file):
    """An ASCII field's values, one row a cell."""
    header, _, listed = file.read_text().partition("internalField")[2].partition("(")
    numbers = listed.partition(";")[0].replace("(", " ").replace(")", " ").split()
    return np.array(numbers, dtype=float).reshape(int(header.split()[-1]), -1)


def written_times(case):
    return sorted((file.parent for file in case.glob("*/nut")), key=lambda t: float(t.name))[1:]


def train(case, programme_file):
    import onnx
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    from longship import Field, Programme

    grad_u, delta, nut = (
        np.vstack([cells(time / name) for time in written_times(case)])
        for name in ("gradU", "delta", "nut")
    )
    # The few cells with strong shear matter most, so they are drawn more often.
    weights = np.sqrt(nut.ravel())
    drawn = np.random.default_rng(0).choice(len(nut), SAMPLES, p=weights / weights.sum())
    size = np.linalg.norm(grad_u[drawn], axis=1, keepdims=True)
    features = grad_u[drawn] / size
    target = np.log(nut[drawn] / (delta[drawn] ** 2 * size)).ravel()

    network = MLPRegressor(hidden_layer_sizes=(32, 32), tol=1e-6, max_iter=60, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(features, target)
    print(f"R² of the coefficient's logarithm: {network.score(features, target):.3f}")

    model = onnx.parser.parse_model(GRAPH)
    for letter, arrays in ("w", network.coefs_), ("b", network.intercepts_):
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(array.astype(np.float32), f"{letter}{layer}")
            for layer, array in enumerate(arrays)
        )
    onnx.save(model, path := programme_file.with_suffix(".onnx"))
    outputs = {"nut": Field(1, bounds=(0, None))}
    Programme("closure", path, {"gradU": 9, "delta": 1}, outputs).save(programme_file)


def compare(stock, coupled):
    for name in "U", "p", "nut":
        wanted, got = (cells(written_times(case)[-1] / name) for case in (stock, coupled))
        print(f"{name} differs by {np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=["train", "compare"])
    parser.add_argument("paths", nargs=2, type=Path)
    arguments = parser.parse_args()
    {"train": train, "compare": compare}[arguments.action](*arguments.paths)
