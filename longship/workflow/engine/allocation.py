"""The collective start and end of a workflow's run under mpiexec or srun."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from longship.errors import LongshipError, PeerFailure, PlanError, describe
from longship.launch.mpi import Communicators, load_mpi
from longship.launch.singletons import refuse_singletons, started_by
from longship.launch.termination import die_in
from longship.plan.options import Options
from longship.plan.placement import RankRole
from longship.supervisor.agreement import agree
from longship.supervisor.exception_hook import if_uncaught
from longship.supervisor.lifecycle import RunLifecycle
from longship.supervisor.startup import start_processes
from longship.workflow.engine.loop import supervise
from longship.workflow.engine.machines import gather_nodes, machines_of
from longship.workflow.engine.run_records import RunRecords
from longship.workflow.graph.digest import digest
from longship.workflow.graph.node import Node
from longship.workflow.graph.tasks import Site
from longship.workflow.kernel.states import FAILED
from longship.workflow.nodes.root import Root
from longship.workflow.runtime.fork_server import ForkServer
from longship.workflow.runtime.mpi_runtime import MpiRuntime
from longship.workflow.settings import Settings
from longship.workflow.status.outcome import WorkflowRun

_NO_HOST = RankRole(False, False, False, False, None, None)
_CLEAN_UP_SECONDS = 3.0  # for an agent to end its tasks, beyond their grace


def run_across_nodes(
    workflow: Root | LongshipError, fork_server: ForkServer, settings: Settings, signals: list[int]
) -> tuple[WorkflowRun, bool]:
    """Only the supervisor's run has the nodes. The others learn how it ended."""
    refuse_singletons()
    comms = Communicators.split(load_mpi().COMM_WORLD.Dup())
    is_supervisor = comms.everyone.rank == 0
    try:
        records, site = _open_run(comms, workflow, fork_server.nodes, settings)
        options = Options(
            grace=settings.grace + _CLEAN_UP_SECONDS, stall_limit=settings.stall_limit
        )
        lifecycle = start_processes(comms, site.run_dir, options, _NO_HOST)
    except PlanError as refusal:
        comms.free()
        raise if_uncaught(refusal, silent=not is_supervisor, die_after=None) from None

    run = None
    try:
        if comms.agents is None:
            fork_server.close()
            lifecycle.barrier()
        else:
            site = replace(site, machine=comms.agents.rank)
            comms.others.append(tasks_comm := comms.agents.Dup())  # failures go over the other
            runtime = MpiRuntime(site, fork_server, signals, lifecycle, tasks_comm)
            if records:
                run = supervise(records, runtime)
            else:
                runtime.serve()
            runtime.drain()
        lifecycle.barrier()
    except BaseException as error:
        lifecycle.fail_with(error)
        fork_server.close()
        _leave(lifecycle, settings.grace + _CLEAN_UP_SECONDS)
        if not isinstance(error, PeerFailure):
            raise
        return run or WorkflowRun(FAILED, {}, [str(error)], site.run_dir), is_supervisor
    result: WorkflowRun = comms.everyone.bcast(run and replace(run, nodes={}))
    lifecycle.end()
    return run or result, is_supervisor


def _leave(lifecycle: RunLifecycle, seconds: float) -> None:
    lifecycle.abandon()
    with suppress(ValueError):  # MPI_Finalize would wait for ever for an agent that has died
        die_in(seconds)


def _open_run(
    comms: Communicators, workflow: Root | LongshipError, nodes: Sequence[Node], settings: Settings
) -> tuple[RunRecords | None, Site]:
    loaded = (
        str(workflow) if isinstance(workflow, LongshipError) else [digest([n.path for n in nodes])]
    )
    by_rank, job_nodes = comms.everyone.gather(loaded), gather_nodes(comms)
    records = None
    outcome: object = None
    if by_rank is not None:
        try:
            if isinstance(workflow, LongshipError):
                raise workflow
            _refuse_differences(by_rank)
            machines = machines_of(job_nodes, settings)
            records = RunRecords(workflow, settings, machines)
            launcher = started_by()[0] or "mpiexec"  # what has started the agents is known to work
            outcome = Site(
                records.run_dir, records.run_lock.token, settings.grace, machines, 0, launcher
            )
        except PlanError as refusal:
            outcome = refusal
        except Exception as error:  # no watchdog runs yet, and the other ranks are waiting
            outcome = PlanError(str(error) if isinstance(error, LongshipError) else describe(error))
    return records, agree(comms.everyone, outcome)


def _refuse_differences(by_rank: list[object]) -> None:
    """Each rank has given the digest of its nodes, or else why it could not load them."""
    for rank, theirs in enumerate(by_rank):
        if theirs != by_rank[0]:
            why = theirs if isinstance(theirs, str) else "it has built other nodes than rank 0"
            raise PlanError(f"every rank must load the same workflow. On rank {rank}: {why}")
