"""Run under mpiexec, on one node and on two."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import networks

from longship import Longship, PlanError, Programme, ResponseRejected

pytestmark = pytest.mark.mpi(min_size=2)

X = np.random.default_rng(0).normal(size=(60_000, 9))


def whose_host(x):
    return x * os.getpid()


PID = Programme("pid", whose_host, {"x": 1}, {"y": 1})


def evaluate(ship, name, x, **options):
    y = np.zeros(len(x))
    ship.exchange(name, {"x": x, "y": y}, **options)
    return y


def test_each_node_has_one_host_for_all_programmes(world, node, folder, network):
    for _ in range(2):
        with Longship.launch([PID, network], run_dir=folder) as ship:
            pid = int(evaluate(ship, "pid", np.ones(1))[0])
            assert ship.comm.size == world.size
        assert len(set(node.allgather(pid))) == 1
        assert list(dict.fromkeys(world.allgather(pid))) == [host.pid for host in ship.hosts]
        assert len(ship.hosts) == world.allreduce(node.rank == 0)


def test_a_rows_bits_do_not_depend_on_the_decomposition(world, folder, network):
    from mpi4py import MPI

    with Longship.launch(network, comm=MPI.COMM_SELF, run_dir=folder / str(world.rank)) as ship:
        whole = evaluate(ship, "net", X)
    assert_allclose(whole, networks.reference(network.model, X)[0][:, 0], atol=1e-5)
    rng = np.random.default_rng(1)
    with Longship.launch(network, run_dir=folder) as ship:
        for _ in range(20):
            owner = rng.choice(world.size, len(X), p=rng.dirichlet([0.2] * world.size))
            mine = owner == world.rank
            assert_array_equal(evaluate(ship, "net", X[mine]), whole[mine])


def test_an_exchange_is_not_collective(world, folder, network):
    with Longship.launch(network, run_dir=folder, timeout=20, profile_every=1) as ship:
        for _ in range(10):  # in turn, each waiting for the one before
            for turn in range(world.size):
                if turn == world.rank:
                    evaluate(ship, "net", X[: len(X) if turn else 0])
                world.Barrier()
        for _ in range(world.rank):
            evaluate(ship, "net", X[:9])
    assert [row.exchanges for row in ship.telemetry.solver] == list(range(10, 10 + world.size))


def test_workers_take_the_cpus_of_their_ranks(node, folder, own_cpu):
    with Longship.launch(PID, run_dir=folder) as ship:
        pid = int(evaluate(ship, "pid", np.ones(1))[0])
        cpus = node.allgather(own_cpu)
        tasks = Path(f"/proc/{pid}/task").iterdir()
        workers = [t for t in tasks if (t / "comm").read_text() == "longship-worker\n"]
        masks = [sorted(os.sched_getaffinity(int(task.name))) for task in workers]
    assert sorted(masks) == [[cpu] for cpu in sorted(cpus)]


@pytest.mark.parametrize("light_rows", [0, 1000])
def test_a_light_rank_lends_its_core_to_a_heavy_one(world, node, folder, network, light_rows):
    rows = len(X) if node.rank == 0 else light_rows
    with Longship.launch(network, run_dir=folder, profile_every=1) as ship:
        for _ in range(30):
            world.Barrier()
            if node.rank == 0:
                time.sleep(0.001)  # the light rank comes first, so it has to linger
            evaluate(ship, "net", X[:rows])
    for host in ship.telemetry.model:
        assert host.shared_tiles > 0
        assert host.hold_seconds > 0


def test_ranks_take_turns_in_a_budget_that_fits_one(world, folder, network):
    one_request = len(X) * 10 * 4
    with Longship.launch(
        network, run_dir=folder, receive_budget=one_request, profile_every=1
    ) as ship:
        answers = [evaluate(ship, "net", X) for _ in range(10)]
    assert_array_equal(answers, [world.bcast(answers[0])] * 10)
    assert {host.peak_receive_bytes for host in ship.telemetry.model} == {one_request}


def test_a_caught_rejection_names_its_rank_and_disturbs_no_other(world, folder):
    with Longship.launch(PID, run_dir=folder) as ship:
        if world.rank == 1:
            with pytest.raises(ResponseRejected, match="'y' is inf at cell 2 on rank 1 "):
                evaluate(ship, "pid", np.array([1, 1, 1e308]))
        world.Barrier()
        assert evaluate(ship, "pid", np.ones(3)).all()


@pytest.mark.parametrize(
    ("on_last_rank", "message"),
    [
        ({"grace": -1}, "grace must be"),
        ({"programmes": Programme("pid", whose_host, {"x": 2}, {"y": 1})}, "other programmes"),
    ],
)
def test_one_ranks_bad_plan_is_refused_on_all(world, folder, on_last_rank, message):
    options = on_last_rank if world.rank == world.size - 1 else {}
    with pytest.raises(PlanError, match=f"rank {world.size - 1}.*{message}"):
        Longship.launch(**{"programmes": PID, "run_dir": folder, **options})


def test_a_model_that_hosts_refuse_is_refused_on_all(folder, network):
    with pytest.raises(PlanError, match=r"^net: .*9"):
        Longship.launch(Programme("net", network.model, {"x": 8}, {"y": 1}), run_dir=folder)


def test_two_groups_of_ranks_run_side_by_side(world, folder):
    half = world.Split(world.rank % 2)
    with Longship.launch(PID, comm=half, run_dir=folder / str(world.rank % 2)) as ship:
        pids = world.allgather(evaluate(ship, "pid", np.ones(1))[0])
        assert ship.comm.size == half.size
    half.Free()
    assert not set(pids[::2]) & set(pids[1::2])
