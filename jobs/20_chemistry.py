"""The Python steps of 20_chemistry.sh. The network is in longship/demo/methane.py.

python 20_chemistry.py record FILE
python 20_chemistry.py train RUN_DIR FILE
python 20_chemistry.py compare STOCK_CASE LEARNED_CASE
"""

import re
import sys
from pathlib import Path

import numpy as np

from longship import Field, Programme, Record, read_samples


def record(file: Path) -> None:
    # No temperature is valid, so every cell is declined and the model is never called.
    inputs = {"T": Field(1, valid=(None, 0)), "p": 1, "deltaT": 1, "Y": 5}
    outputs = {"deltaY": 5}
    Programme("flame", lambda x: x[:, 3:], inputs, outputs, record=Record(10_000)).save(file)


def train(run_dir: Path, file: Path) -> None:
    from longship.demo.methane import learned

    samples = read_samples(run_dir, "flame")
    print(f"{len(samples):,} samples, from {samples.offered:,} integrations")
    learned(samples).save(file)


def compare(stock: Path, learned: Path) -> None:
    for name in "T", "CO2", "Qdot":
        wanted, got = last_values(stock, name), last_values(learned, name)
        print(f"{name} differs by {np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.3%}")
    log = (learned / "log.reactingFoam").read_text()
    reacting, integrated = np.array(re.findall(r"of (\d+) reacting cells, (\d+)", log), int).sum(0)
    print(f"OpenFOAM integrated {integrated / reacting:.2%} of the reacting cells")


def last_values(case: Path, name: str) -> np.ndarray:
    file = max(case.glob(f"[0-9]*/{name}"), key=lambda each: float(each.parent.name))
    listed = file.read_text().partition("internalField")[2].partition(")")[0].partition("(")[2]
    return np.array(listed.split(), float)


if __name__ == "__main__":
    steps = {"record": record, "train": train, "compare": compare}
    if len(sys.argv) < 2 or sys.argv[1] not in steps:
        sys.exit(__doc__)
    steps[sys.argv[1]](*map(Path, sys.argv[2:]))
