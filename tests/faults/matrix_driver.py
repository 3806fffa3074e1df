"""Four ranks on two nodes go to a given moment and stay there, for matrix.py to strike.

Arguments: the moment, the rank that must be in that moment, and stall_limit or 0.
"""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import numpy as np

from longship import Longship, Programme

moment, chosen, stall_limit = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]) or None
GRACE, ROWS, HELD = 1.0, 4096, -1.0


def note(name, *values):
    Path(f"{name}.new").write_text(" ".join(map(str, values)))
    Path(f"{name}.new").rename(name)


def take_orders():
    def throw(*_):
        raise ArithmeticError("struck")

    signal.signal(signal.SIGUSR2, throw)
    signal.signal(signal.SIGRTMIN, lambda *_: os._exit(3))


def stay():
    while not Path(f"raise-{os.getpid()}").exists():
        time.sleep(0.02)
    raise ArithmeticError("struck")


def model(x):
    if x[0, 0] == HELD:
        note(f"there-{socket.gethostname()}")
        stay()
    return x


def load():
    take_orders()
    note(f"host-{socket.gethostname()}", os.getpid(), os.getppid())
    if moment == "start-up":
        note(f"there-{socket.gethostname()}")
        stay()
    return model


class Loaded:
    def __call__(self, x): ...

    def __reduce__(self):
        return load, ()


def main():
    from mpi4py import MPI

    world, node = MPI.COMM_WORLD, socket.gethostname()
    rank = world.rank
    take_orders()
    note(f"rank-{rank}", os.getpid(), node)
    x, y = np.zeros(ROWS), np.memmap(f"field-{rank}", float, "w+", shape=ROWS)
    # On each node, one rank is in the moment and the other is its partner.
    leads = rank % 2 == chosen % 2
    with Longship.launch(
        Programme("closure", Loaded(), {"x": 1}, {"y": 1}),
        run_dir="run",
        grace=GRACE,
        timeout=60,
        stall_limit=stall_limit,
        receive_budget=2 * ROWS * 8,
    ) as ship:
        exchange = ship.bind("closure", {"x": x, "y": y})
        for step in range(1, 4):
            x[:] = step
            exchange()
            ship.stop_requested()
        x[:] = HELD
        match moment, leads:
            case "admission wait", True:
                while not Path(f"there-{node}").exists():
                    time.sleep(0.005)
                note(f"waiting-{node}")
                exchange()
            case ("admission wait", False) | ("evaluation", True):
                exchange()
            case ("between exchanges", True) | ("shutdown", False):
                note(f"there-{node}")
                stay()
            case "shutdown", True:
                return
        world.Barrier()


main()
