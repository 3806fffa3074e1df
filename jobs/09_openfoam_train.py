"""The Python half of 09_openfoam.sh.

python 09_openfoam_train.py train STOCK_CASE PROGRAMME_FILE
python 09_openfoam_train.py compare STOCK_CASE COUPLED_CASE
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

SAMPLES = 10_000


def cells(file):
    """An ASCII field's values, one row a cell."""
    header, _, listed = file.read_text().partition("internalField")[2].partition("(")
    numbers = listed.partition(";")[0].replace("(", " ").replace(")", " ").split()
    return np.array(numbers, dtype=float).reshape(int(header.split()[-1]), -1)


def written_times(case):
    return sorted((file.parent for file in case.glob("*/nut")), key=lambda t: float(t.name))[1:]


def train(case, programme_file):
    from skl2onnx import to_onnx
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    from longship import Field, Programme, Scale

    grad_u, delta, nut = (
        np.vstack([cells(time / name) for time in written_times(case)])
        for name in ("gradU", "delta", "nut")
    )
    # Each field's scaling goes into the programme, so the solver keeps its own units. The
    # logarithm evens out nut, which spans many decades.
    spread = grad_u.std()
    logged = np.log(nut + nut.mean())
    features = np.hstack([grad_u / spread, (delta - delta.mean()) / delta.std()])
    target = ((logged - logged.mean()) / logged.std()).ravel()
    inputs = {
        "gradU": Field(9, scale=Scale.standard(0, spread)),
        "delta": Field(1, scale=Scale.standard(delta.mean(), delta.std())),
    }
    nut_scale = [Scale.log(nut.mean()), Scale.standard(logged.mean(), logged.std())]

    # The few cells with strong shear matter most, so they are drawn more often.
    weights = np.sqrt(nut.ravel())
    drawn = np.random.default_rng(0).choice(len(nut), SAMPLES, p=weights / weights.sum())
    network = MLPRegressor(hidden_layer_sizes=(32, 32), max_iter=60, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(features[drawn], target[drawn])
    print(f"R² on all {len(nut):,} samples: {network.score(features, target):.3f}")

    model = programme_file.with_suffix(".onnx")
    model.write_bytes(to_onnx(network, features[:1].astype(np.float32)).SerializeToString())
    outputs = {"nut": Field(1, scale=nut_scale, bounds=(0, None))}
    # In still fluid the network may fall just short of 0.
    Programme("closure", model, inputs, outputs, fallback={"nut": 0.0}).save(programme_file)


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
