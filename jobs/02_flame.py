"""A flame solver that takes its reaction rate from a trained network, every step.

    python jobs/02_flame.py
    mpiexec -n 4 python jobs/02_flame.py

Both print the same speed, to the last digit. The solver in longship/demo/solver.py knows nothing of
the network, and longship/demo/network.py declares the programme's fields, scales and bounds.
"""

from longship import Longship
from longship.demo.case import Case
from longship.demo.network import rate_programme
from longship.demo.solver import Flame, flame_speed

case = Case(rows=100, duration=0.008)

with Longship.launch(rate_programme()) as ship:
    flame = Flame(case, ship.comm)
    # The solver's own arrays: T and Y are read, and the rate is written in place.
    fields = {"T": flame.temperature, "Y": flame.fuel, "rate": flame.rate}
    update_rate = ship.bind("chemistry", fields)

    first = flame.gather()
    while flame.step < case.steps:
        update_rate(time=flame.time, time_index=flame.step)
        flame.advance()
    last = flame.gather()

    if ship.comm.rank == 0:
        print("backend:", ship.hosts[0].backends["chemistry"])
        print("flame speed:", flame_speed(case, first, last), "m/s")
