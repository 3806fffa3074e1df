"""The collective start and end of a workflow's run under mpiexec or srun."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from longship.cluster import slurm
from longship.cluster.children import die_in
from longship.cluster.last_words import on_escape
from longship.cluster.mpi import Crew, load_mpi
from longship.cluster.singletons import refuse_singletons, started_by
from longship.cluster.supervisor import start_processes
from longship.cluster.voyage import Voyage
from longship.errors import LongshipError, PeerFailure, PlanError, describe
from longship.plan.options import checked_options
from longship.plan.placement import Berth
from longship.workflow.graph.digest import digest
from longship.workflow.graph.node import Node
from longship.workflow.graph.workflow import Workflow
from longship.workflow.kernel.messages import FAILED
from longship.workflow.outcome import WorkflowRun
from longship.workflow.run_records import RunRecords
from longship.workflow.runtime.across import MpiRuntime
from longship.workflow.runtime.keeper import Keeper
from longship.workflow.runtime.local import this_machine
from longship.workflow.runtime.wire import Machine, Site
from longship.workflow.runtime.workshop import Workshop
from longship.workflow.settings import Settings, Watcher
from longship.workflow.start import supervise

_NO_HOST = Berth(False, False, False, False, None, None)
_CLEARING = 3.0  # seconds for an agent to see its tasks off, beyond their grace


def conduct_across(
    workflow: Workflow | LongshipError,
    nodes: Sequence[Node],
    keeper: Keeper,
    settings: Settings,
    watcher: Watcher,
    heard: list[int],
) -> tuple[WorkflowRun, bool]:
    """Only the supervisor's run has the nodes. The others learn how it ended."""
    refuse_singletons()
    crew = Crew.muster(load_mpi().COMM_WORLD.Dup())
    is_supervisor = crew.everyone.rank == 0
    try:
        records, site = _agree(crew, workflow, nodes, settings, watcher)
        options = checked_options(
            grace=settings.grace + _CLEARING, stall_limit=settings.stall_limit
        )
        voyage = start_processes(crew, site.run_dir, options, _NO_HOST)
    except PlanError as refusal:
        crew.disband()
        raise on_escape(refusal, silent=not is_supervisor, die_after=None) from None

    run, runtime = None, None
    try:
        if crew.agents is None:
            keeper.close()
            voyage.meet()
        else:
            site = replace(site, machine=crew.agents.rank)
            crew.others.append(line := crew.agents.Dup())  # the courier has the other
            runtime = MpiRuntime(site, Workshop(site, keeper, nodes), voyage, line, heard)
            if records:
                run = supervise(records, runtime, nodes, settings, watcher, heard)
            else:
                runtime.serve(hurry=lambda: signal.SIGINT in heard)
            runtime.drain()
        voyage.meet()
    except BaseException as error:
        voyage.blame(error)
        keeper.close()
        _leave(voyage, settings.grace + _CLEARING)
        if not isinstance(error, PeerFailure):
            raise
        return run or WorkflowRun(FAILED, {}, [str(error)], site.run_dir), is_supervisor
    told: WorkflowRun = crew.everyone.bcast(run and replace(run, nodes={}))
    voyage.end()
    return run or told, is_supervisor


def _leave(voyage: Voyage, patience: float) -> None:
    voyage.abandon()
    with suppress(ValueError):  # MPI_Finalize would wait for ever for an agent that has died
        die_in(patience)


def _agree(
    crew: Crew,
    workflow: Workflow | LongshipError,
    nodes: Sequence[Node],
    settings: Settings,
    watcher: Watcher,
) -> tuple[RunRecords | None, Site]:
    loaded = (
        str(workflow) if isinstance(workflow, LongshipError) else [digest([n.path for n in nodes])]
    )
    everyones, machines = crew.everyone.gather(loaded), _machines(crew, settings)
    records = None
    verdict: Any = None
    if everyones is not None:
        try:
            if isinstance(workflow, LongshipError):
                raise workflow
            for rank, theirs in enumerate(everyones):
                if theirs != loaded:
                    why = (
                        theirs
                        if isinstance(theirs, str)
                        else "it has built other nodes than rank 0"
                    )
                    raise PlanError(
                        f"every rank must load the same workflow. On rank {rank}: {why}"
                    )
            records = RunRecords(workflow, settings, machines, watcher)
            launcher = started_by()[0] or "mpiexec"  # what has started the agents is known to work
            verdict = Site(
                records.run_dir, records.tenure.token, settings.grace, machines, 0, launcher
            )
        except PlanError as refusal:
            verdict = refusal
        except Exception as error:  # no watchdog runs yet, and the others wait for a verdict
            verdict = PlanError(str(error) if isinstance(error, LongshipError) else describe(error))
    verdict = crew.everyone.bcast(verdict)
    if isinstance(verdict, PlanError):
        raise verdict
    return records, verdict


def _machines(crew: Crew, settings: Settings) -> list[Machine]:
    """Collective. Empty but on rank 0. Each rank brings its own cores."""
    masks = crew.node.gather(os.sched_getaffinity(0))
    if crew.agents is None or masks is None:
        return []
    cpus, found = sorted(set().union(*masks)), os.environ
    cores = len(masks) * int(found.get("SLURM_CPUS_PER_TASK", 1))
    if settings.whole_nodes:
        cores = int(found.get("SLURM_CPUS_ON_NODE", len(cpus)))
    bound = cpus if slurm.in_allocation(found) else []
    return crew.agents.gather(this_machine(crew.node_name, settings.workers or cores, bound)) or []
