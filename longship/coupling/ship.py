"""Longship.launch, and the ship that it returns."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol, Self

from longship._native.client import Port, PortSpec
from longship.cluster.homecoming import come_home
from longship.cluster.supervisor import Host, Plan, Underway, set_out
from longship.coupling.checks import check_threads, checked_comm, checked_programmes
from longship.coupling.loose_ends import LooseEnds
from longship.errors import FieldError, LongshipError, PlanError
from longship.plan.options import Options, count, seconds, size
from longship.plan.programme import Programme
from longship.records.telemetry import Telemetry

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_STARTUP_TIMEOUT = 600.0
_SOUND_EXIT_SECONDS = 1.0  # sys.exit(0) is a sound end if every rank gets there at once


class BoundExchange(Protocol):
    def __call__(
        self, *, active: Any = None, time: float = 0.0, time_index: int | None = None
    ) -> None: ...


class Longship:
    """A running set of programmes, as one rank sees it. Made by `Longship.launch`."""

    comm: "Intracomm"
    """The solver ranks."""
    is_solver: bool
    hosts: tuple[Host, ...]
    run_dir: Path
    telemetry: Telemetry | None
    """After a clean close, unless `profile_every` is 0."""

    @classmethod
    def launch(
        cls,
        programmes: Programme | Sequence[Programme],
        *,
        comm: "Intracomm | None" = None,
        run_dir: str | os.PathLike[str] | None = None,
        timeout: float = 300.0,
        grace: float = 10.0,
        startup_timeout: float = _STARTUP_TIMEOUT,
        receive_budget: int | str | None = None,
        context_budget: int | str | None = None,
        channel: str = "shm",
        profile_every: int = 0,
    ) -> Self:
        """Start one ModelHost on each node of `comm`. Collective; use the ship in a `with` block.

        `timeout` bounds one exchange, and `startup_timeout` the wait for other ranks and for the
        models to load. After a failure, ranks have `grace` seconds to leave the block.
        """
        comm = checked_comm(comm)
        plan: Plan | PlanError
        try:
            options = Options(
                timeout=seconds("timeout", timeout),
                grace=seconds("grace", grace, zero=True),
                startup_timeout=seconds("startup_timeout", startup_timeout),
                receive_budget=size("receive_budget", receive_budget),
                context_budget=size("context_budget", context_budget),
                profile_every=count("profile_every", profile_every),
            )
            if channel != "shm":
                raise PlanError(f'channel must be "shm", not {channel!r}')
            check_threads()
            plan = Plan(checked_programmes(programmes), options, run_dir)
        except PlanError as refusal:
            plan, startup_timeout = refusal, _STARTUP_TIMEOUT
        run = set_out(comm, plan, startup_timeout)
        assert isinstance(plan, Plan)
        return cls(run, comm, plan.programmes)

    def __init__(self, run: Underway, comm: "Intracomm", programmes: Sequence[Programme]) -> None:
        self.comm, self.is_solver = comm, True
        self.hosts, self.run_dir, self.telemetry = run.hosts, run.voyage.run_dir, None
        self._run = run
        self._closed = False
        self._ports: dict[str, Port] = {}
        self._loose_ends = LooseEnds(self._close_unasked, self._forget)
        try:
            for programme in programmes:
                self._ports[programme.name] = self._open_port(programme)
        except BaseException as error:
            self._leave(error)
            raise

    def _open_port(self, programme: Programme) -> Port:
        voyage, endpoint = self._run.voyage, self._run.endpoints[programme.name]
        spec = PortSpec(
            programme.name,
            endpoint.address,
            endpoint.contract.signature,
            *endpoint.contract.place(programme),
            rank=voyage.rank,
            seat=voyage.crew.node.rank,
            timeout=voyage.options.timeout,
            profile_every=voyage.options.profile_every,
        )
        port = Port(spec, self._give_up)
        port.connect()
        return port

    def exchange(
        self,
        name: str,
        fields: Mapping[str, Any],
        *,
        active: Any = None,
        time: float = 0.0,
        time_index: int | None = None,
    ) -> None:
        """Evaluate a programme on `fields`, and write its outputs in place. Not collective.

        `active` is a boolean mask or an index array; other cells keep their values. Either every
        output is written or, with an exception, none.
        """
        self._port(name).bind(fields).exchange(active=active, time=time, time_index=time_index)

    def bind(self, name: str, fields: Mapping[str, Any]) -> BoundExchange:
        """Check the views once, for a hot loop. A replaced array needs a new `bind`."""
        return self._port(name).bind(fields).exchange

    def topology_changed(self) -> None:
        """Start a new topology generation on this rank. Older responses are rejected."""
        for port in self._ports.values():
            port.topology_changed()

    def close(self) -> None:
        """What leaving the `with` block does. Collective; a second call does nothing."""
        self._leave(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._leave(error)

    def _port(self, name: str) -> Port:
        try:
            return self._ports[name]
        except (KeyError, TypeError):
            raise FieldError(
                f"no programme is named {name!r} on rank {self._run.voyage.rank}. "
                f"This run has {', '.join(map(repr, self._ports))}."
            ) from None

    def _give_up(self, message: str, host_lost: bool) -> LongshipError:
        if self._closed and self._run.voyage.cause is None:
            return LongshipError(
                f"{message} Exchange inside the `with` block, and not in a forked child."
            )
        return self._run.voyage.give_up(message, host_lost)

    def _close_unasked(self, error: BaseException | None) -> None:
        # This may be a sound end, or a sys.exit that leaves the others in a collective.
        self._leave(error, patience=self._run.voyage.options.startup_timeout)

    def _forget(self) -> None:
        self._closed = True
        for port in self._ports.values():
            port.close()

    def _leave(self, error: BaseException | None, patience: float = math.inf) -> None:
        if self._closed:
            return
        self._forget()
        self._loose_ends.untie()
        voyage = self._run.voyage
        if isinstance(error, SystemExit) and not error.code:
            patience = _SOUND_EXIT_SECONDS
        elif error is not None:
            voyage.blame(error)
            voyage.abandon()
            return
        try:
            if not voyage.meet(patience):
                raise error or voyage.give_up(
                    f"rank {voyage.rank} ended without closing its ship, and the others did not "
                    "follow. Use the ship in a `with` block."
                )
            sums = {name: port.telemetry() for name, port in self._ports.items()}
            self.telemetry = come_home(self._run, sums)
        except BaseException as trouble:
            voyage.blame(trouble)
            voyage.abandon()
            raise
        voyage.end()
