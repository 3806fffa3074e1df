"""Saves the programme of 08_reactors.f90: the rates of the reactions A -> B -> C."""

import numpy as np

from longship import Programme


def arrhenius(x):  # or model="rates.onnx"
    T, a, b, _ = x.T
    first, second = 2e3 * np.exp(-6000 / T) * a, 5e3 * np.exp(-9000 / T) * b
    return np.stack([-first, first - second, second], axis=1)


kinetics = Programme("kinetics", model=arrhenius, inputs={"T": 1, "Y": 3}, outputs={"rate": 3})
kinetics.save("kinetics.h5")
