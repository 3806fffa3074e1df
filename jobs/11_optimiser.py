"""SciPy's differential evolution fits a damped oscillator, a whole generation side by side.

pip install scipy
longship workflow run jobs/11_optimiser.py --run-dir runs/fit
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import differential_evolution

from longship.workflow import OptimizerAlgASync, OptimizerLoop, Workflow

TIMES = np.linspace(0, 4, 50)


def simulate(parameters: NDArray[np.float64]) -> NDArray[np.float64]:
    damping, frequency = parameters
    return np.exp(-damping * TIMES) * np.cos(frequency * TIMES)


def misfit(parameters: NDArray[np.float64], measured: NDArray[np.float64]) -> float:
    return np.sum((simulate(parameters) - measured) ** 2)


class Evolution(OptimizerAlgASync):
    def getTCForIn(self):
        return NDArray[np.float64]

    def getTCForOut(self):
        return float

    def getTCForAlgoInit(self):
        return list[list[float]]

    def getTCForAlgoResult(self):
        return list[float]

    def initialize(self, bounds):
        self.bounds = bounds

    def startToTakeDecision(self):
        self.found = differential_evolution(
            lambda generation: np.array(self.evaluate(generation.T)),
            self.bounds,
            vectorized=True,
            updating="deferred",
            popsize=8,
            atol=1e-8,
            polish=False,
            seed=1,  # a resume must see the same samples again
        )

    def getAlgoResult(self):
        return self.found.x


workflow = Workflow("oscillator")
# It stands in for a measurement, so that the answer is known.
measured = workflow.add(simulate, "measure", parameters=[0.7, 5.0])
loop = workflow.add(OptimizerLoop("fit", Evolution), algoInit=[[0, 2], [1, 10]])
loop.link(loop.add(misfit, parameters=loop.sample, measured=measured), loop.result)
