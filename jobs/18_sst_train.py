"""The Python half of 18_sst.sh.

python 18_sst_train.py train REFERENCE_CASE PROGRAMME_FILE
python 18_sst_train.py compare REFERENCE_CASE CASE...
"""

import argparse
from pathlib import Path

import numpy as np

SYMMETRIC = [0, 1, 2, 1, 3, 4, 2, 4, 5]  # OpenFOAM's six components, as a matrix


def cells(case, name):
    """An ASCII field's last values, one row a cell."""
    file = max(case.glob(f"*/{name}"), key=lambda file: float(file.parent.name))
    header, _, listed = file.read_text().partition("internalField")[2].partition("(")
    numbers = listed.partition(";")[0].replace("(", " ").replace(")", " ").split()
    return np.array(numbers, dtype=float).reshape(int(header.split()[-1]), -1)


def stress_shape(case):
    """R / 2k - I / 3, which has no units."""
    stress = cells(case, "turbulenceProperties:R")[:, SYMMETRIC].reshape(-1, 3, 3)
    return stress / (2 * cells(case, "k")[:, :, None]) - np.eye(3) / 3


def train(reference, programme_file):
    import torch
    from torch import nn

    from longship import Programme

    class TensorBasis(nn.Module):
        """Weighs three basis tensors by a network of two invariants, so no frame is special."""

        def __init__(self):
            super().__init__()
            layers = nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)
            self.weights = nn.Sequential(*layers)

        def forward(self, gradU, k, omega):
            # This time scale keeps the tensors bounded, even in the solver's first iterations.
            g = gradU.reshape(-1, 9)
            g = (g / (g.norm(dim=1, keepdim=True) + 0.3 * omega)).reshape(-1, 3, 3)
            s, r = (g.mT + g) / 2, (g.mT - g) / 2
            invariants = torch.stack([(s * s).sum((1, 2)), (r * r).sum((1, 2))], dim=1)
            basis = torch.stack([s @ r - r @ s, s @ s, r @ r], dim=1)
            b = (self.weights(invariants)[:, :, None, None] * basis).sum(1)
            b = b - torch.einsum("nii->n", b)[:, None, None] * torch.eye(3) / 3
            return 2 * k * b.reshape(-1, 9)

    # The target is what the eddy viscosity leaves out of the reference's stress.
    gradient, k, nut, epsilon = (cells(reference, n) for n in ("gradU", "k", "nut", "epsilon"))
    matrices = gradient.reshape(-1, 3, 3)
    linear = -nut / (2 * k) * (matrices + matrices.swapaxes(1, 2)).reshape(-1, 9)
    target = stress_shape(reference).reshape(-1, 9) - linear
    arrays = gradient, k, epsilon / (0.09 * k), target
    gradient, k, omega, target = (torch.tensor(a, dtype=torch.float32) for a in arrays)

    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = TensorBasis()
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for rows in torch.randint(len(k), (400, 256)):
        optimiser.zero_grad()
        predicted = network(gradient[rows], k[rows], omega[rows]) / (2 * k[rows])
        nn.functional.mse_loss(predicted, target[rows]).backward()
        optimiser.step()

    inputs = {"gradU": 9, "k": 1, "omega": 1}
    Programme("closure", network.eval(), inputs, {"anisotropy": 9}).save(programme_file)


def compare(reference, *cases):
    wanted = stress_shape(reference)
    for case in cases:
        error = np.linalg.norm(stress_shape(case) - wanted) / np.linalg.norm(wanted)
        print(f"{case}: R / 2k - I / 3 differs from the reference's by {error:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=["train", "compare"])
    parser.add_argument("paths", nargs="+", type=Path)
    arguments = parser.parse_args()
    {"train": train, "compare": compare}[arguments.action](*arguments.paths)
