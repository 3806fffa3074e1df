"""Four ranks on two nodes go to a given moment and stay there, for matrix.py to strike.

Arguments: the moment, the rank that must be in that moment, stall_limit or 0, and timeout.
With a file's name after those, it only saves the programme, for matrix_solver.c.
"""

import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import numpy as np

from longship import Capabilities, Learner, Longship, Programme, Record

moment, chosen, stall_limit = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]) or None
timeout = float(sys.argv[4])
GRACE, ROWS, HELD = 1.0, 4096, -1.0


def note(name, *values):
    (draft := Path(f".draft-{os.getpid()}")).write_text(" ".join(map(str, values)))
    draft.rename(name)


def runs(module):
    return module in Path("/proc/self/cmdline").read_text()


def take_orders():
    def throw(*_):
        raise ArithmeticError("struck")

    signal.signal(signal.SIGUSR2, throw)
    signal.signal(signal.SIGRTMIN, lambda *_: os._exit(3))


def stay():
    while not Path(f"raise-{os.getpid()}").exists():
        time.sleep(0.02)
    raise ArithmeticError("struck")


def arrive():
    note(f"there-{socket.gethostname()}", os.getpid())


def model(x):
    if x[0, 0] != HELD:
        return x
    if moment == "coalesced batch" and len(x) <= ROWS:
        return np.full_like(x, 3)  # it came alone, and its rank tries again
    if moment == "model processes":
        take_orders()
    arrive()
    stay()


def fit(model, samples):
    if not Path("learner").exists():
        take_orders()
        note("learner", os.getpid())
        stay()


def hold_the_second_file_of_samples():
    """When it is written, and has yet to take the place of the first."""
    fsync, calls = os.fsync, []

    def held(descriptor):
        if "record" in threading.current_thread().name:
            calls.append(descriptor)
            if len(calls) == 2:
                arrive()
                stay()
        fsync(descriptor)

    os.fsync = held


def load():
    if runs("executable.agent"):  # which pickles it again for the host
        return Loaded(load)
    if runs("host.main") and threading.current_thread() is threading.main_thread():
        take_orders()
        note(f"host-{socket.gethostname()}", os.getpid(), os.getppid())
        if moment == "start-up":
            arrive()
            stay()
        if moment == "recording":
            hold_the_second_file_of_samples()
    return model


def load_successor():
    """The first host has loaded it, and waits for the second."""
    if runs("host.main"):
        arrive()
        if Path("rank-2").read_text().split()[1] == socket.gethostname():
            stay()
    return model


class Loaded:
    def __init__(self, loader):
        self.loader = loader

    def __call__(self, x): ...

    def __reduce__(self):
        return self.loader, ()


def programme():
    more = {
        "model processes": {"capabilities": Capabilities(processes=2)},
        "coalesced batch": {"capabilities": Capabilities(coalesce=True)},
        "recording": {"record": Record(100_000)},
        "fit": {"record": Record(1000), "learn": Learner(fit, every=100, timeout=timeout)},
    }
    return Programme("closure", Loaded(load), {"x": 1}, {"y": 1}, **more.get(moment, {}))


def keep_recording(ship, fields):
    generator, step = np.random.default_rng(os.getpid()), 4
    while not Path("go-on").exists():
        ship.exchange("closure", fields, time_index=(step := step + 1))
        offered = generator.random(50)
        ship.record("closure", {"x": offered, "y": 2 * offered})
        time.sleep(0.02)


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
        programme(),
        run_dir="run",
        grace=GRACE,
        timeout=timeout,
        stall_limit=stall_limit,
        receive_budget=2 * ROWS * 8 * (1 if moment == "admission wait" else 8),
    ) as ship:
        exchange = ship.bind("closure", {"x": x, "y": y})
        for step in range(1, 4):
            x[:] = step
            ship.exchange("closure", {"x": x, "y": y}, time_index=step)
            ship.stop_requested()
        if moment not in ("fit", "recording"):
            x[:] = HELD
        match moment, leads:
            case "fit" | "recording", _:
                note(f"waiting-{node}")
                keep_recording(ship, {"x": x, "y": y})
            case "swap", _:
                ship.update("closure", Loaded(load_successor))
            case "coalesced batch", _:
                while True:
                    exchange()
            case "admission wait", True:
                while not Path(f"there-{node}").exists():
                    time.sleep(0.005)
                note(f"waiting-{node}")
                exchange()
            case ("admission wait", False) | ("evaluation" | "model processes", True):
                exchange()
            case ("between exchanges", True) | ("shutdown", False):
                arrive()
                stay()
            case "shutdown", True:
                return
        world.Barrier()


if sys.argv[5:]:
    programme().save(sys.argv[5])
else:
    main()
