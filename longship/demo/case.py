"""What burns, and where. Units are SI."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Mixture:
    """A lean gas at constant density. Like hydrogen, its fuel diffuses faster than heat."""

    fresh_temperature: float = 300.0
    burnt_temperature: float = 1500.0
    fresh_fuel: float = 0.012
    thermal_diffusivity: float = 5e-5
    lewis: float = 0.3
    rate_factor: float = 2.5e9
    activation_temperature: float = 15000.0

    @property
    def fuel_diffusivity(self) -> float:
        return self.thermal_diffusivity / self.lewis

    @property
    def heating(self) -> float:
        """Kelvin gained for each unit of fuel fraction burnt."""
        return (self.burnt_temperature - self.fresh_temperature) / self.fresh_fuel

    def rate(self, temperature: Array, fuel: Array) -> Array:
        """Fuel fraction burnt a second, by one Arrhenius step."""
        return self.rate_factor * fuel * np.exp(-self.activation_temperature / temperature)


@dataclass(frozen=True)
class Case:
    """A closed, insulated box. The flame starts near column 0 and runs along the columns."""

    mixture: Mixture = Mixture()
    columns: int = 128
    rows: int = 200
    spacing: float = 7e-5
    duration: float = 0.02
    kernel_depth: float = 1.2e-3
    preheat_depth: float = 2e-4
    # Each wrinkle of the first front is (half waves across the box, amplitude).
    wrinkles: tuple[tuple[int, float], ...] = ((3, 1e-4), (5, -1.5e-4), (8, -2e-4))

    @property
    def steps(self) -> int:
        """Enough that explicit diffusion is stable and keeps the fuel positive."""
        fastest = max(self.mixture.thermal_diffusivity, self.mixture.fuel_diffusivity)
        return math.ceil(self.duration * fastest / (0.24 * self.spacing**2))

    @property
    def time_step(self) -> float:
        return self.duration / self.steps
