"""The trained rate, as a Longship programme. jobs/02_train_rate.py makes the file.

The network gives the rate's logarithm. Its error is then a small share of the true rate, which in
cool gas is far below the peak. An error that was a small share of the peak would light that gas.
"""

from pathlib import Path

from longship.plan.bypass import Bypass
from longship.plan.field import Field
from longship.plan.programme import Programme
from longship.plan.scale import Scale

MODEL = Path(__file__).with_name("rate.onnx")

# The ranges that it is trained on. A cell that it sees outside them stops the run.
TEMPERATURES = (280.0, 1900.0)
FUELS = (0.0, 0.015)
# Colder cells bypass the network, with a rate of 0.
COLD = 600.0
# Keeps the logarithm finite where no fuel is left.
TRACE_OF_FUEL = 1e-9

# Mean and spread of T, ln Y and ln rate: the network sees numbers near 1.
TEMPERATURE_SCALE = (1100.0, 500.0)
LOG_FUEL_SCALE = (-12.0, 5.0)
LOG_RATE_SCALE = (-5.0, 10.0)


def rate_programme(model: Path = MODEL) -> Programme:
    log_fuel = [Scale.log(TRACE_OF_FUEL), Scale.standard(*LOG_FUEL_SCALE)]
    log_rate = [Scale.log(), Scale.standard(*LOG_RATE_SCALE)]
    return Programme(
        "chemistry",
        model=model,
        inputs={
            "T": Field(1, scale=Scale.standard(*TEMPERATURE_SCALE), bounds=TEMPERATURES),
            "Y": Field(1, scale=log_fuel, bounds=FUELS),
        },
        outputs={"rate": Field(1, scale=log_rate, bounds=(0.0, 1e5))},
        bypass=[Bypass("T", below=COLD, fill={"rate": 0.0})],
    )
