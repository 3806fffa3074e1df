"""A flame solver that takes its reaction rate from a trained network, every step.

    python jobs/02_flame.py
    mpiexec -n 4 python jobs/02_flame.py

Both print the same speed, to the last digit. The solver in longship/demo/solver.py knows nothing of
the network, and longship/demo/network.py declares the programme's fields, scales and bounds.

On SIGUSR1 it checkpoints and stops. Run again with the same --run-dir, it ends with the same bits.
"""

import argparse
import hashlib

from longship import Longship
from longship.demo.case import Case
from longship.demo.network import rate_programme
from longship.demo.solver import Flame, flame_speed, ignition

case = Case(rows=100, duration=0.008)


def burn(ship, steps):
    flame = Flame(case, ship.comm)
    # The solver's own arrays: T and Y are read, and the rate is written in place.
    fields = {"T": flame.temperature, "Y": flame.fuel, "rate": flame.rate}
    update_rate = ship.bind("chemistry", fields)
    say(ship, "backend:", ship.hosts[0].backends["chemistry"])

    checkpoint = ship.run_dir / "checkpoint.h5"
    if ship.comm.bcast(checkpoint.exists()):  # one rank decides, so that all agree
        flame.resume(ship.restore(checkpoint))
        say(ship, "resumed at step", flame.step)

    while flame.step < steps:
        update_rate(time=flame.time, time_index=flame.step)
        flame.advance()
        if ship.stop_requested():
            ship.checkpoint(checkpoint, flame.share())
            say(ship, "stopped at step", flame.step)
            return

    if last := flame.gather():  # on rank 0
        bits = hashlib.sha256(last.temperature.tobytes() + last.fuel.tobytes())
        say(ship, "fields:", bits.hexdigest())
        say(ship, "flame speed:", flame_speed(case, ignition(case), last), "m/s")
        checkpoint.unlink(missing_ok=True)


def say(ship, *words):
    if ship.comm.rank == 0:
        print(*words, flush=True)


parser = argparse.ArgumentParser(description="Burn a flame with a learned reaction rate.")
parser.add_argument("--run-dir", help="for the report and the checkpoint (default: runs/NNNN)")
parser.add_argument("--steps", type=int, default=case.steps, help="time steps in all")
parser.add_argument("--host-nodes", type=int, help="the last N nodes only run the model")
options = parser.parse_args()
if options.steps < 1:
    parser.error("--steps must be 1 or more")

with Longship.launch(
    rate_programme(), run_dir=options.run_dir, host_nodes=options.host_nodes, profile_every=10
) as ship:
    if ship.is_solver:
        burn(ship, options.steps)
