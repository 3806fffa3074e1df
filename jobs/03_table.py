"""Temperature and density from a flamelet-like table. Run it under python or mpiexec."""

import numpy as np

from longship import Longship, Programme, Table

STOICHIOMETRIC = 0.055

# The mixture fraction's points crowd towards the peak, and one lies on it.
z = np.r_[np.linspace(0, STOICHIOMETRIC, 20), np.geomspace(STOICHIOMETRIC, 1, 40)[1:]]
c = np.linspace(0, 1, 11)
Z, C = np.meshgrid(z, c, indexing="ij")
T = 300 + 1900 * C * np.minimum(Z / STOICHIOMETRIC, (1 - Z) / (1 - STOICHIOMETRIC))

flamelet = Programme(
    "flamelet",
    model=Table([z, c], np.stack([T, 353 / T], axis=-1)),
    inputs={"Z": 1, "c": 1},  # one column an axis
    outputs={"T": 1, "rho": 1},
)
fields = {name: np.zeros(1001) for name in ("Z", "c", "T", "rho")}
fields["Z"][:] = np.linspace(0, 1, 1001)

with Longship.launch(flamelet) as ship:
    for step in range(1, 13):
        fields["c"][:] = 0.1 * step  # past 1, the table clamps
        ship.exchange("flamelet", fields, time_index=step)

if ship.comm.rank == 0:
    hottest = fields["T"].argmax()
    print(f"T peaks at {fields['T'][hottest]:.0f} K, where Z = {fields['Z'][hottest]:.3f}")
