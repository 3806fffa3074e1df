"""Trains the flame demo's network: (T, ln Y) -> ln rate.

    python jobs/02_train_rate.py longship/demo/rate.onnx

With 337 weights, Levenberg-Marquardt fits far closer than gradient descent would, in seconds.
"""

import argparse
import os
from itertools import pairwise

# Sums then run in one order, so the weights do not depend on the number of cores.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from longship.demo import network
from longship.demo.case import Mixture

WIDTHS = (2, 16, 16, 1)
SAMPLES = 2000
ITERATIONS = 300
SEED = 2


def sample(rng, count, hottest):
    """Random states in the network's units, and their exact answers."""
    trace = network.TRACE_OF_FUEL
    # An arcsine distribution guards the edges, where the fresh and the burnt gas are.
    share = rng.beta(0.5, 0.5, (2, count))
    temperature = np.interp(share[0], (0, 1), (network.TEMPERATURES[0], hottest))
    log_fuel = np.interp(share[1], (0, 1), np.log(np.add(network.FUELS, trace)))
    log_rate = np.log(Mixture().rate(temperature, np.exp(log_fuel)))
    inputs = [
        standard(temperature, *network.TEMPERATURE_SCALE),
        standard(log_fuel, *network.LOG_FUEL_SCALE),
    ]
    return np.column_stack(inputs), standard(log_rate, *network.LOG_RATE_SCALE)


def standard(values, mean, spread):
    return (values - mean) / spread


def layers(weights):
    """One matrix a layer, whose last row is the bias."""
    shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(WIDTHS)]
    parts = np.split(weights, np.cumsum([rows * columns for rows, columns in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def forward(weights, inputs):
    """The prediction, and what each layer was given."""
    given = []
    for layer in layers(weights):
        given.append(np.column_stack([np.tanh(inputs) if given else inputs, np.ones(len(inputs))]))
        inputs = given[-1] @ layer
    return inputs[:, 0], given


def jacobian(weights, given):
    """Each prediction's slope against each weight, by back-propagation."""
    slope, blocks = np.ones((len(given[0]), 1)), []
    for layer, inputs in zip(layers(weights)[::-1], given[::-1], strict=True):
        blocks.insert(0, np.einsum("ni,no->nio", inputs, slope).reshape(len(inputs), -1))
        slope = (slope @ layer[:-1].T) * (1 - inputs[:, :-1] ** 2)
    return np.hstack(blocks)


def fit(rng, inputs, wanted, iterations):
    weights = np.concatenate([rng.normal(0, i**-0.5, (i + 1) * o) for i, o in pairwise(WIDTHS)])
    damping = 1.0
    for _ in range(iterations):
        predicted, given = forward(weights, inputs)
        error, slopes = predicted - wanted, jacobian(weights, given)
        curvature, gradient = slopes.T @ slopes, slopes.T @ error
        while damping < 1e9:
            trial = weights - np.linalg.solve(curvature + damping * np.eye(len(weights)), gradient)
            if np.linalg.norm(forward(trial, inputs)[0] - wanted) < np.linalg.norm(error):
                weights, damping = trial, damping / 3
                break
            damping *= 2
    return weights


def as_onnx(weights):
    nodes, constants, flowing = [], [], "state"
    for index, layer in enumerate(layers(weights.astype(np.float32))):
        if index:
            nodes.append(helper.make_node("Tanh", [flowing], [flowing := f"hidden{index}"]))
        names = [f"weight{index}", f"bias{index}"]
        constants += map(numpy_helper.from_array, (layer[:-1], layer[-1]), names)
        nodes.append(helper.make_node("Gemm", [flowing, *names], [flowing := f"layer{index}"]))
    graph = helper.make_graph(
        nodes,
        "reaction rate",
        [helper.make_tensor_value_info("state", TensorProto.FLOAT, ["cells", WIDTHS[0]])],
        [helper.make_tensor_value_info(flowing, TensorProto.FLOAT, ["cells", WIDTHS[-1]])],
        constants,
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def train(output, hottest=network.TEMPERATURES[1], iterations=ITERATIONS):
    rng = np.random.default_rng(SEED)
    inputs, wanted = sample(rng, SAMPLES, hottest)
    weights = fit(rng, inputs, wanted, iterations)
    onnx.save(as_onnx(weights), output)

    inputs, wanted = sample(rng, 100_000, hottest)
    error = np.abs(np.expm1((forward(weights, inputs)[0] - wanted) * network.LOG_RATE_SCALE[1]))
    print(f"Error of the rate on new states: mean {error.mean():.3%}, most {error.max():.3%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", help="the .onnx file to write")
    train(parser.parse_args().output)
