"""The shipped network, evaluated by ONNX Runtime and not by Longship."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from longship.demo import network
from longship.demo.case import Case, Mixture

TRAINER = Path(__file__).parents[2] / "jobs/02_train_rate.py"


def learned_rate(model, temperature, fuel):
    means, spreads = np.transpose([network.TEMPERATURE_SCALE, network.LOG_FUEL_SCALE])
    state = (np.column_stack([temperature, np.log(fuel + network.TRACE_OF_FUEL)]) - means) / spreads
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    (answer,) = session.run(None, {"state": state.astype(np.float32)})
    mean, spread = network.LOG_RATE_SCALE
    return np.exp(answer[:, 0].astype(np.float64) * spread + mean)


def burning_states():
    rng = np.random.default_rng(0)
    return rng.uniform(*network.TEMPERATURES, 20_000), 0.015 * 10 ** rng.uniform(-3, 0, 20_000)


def test_the_rate_is_within_a_thousandth_of_arrhenius():
    temperature, fuel = burning_states()
    wanted = 2.5e9 * fuel * np.exp(-15000 / temperature)
    np.testing.assert_allclose(learned_rate(network.MODEL, temperature, fuel), wanted, rtol=1e-3)


def test_fresh_gas_does_not_light():
    mixture = Mixture()
    (rate,) = learned_rate(network.MODEL, [mixture.fresh_temperature], np.r_[mixture.fresh_fuel])
    assert 0 < rate * mixture.heating * Case().duration < 1e-9


def test_the_training_script_makes_the_shipped_network(tmp_path):
    model = tmp_path / "rate.onnx"
    subprocess.run([sys.executable, TRAINER, model], check=True, timeout=240)
    # Another processor's BLAS rounds differently, so the function is compared and not the bytes.
    rates = [learned_rate(path, *burning_states()) for path in (model, network.MODEL)]
    np.testing.assert_allclose(*rates, rtol=2e-3)
