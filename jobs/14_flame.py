"""The solver of 14_template.yaml. Longship has launched the template's programme before it."""

from longship.demo.case import Case, Mixture
from longship.demo.solver import Flame, flame_speed, ignition


def burn(ship, lewis):
    case = Case(Mixture(lewis=lewis), columns=64, rows=8, duration=0.004, wrinkles=())
    flame = Flame(case, ship.comm)
    fields = {"T": flame.temperature, "Y": flame.fuel, "rate": flame.rate}
    update_rate = ship.bind("chemistry", fields)
    while flame.step < case.steps:
        update_rate(time=flame.time, time_index=flame.step)
        flame.advance()
    last = flame.gather()  # on rank 0, whose return value counts
    return last and {"speed": flame_speed(case, ignition(case), last)}
