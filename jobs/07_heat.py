"""Saves the programme of 07_heat.c: a conductivity that rises steeply with temperature."""

import numpy as np

from longship import Field, Programme, Table

T = np.linspace(0, 1, 65)

Programme(
    "conductivity",
    model=Table([T], 0.01 + T**2.5),
    inputs={"T": 1},
    outputs={"k": Field(1, bounds=(0, 1.25))},  # beyond this, the solver's time step is unstable
).save("conductivity.h5")
