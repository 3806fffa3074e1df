"""A closure with memory, and a checkpoint. Run it twice: the second run goes on from the first."""

from pathlib import Path

import numpy as np

from longship import Longship, Programme, StatefulEngineBackend

DT, RELAXATION_TIME = 0.01, 0.5
CHECKPOINT = Path("checkpoint.h5")


class Maxwell(StatefulEngineBackend):
    """A stress that relaxes towards the strain rate."""

    def initialise(self, cell_count):
        return {"stress": np.zeros(cell_count)}

    def advance(self, state, inputs, step):
        stress = state["stress"]  # of every cell of this rank; step.cells are the active ones
        stress[step.cells] += DT / RELAXATION_TIME * (inputs[:, 0] - stress[step.cells])
        return stress[step.cells], state


polymer = Programme("polymer", Maxwell(), inputs={"shear": 1}, outputs={"tau": 1})

with Longship.launch(polymer) as ship:
    if CHECKPOINT.exists():
        solver = ship.restore(CHECKPOINT)
    else:
        solver = {"step": 0, "shear": np.ones(1000), "tau": np.zeros(1000)}
    for _ in range(50):
        solver["step"] += 1  # the solver's work goes here
        ship.exchange("polymer", solver, time=DT * solver["step"], time_index=solver["step"])
    ship.checkpoint(CHECKPOINT, solver)

if ship.comm.rank == 0:
    print(f"tau = {solver['tau'][0]:.6f} after {solver['step']} steps")
