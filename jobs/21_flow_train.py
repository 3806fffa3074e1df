"""Learns the closure of jobs/21_flow.py from a filtered run on a finer grid.

    python jobs/21_flow_train.py

It needs PyTorch, and writes flow.onnx and flow.npz. The loss is taken after several steps of the
coarse solver, so the network also learns to damp its own errors.
"""

import argparse
import importlib
import warnings

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

flow = importlib.import_module("21_flow")
PEAK_WAVENUMBER = 4
WINDOW = 6  # coarse steps in one loss


def random_eddies(cells: int, seed: int) -> NDArray[np.float32]:
    """A velocity with no divergence and a mean square of 1, and the pressure that keeps it so."""
    k = np.array(np.meshgrid(*[np.fft.fftfreq(cells, 1 / cells)] * 2, indexing="ij"))
    squared = np.maximum((k**2).sum(axis=0), 1)
    noise = np.fft.fft2(np.random.default_rng(seed).normal(size=(cells, cells)))
    stream = noise * np.sqrt(squared) * np.exp(-squared / PEAK_WAVENUMBER**2)
    velocity = np.fft.ifft2(1j * np.array([k[1], -k[0]]) * stream).real
    velocity /= np.sqrt((velocity**2).sum(axis=0).mean())
    stress = np.fft.fft2(velocity[:, None] * velocity)
    pressure = np.fft.ifft2(-(k[:, None] * k * stress).sum(axis=(0, 1)) / squared).real
    return np.array([*velocity, pressure], np.float32)


def periodic(q: torch.Tensor, width: int) -> torch.Tensor:
    q = torch.cat([q[:, -width:], q, q[:, :width]], 1)
    return torch.cat([q[:, :, -width:], q, q[:, :, :width]], 2)


def filtered_run(seed: int, steps: int, refinement: int) -> torch.Tensor:
    """The fine run's mean over each coarse cell, at each coarse step."""
    q, states = torch.from_numpy(random_eddies(flow.CELLS * refinement, seed)), []
    for step in range(steps * refinement + 1):
        if step % refinement == 0:
            states.append(nn.functional.avg_pool2d(q, refinement))
        q = flow.advance(q, periodic, refinement)
    return torch.stack(states)


def fit(runs: list[torch.Tensor], iterations: int) -> nn.Module:
    """No layer pads, so the network's answer is smaller than its input by the halo."""
    layers = [nn.Conv2d(3, 32, 5), nn.GLU(1), nn.Conv2d(16, 32, 1), nn.GLU(1), nn.Conv2d(16, 3, 3)]
    network = nn.Sequential(*layers)
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=iterations)
    for iteration in range(iterations):
        states = runs[iteration % len(runs)]
        start = int(torch.randint(len(states) - WINDOW, ()))
        q, loss = states[start], torch.zeros(())
        for wanted in states[start + 1 : start + 1 + WINDOW]:
            q = flow.advance(q, periodic)
            q = q + flow.TIME_STEP * network(periodic(q, flow.HALO)[None])[0]
            miss = (q - wanted).square()
            loss = loss + miss[:2].mean() + miss[2].mean() / flow.SOUND_SPEED**2
        optimiser.zero_grad()
        loss.log().backward()
        optimiser.step()
        schedule.step()
    return network.eval()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200, help="coarse steps in each fine run")
    parser.add_argument("--refinement", type=int, default=4, help="fine cells along a coarse one")
    parser.add_argument("--iterations", type=int, default=800)
    options = parser.parse_args()
    if options.steps < WINDOW or options.refinement < 2 or options.iterations < 10:
        parser.error(f"it needs at least {WINDOW} steps, a refinement of 2 and 10 iterations")

    torch.set_num_threads(1)
    torch.manual_seed(0)
    unseen, *runs = (filtered_run(seed, options.steps, options.refinement) for seed in range(3))
    np.savez("flow.npz", filtered=unseen.numpy())
    network = fit(runs, options.iterations)
    # The size of this example does not matter: the compiled model serves blocks of any size.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (unseen[:1],), "flow.onnx", dynamo=False)
