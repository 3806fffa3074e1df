"""An eddy viscosity from a model, each time step. Run it under python or mpiexec."""

import numpy as np

from longship import Field, Longship, Programme


def smagorinsky(x):  # or model="nut.onnx"
    grad_u, delta = x[:, :9].reshape(-1, 3, 3), x[:, 9]
    strain = (grad_u + grad_u.transpose(0, 2, 1)) / 2
    return (0.17 * delta) ** 2 * np.sqrt(2 * (strain**2).sum(axis=(1, 2)))


closure = Programme(
    "closure",
    model=smagorinsky,
    inputs={"gradU": 9, "delta": 1},
    outputs={"nut": Field(1, bounds=(0, None))},
)
fields = {"gradU": np.zeros((1000, 3, 3)), "delta": np.full(1000, 0.01), "nut": np.zeros(1000)}

with Longship.launch(closure, profile_every=10) as ship:
    for step in range(1, 101):
        fields["gradU"][:, 0, 1] = step  # the solver's work goes here
        ship.exchange("closure", fields, time=1e-3 * step, time_index=step)

if ship.comm.rank == 0:
    print(f"nut = {fields['nut'][0]:.4g}. For timings: longship report {ship.run_dir}")
