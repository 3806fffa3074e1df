"""Learned chemistry for OpenFOAM's counter-flow flame.

docs/guides/solvers/openfoam-chemistry.md walks through it. Importing this needs torch.
"""

import numpy as np
import torch
from torch import nn

from longship.plan.field import Field
from longship.plan.learning import Record
from longship.plan.programme import Programme
from longship.records.samples import Samples

# The mechanism is CH4 + 2 O2 = CO2 + 2 H2O, and its species are O2, H2O, CH4, CO2 and N2.
_OXYGEN, _FUEL = 0, 2
_KG_A_KMOL_BURNT = -2 * 31.9988, 2 * 18.0153, -16.0428, 44.01, 0
_TRACE = 1e-12  # kmol/kg. Less than this is not worth fitting


class Network(nn.Module):  # type: ignore[misc]
    """Predicts which share of the scarcer reactant burns in a step, so none goes below zero."""

    def __init__(self, hidden: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(5, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh(),
            nn.Linear(hidden, 1),
        )  # fmt: skip
        self.linear = nn.Linear(5, 1)
        self.register_buffer("mean", torch.zeros(5))
        self.register_buffer("deviation", torch.ones(5))
        self.register_buffer("stoichiometry", torch.tensor(_KG_A_KMOL_BURNT))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features, burnable = self.describe(x)
        return burnable * self.log_odds(features).sigmoid() * self.stoichiometry

    def describe(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The terms in which a rate's logarithm is nearly linear, and the kmol/kg that can burn."""
        temperature, _, step, fractions = x.split([1, 1, 1, 5], dim=1)
        oxygen, fuel = (-fractions[:, [i]] / _KG_A_KMOL_BURNT[i] for i in (_OXYGEN, _FUEL))
        burnable = torch.minimum(oxygen, fuel)
        amounts = torch.cat([oxygen, fuel, burnable], dim=1) + _TRACE
        return torch.cat([1 / temperature, step.log(), amounts.log()], dim=1), burnable

    def log_odds(self, features: torch.Tensor) -> torch.Tensor:
        scaled = (features - self.mean) / self.deviation
        return 10 * (self.linear(scaled) + self.layers(scaled))


def learned(samples: Samples) -> Programme:
    """A network, which is valid in the ranges of its samples. They have T, p, deltaT and Y."""
    lowest, highest = (limit(samples.x, axis=0) for limit in (np.min, np.max))
    return Programme(
        "flame",
        _trained(samples),
        inputs={
            "T": Field(1, valid=(lowest[0], highest[0])),
            "p": Field(1, valid=(0.99 * lowest[1], 1.01 * highest[1])),
            "deltaT": Field(1, valid=(lowest[2], highest[2])),
            "Y": Field(5, valid=(0, highest[3:])),
        },
        outputs={"deltaY": 5},
        record=Record(rows=10_000),
    )


def _trained(samples: Samples) -> Network:
    torch.manual_seed(0)
    network = Network()
    features, burnable = network.describe(torch.tensor(samples.x, dtype=torch.float32))
    burnt = torch.tensor(samples.y[:, [_FUEL]] / _KG_A_KMOL_BURNT[_FUEL], dtype=torch.float32)
    rows = burnable[:, 0] > _TRACE
    features, burnable, burnt = features[rows], burnable[rows], burnt[rows]
    network.mean[:], network.deviation[:] = features.mean(dim=0), features.std(dim=0) + 1e-9
    floor = 1e-3 * burnt.max()  # so that the error is relative, except where little burns

    optimiser = torch.optim.LBFGS(
        network.parameters(), max_iter=200, history_size=30, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        predicted = burnable * network.log_odds(features).sigmoid()
        error = 1e4 * ((predicted + floor) / (burnt + floor)).log().square().mean()
        error.backward()
        return error

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the work is too small to share
    optimiser.step(loss)
    torch.set_num_threads(threads)
    network.eval()
    return network
