from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_bvp

from longship.demo.case import Case, Mixture
from longship.demo.solver import Flame, State, flame_speed, ignition

SMALL = Case(columns=40, rows=48, duration=0.002)


def burn(flame, steps):
    while flame.step < steps:
        flame.use_exact_rate()
        flame.advance()
    return flame.gather()


def travelling_wave_speed(mixture):
    """The steady flat flame as a boundary-value problem, with the speed as its eigenvalue.

    Lengths are in units of 0.2 mm. The unknowns run from 0 to 1: heat, fuel, and their fluxes.
    """
    length, lewis = 2e-4, mixture.lewis
    rise = mixture.burnt_temperature - mixture.fresh_temperature
    factor = mixture.rate_factor * length**2 / mixture.thermal_diffusivity

    def slopes(_, values, speed):
        heat, heat_flux, fuel, fuel_flux = values
        kelvin = mixture.fresh_temperature + rise * np.maximum(heat, 0)
        rate = factor * fuel * np.exp(-mixture.activation_temperature / kelvin)
        return [speed * heat - heat_flux, rate, lewis * (speed * fuel - fuel_flux), -rate]

    def ends(fresh, burnt, speed):
        flat = [speed[0] * burnt[0] - burnt[1], speed[0] * burnt[2] - burnt[3]]
        return [fresh[0] - 1e-3, fresh[1], fresh[3] - speed[0], *flat]

    x = np.linspace(-7, 6, 400)
    before, burning = np.minimum(x, 0), (1 + np.tanh(4 * x)) / 2
    guess = [np.exp(before), burning, 1 - np.exp(lewis * before), 1 - burning]
    wave = solve_bvp(slopes, ends, x, guess, p=[1.0], tol=1e-6, max_nodes=20_000)
    assert wave.success
    return wave.p[0] * mixture.thermal_diffusivity / length


def flat_flame_speed(mixture, spacing):
    case = Case(mixture, round(0.02 / spacing), 1, spacing, duration=0.06, wrinkles=())
    flame = Flame(case)
    return flame_speed(case, burn(flame, case.steps * 4 // 5), burn(flame, case.steps))


@pytest.mark.parametrize("mixture", [Mixture(), Mixture(lewis=1.0, rate_factor=8e8)])
def test_a_flat_flame_converges_on_the_travelling_wave(mixture):
    wanted = travelling_wave_speed(mixture)
    coarse, fine = (flat_flame_speed(mixture, Case().spacing / n) / wanted - 1 for n in (1, 2))
    assert abs(coarse) < 0.025
    assert abs(fine) < abs(coarse) / 3


def test_diffusion_decays_a_two_dimensional_mode_at_the_analytic_rate():
    x = (np.arange(SMALL.columns)[:, None] + 0.5) / SMALL.columns
    y = (np.arange(SMALL.rows) + 0.5) / SMALL.rows
    mode = np.cos(np.pi * x) * np.cos(2 * np.pi * y)
    flame = Flame(SMALL, start=State(0, 2 + mode, 2 + mode))
    for _ in range(100):
        flame.advance()
    end, mixture = flame.gather(), SMALL.mixture
    decay = (np.pi / SMALL.spacing) ** 2 * (1 / SMALL.columns**2 + 4 / SMALL.rows**2) * flame.time
    heat = np.exp(-decay * mixture.thermal_diffusivity)
    np.testing.assert_allclose(end.temperature - 2, mode * heat, rtol=2e-3)
    np.testing.assert_allclose(end.fuel - 2, mode * heat ** (1 / mixture.lewis), rtol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_any_rate_conserves_energy_and_leaves_no_negative_fuel(seed):
    rng = np.random.default_rng(seed)
    case = replace(SMALL, mixture=Mixture(lewis=rng.uniform(0.2, 2)))
    start = ignition(case)
    flame = Flame(case)
    for _ in range(30):
        flame.rate[:] = 10 ** rng.uniform(-6, 3, flame.rate.size)
        flame.advance()
    end = flame.gather()
    before, after = ((s.temperature + case.mixture.heating * s.fuel).sum() for s in (start, end))
    assert after == pytest.approx(before, rel=1e-12)
    assert end.fuel.min() >= 0
    assert end.fuel.sum() < 0.9 * start.fuel.sum()


def test_a_flame_started_from_a_state_continues_bit_for_bit():
    unbroken = Flame(SMALL)
    restarted = Flame(SMALL, start=burn(unbroken, 50))
    wanted, got = burn(unbroken, 100), burn(restarted, 100)
    np.testing.assert_array_equal(got.temperature, wanted.temperature)
    np.testing.assert_array_equal(got.fuel, wanted.fuel)
