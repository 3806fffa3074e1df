"""The Python half of 19_wall.sh.

python 19_wall_train.py start PROGRAMME_FILE
python 19_wall_train.py train RUN_FOLDER PROGRAMME_FILE
python 19_wall_train.py compare FIRST_CASE LEARNED_CASE
"""

import argparse
import re
import warnings
from pathlib import Path

import numpy as np

from longship import CellStatus, Field, Programme, Record, Scale, read_samples


def start(programme_file):
    # In the viscous sublayer u+ = y+, so Re = u+ y+ is its square. The other faces are declined.
    inputs = {"Re": Field(1, valid=(None, 1))}
    Programme("wall", np.sqrt, inputs, {"yPlus": 1}, record=Record(2000)).save(programme_file)


def train(run_folder, programme_file):
    from skl2onnx import to_onnx
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    samples = read_samples(run_folder, "wall")
    reynolds, y_plus = samples.inputs["Re"].reshape(-1, 1), samples.outputs["yPlus"].ravel()
    print(f"{len(samples):,} samples, with y+ from {y_plus.min():.1f} to {y_plus.max():.0f}")
    x, y = np.log(reynolds), np.log(y_plus)
    network = MLPRegressor(
        hidden_layer_sizes=(8,), activation="tanh", solver="lbfgs", tol=1e-7, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit((x - x.mean()) / x.std(), y)
    model = programme_file.with_suffix(".onnx")
    model.write_bytes(to_onnx(network, x[:1].astype(np.float32)).SerializeToString())

    # Outside the samples' range, Spalding's law still answers. The logarithm keeps y+ positive.
    scale = [Scale.log(), Scale.standard(x.mean(), x.std())]
    inputs = {"Re": Field(1, scale=scale, valid=(reynolds.min(), reynolds.max()))}
    Programme("wall", model, inputs, {"yPlus": Field(1, scale=Scale.log())}).save(programme_file)


def on_walls(case, name):
    """The last values that were written, of a field in ASCII. A patch's may be all one value."""
    last = max(case.glob(f"[0-9]*/{name}"), key=lambda file: float(file.parent.name)).read_text()
    mesh = (case / "constant/polyMesh/boundary").read_text()
    found = []
    for patch in "upperWall", "lowerWall":
        faces = int(re.search(rf"{patch}[^}}]*nFaces\s+(\d+)", mesh)[1])
        listed = re.search(rf"{patch}[^}}]*uniform\s+(?:List<\w+>\s+\d+)?([^;]*)", last)[1]
        numbers = np.array(re.sub(r"[()]", " ", listed).split(), dtype=float)
        found.append(numbers if len(numbers) >= faces else np.tile(numbers, faces))
    return np.concatenate(found)


def compare(first, learned):
    share = np.mean(on_walls(learned, "wallStatus") == CellStatus.MODEL)
    print(f"The network answered {share:.1%} of the faces")
    wanted, got = (on_walls(case, "wallShearStress") for case in (first, learned))
    print(f"The wall stress differs by {np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=["start", "train", "compare"])
    parser.add_argument("paths", nargs="+", type=Path)
    arguments = parser.parse_args()
    {"start": start, "train": train, "compare": compare}[arguments.action](*arguments.paths)
