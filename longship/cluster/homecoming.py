"""The collective end of a sound run: dismiss the hosts, gather telemetry, write the records."""

from collections.abc import Mapping
from typing import Any

from longship.cluster.supervisor import Underway, report
from longship.records.report import Cause
from longship.records.run_folder import TELEMETRY
from longship.records.telemetry import (
    ModelTelemetry,
    SolverTelemetry,
    Telemetry,
    from_sums,
    write_telemetry,
)

Sums = Mapping[str, Mapping[str, int]]  # by programme


def come_home(run: Underway, rank_sums: Sums) -> Telemetry | None:
    """Once every rank has met. After an exception, abandon the voyage; otherwise end it."""
    voyage = run.voyage
    crew, options = voyage.crew, voyage.options
    host_sums = None
    if voyage.agent:
        patience = max(options.timeout, 5.0)
        late = f"did not answer at shutdown within {patience:g} s"
        host_sums = voyage.agent.ask_host("stop", voyage.lifeline, patience, late)
        if isinstance(host_sums, Cause):
            raise voyage.failure(host_sums)
    voyage.meet()

    telemetry = None
    if options.profile_every:
        if gathered := crew.everyone.gather((rank_sums, host_sums)):
            telemetry = _tabulate(run, gathered)
        telemetry = crew.everyone.bcast(telemetry)
    if voyage.rank == 0:
        if telemetry:
            write_telemetry(voyage.run_dir / TELEMETRY, telemetry)
        report(voyage.run_dir, voyage.size, run.hosts, None)
    voyage.meet()
    return telemetry


def _tabulate(run: Underway, gathered: list[Any]) -> Telemetry:
    solver = tuple(
        from_sums(SolverTelemetry, {"programme": name, "rank": rank, **sums[name]})
        for name in run.endpoints
        for rank, (sums, _) in enumerate(gathered)
        if name in sums
    )
    by_host = [sums for _, sums in gathered if sums is not None]
    model = tuple(
        from_sums(
            ModelTelemetry,
            {
                "programme": name,
                "host": index,
                "node": host.node,
                "backend": host.backends[name],
                **by_host[index][name],
            },
        )
        for name in run.endpoints
        for index, host in enumerate(run.hosts)
    )
    return Telemetry(run.voyage.options.profile_every, model, solver)
