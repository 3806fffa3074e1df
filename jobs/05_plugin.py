"""A model written in C. Build it into the current folder, then run this under python or mpiexec.

cc -O2 -shared -fPIC $(longship config --cflags) jobs/05_plugin.c -o libsutherland.so -lm
"""

import numpy as np

from longship import Longship, Plugin, Programme

viscosity = Programme(
    "viscosity",
    model=Plugin("libsutherland.so", config="As=1.458e-6 Ts=110.4"),
    inputs={"T": 1},
    outputs={"mu": 1},
)
fields = {"T": np.linspace(300, 2000, 100_000), "mu": np.zeros(100_000)}

with Longship.launch(viscosity) as ship:
    ship.exchange("viscosity", fields)

if ship.comm.rank == 0:
    print(f"mu = {fields['mu'][0]:.4g} Pa s at 300 K, from {ship.hosts[0].backends['viscosity']}")
