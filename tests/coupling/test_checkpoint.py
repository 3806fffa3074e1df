"""Checkpoints of real jobs, on several ranks."""

import json
import shutil

import h5py
import numpy as np
import pytest
from support.jobs import run_job, succeed

PRELUDE = """
import json, os, resource, signal, sys, tracemalloc
import numpy as np
from longship import *

class Chaos(StatefulEngineBackend):
    def initialise(self, cell_count):
        return {"h": np.zeros((cell_count, 2), "f4"), "calls": 0}

    def advance(self, state, inputs, step):
        h = np.sin(3 * state["h"][step.cells] + inputs + step.rank + step.advances + state["calls"])
        state["h"][step.cells] = h
        return h.sum(axis=1), state | {"calls": state["calls"] + 1}

chaos = Programme("../a b/$x", Chaos(), {"u": 1}, {"f": 1})
plain = Programme("plain", np.cos, {"f": 1}, {"u": 1})

def start(rank):
    cells = [50, 0, 70][rank]
    rng = np.random.default_rng(rank).bit_generator.state
    return {"u": np.linspace(0, 1, cells), "f": np.zeros(cells), "rng": rng}

def march(ship, solver, steps):
    rng = np.random.default_rng()
    rng.bit_generator.state = solver["rng"]
    for _ in range(steps):
        ship.exchange(chaos.name, solver, active=rng.random(len(solver["u"])) < 0.7)
        ship.exchange("plain", solver)
    solver["rng"] = rng.bit_generator.state

def error_of(call, *arguments):
    try:
        call(*arguments)
    except LongshipError as error:
        return f"{type(error).__name__}: {error}"

def tell(ship, **facts):
    if everyones := ship.comm.gather(facts):
        print(json.dumps({key: [facts[key] for facts in everyones] for key in facts}))
"""

FIRST = """
with Longship.launch([chaos, plain], run_dir="run") as ship:
    rank = ship.comm.rank
    solver = start(rank)
    ship.topology_changed()  # the restored run counts its generations differently
    march(ship, solver, 10)
    ship.checkpoint("c.h5", solver)
    march(ship, solver, 10)

    share = {"big": np.ones(1 << 20)}
    tracemalloc.start()
    ship.checkpoint("big.h5", share)
    written = tracemalloc.get_traced_memory()[1] / share["big"].nbytes
    unfit = error_of(ship.checkpoint, "c.h5", {"a": [1]} if rank == 2 else {})
    mixed = error_of(ship.restore if rank == 1 else ship.checkpoint, "c.h5")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12 << 20, limits[1]))
    full = error_of(ship.checkpoint, "c.h5", share)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    tell(ship, u=solver["u"].tobytes().hex(), written=written, unfit=unfit, mixed=mixed, full=full)
"""

SECOND = """
with Longship.launch([plain, chaos], run_dir="run") as ship:
    solver = ship.restore("c.h5")
    march(ship, solver, 5)
    damaged = error_of(ship.restore, "damaged.h5")
    march(ship, solver, 5)
    tell(ship, u=solver["u"].tobytes().hex(), damaged=damaged, hosts=len(ship.hosts))
"""


def facts_from(driver, folder, **options):
    outcome = succeed(PRELUDE + driver, folder, **options)
    assert not outcome.stderr
    return json.loads(outcome.stdout)


def on_every_rank(errors):
    assert len(set(errors)) == 1
    return errors[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoint")


@pytest.fixture(scope="module")
def first(folder):
    return facts_from(FIRST, folder, ranks=3)


@pytest.fixture(scope="module")
def second(folder, first):
    with h5py.File(shutil.copy(folder / "c.h5", folder / "damaged.h5"), "r+") as file:
        file["ranks/2/data/u"][3] += 1e-9
    return facts_from(SECOND, folder, ranks=3, nodes=2)


def test_a_restored_run_continues_bit_for_bit_on_other_nodes(first, second):
    assert second["hosts"] == [2, 2, 2]
    assert second["u"] == first["u"]
    assert len(set(np.frombuffer(bytes.fromhex(first["u"][2])))) == 70


def test_a_restored_run_continues_bit_for_bit_over_mpi(folder, first):
    driver = """
with Longship.launch([chaos, plain], run_dir="run", dedicated=True, channel="mpi") as ship:
    if ship.is_solver:
        solver = ship.restore("c.h5")
        march(ship, solver, 5)
        ship.checkpoint("later.h5", solver)
        march(ship, solver, 2)
        solver = ship.restore("later.h5")
        march(ship, solver, 5)
        tell(ship, u=solver["u"].tobytes().hex())
"""
    assert facts_from(driver, folder, ranks=4)["u"] == first["u"]


def test_damage_in_the_last_share_is_refused_on_every_rank(second):
    assert "PlanError" in (error := on_every_rank(second["damaged"]))
    assert "the checksum of /ranks/2/data/u is wrong" in error


def test_one_ranks_mistake_is_raised_on_every_rank(first):
    assert "checkpoint on rank 2: data['a'] is of type list" in on_every_rank(first["unfit"])
    assert "rank 0 called checkpoint while rank 1 called restore" in on_every_rank(first["mixed"])


def test_a_full_disk_is_raised_on_every_rank(folder, first):
    assert "c.h5 could not be written: File too large" in on_every_rank(first["full"])
    assert not list(folder.glob(".c.h5.*"))


def test_the_writer_holds_one_other_share_at_a_time(first):
    assert max(first["written"]) < 1.3


def test_other_ranks_and_programmes_are_refused(folder, first):
    driver = """
with Longship.launch([chaos, plain], run_dir="run") as ship:
    ranks = error_of(ship.restore, "c.h5")
    ship.checkpoint("one.h5")
with Longship.launch([plain, Programme(chaos.name, np.cos, {"u": 1}, {"f": 1})]) as ship:
    tell(ship, ranks=ranks, programmes=error_of(ship.restore, "one.h5"))
"""
    facts = facts_from(driver, folder)
    assert "written by 3 solver ranks, and this run has 1" in facts["ranks"][0]
    assert "'../a b/$x' is Chaos from {'u': 1} to {'f': 1} there" in facts["programmes"][0]


def test_a_killed_writer_leaves_the_previous_checkpoint(tmp_path):
    driver = """
with Longship.launch(plain, run_dir="run") as ship:
    if os.path.exists("c.h5"):
        print(ship.restore("c.h5"))
    ship.checkpoint("c.h5", {"step": 1})
    if sys.argv[1:]:
        # The kernel kills it in the middle of a write.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)
        ship.checkpoint("c.h5", {"step": 2, "u": np.ones(1 << 20)})
"""
    assert run_job(PRELUDE + driver, tmp_path, "die").status < 0
    assert len(list(tmp_path.glob(".c.h5.*"))) == 1
    assert succeed(PRELUDE + driver, tmp_path).stdout == "{'step': 1}\n"
    assert not list(tmp_path.glob(".c.h5.*"))


def test_a_peers_failure_ends_the_wait_for_it(tmp_path):
    driver = """
try:
    with Longship.launch(chaos, run_dir="run", grace=100) as ship:
        if ship.comm.rank == 1:
            __import__("time").sleep(0.1)
            raise ValueError("negative density")
        ship.checkpoint("c.h5")
except PeerFailure as failure:
    print(failure)
except ValueError:
    pass
"""
    outcome = run_job(PRELUDE + driver, tmp_path, ranks=2)
    assert outcome.stdout.startswith("rank 1 raised ValueError: negative density")
    assert not outcome.leftovers
    assert not (tmp_path / "c.h5").exists()
