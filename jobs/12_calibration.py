"""Finds the Lewis number of a flame from its speed, with coupled runs that go side by side.

    longship workflow run jobs/12_calibration.py --run-dir runs/lewis
    longship submit --nodes 2 --ranks-per-node 2 --wait jobs/12_calibration.py --run-dir runs/lewis

Kill either at any moment, and add --resume. No run that has ended is repeated. It needs SciPy.
"""

import numpy as np
from scipy.optimize import brentq

from longship import Longship
from longship.demo.case import Case, Mixture
from longship.demo.network import rate_programme
from longship.demo.solver import Flame, flame_speed, ignition
from longship.workflow import CoupledRun, OptimizerAlgASync, OptimizerLoop, Workflow


def burn(lewis: float) -> float:
    case = Case(Mixture(lewis=lewis), columns=64, rows=8, duration=0.004, wrinkles=())
    with Longship.launch(rate_programme()) as ship:
        flame = Flame(case, ship.comm)
        fields = {"T": flame.temperature, "Y": flame.fuel, "rate": flame.rate}
        update_rate = ship.bind("chemistry", fields)
        while flame.step < case.steps:
            update_rate(time=flame.time, time_index=flame.step)
            flame.advance()
        last = flame.gather()  # on rank 0, whose return value counts
    return last and flame_speed(case, ignition(case), last)


class MatchSpeed(OptimizerAlgASync):
    """Brackets the answer with runs side by side, and then lets SciPy close in on it."""

    def getTCForIn(self):
        return float

    getTCForOut = getTCForAlgoInit = getTCForAlgoResult = getTCForIn

    def initialize(self, measured):
        self.measured = measured

    def startToTakeDecision(self):
        grid = np.linspace(0.25, 0.6, 4).tolist()
        speeds = dict(zip(grid, self.evaluate(grid), strict=True))

        def miss(lewis):
            if lewis not in speeds:
                (speeds[lewis],) = self.evaluate([lewis])
            return speeds[lewis] - self.measured

        crossings = [n for n in range(3) if miss(grid[n]) * miss(grid[n + 1]) <= 0]
        if not crossings:
            raise ValueError(f"no flame from Le={grid[0]} to {grid[-1]} has that speed")
        self.lewis = brentq(miss, *grid[crossings[0] :][:2], xtol=2e-4)

    def getAlgoResult(self):
        return self.lewis


workflow = Workflow("calibration")
ranks = 2
# It stands in for a measurement, so that the answer is known.
known = workflow.input("lewis", float, default=0.42)
measured = workflow.add(CoupledRun(burn, "measure", ranks=ranks), lewis=known)
loop = workflow.add(OptimizerLoop("calibrate", MatchSpeed), algoInit=measured["result"])
flame = loop.add(CoupledRun(burn, "flame", ranks=ranks, timeout=600), lewis=loop.sample)
loop.link(flame["result"], loop.result)
