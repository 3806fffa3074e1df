"""Everything that connects one rank to its run's hosts, on either channel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from longship._native.claims import Claims
from longship._native.client import Deck, Port
from longship._native.port_spec import PortSpec, RuleSpec
from longship._native.request import Request
from longship._native.signals import take_stop_signal
from longship.cluster.mpi import load_mpi
from longship.cluster.supervisor import Underway
from longship.coupling.capture import Captures
from longship.coupling.checkpoint import Aboard
from longship.coupling.observer import BACKLOG, Lookout, Observer
from longship.coupling.office import ask_here
from longship.coupling.relay import Relay
from longship.coupling.remote import Remote
from longship.coupling.transport import TransportPort
from longship.errors import LongshipError
from longship.plan.programme import Programme

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_CATCH_UP_SECONDS = 2.0


class Rigging:
    def __init__(
        self,
        run: Underway,
        programmes: Sequence[Programme],
        give_up: Callable[[str, bool], LongshipError],
    ) -> None:
        self._run, self._voyage, self._programmes = run, run.voyage, programmes
        limit = run.voyage.options.capture_limit
        captures = Captures(run.voyage.run_dir, programmes, limit, self._ask)
        self._deck = Deck(give_up, captures.save, Claims())
        self.ports: dict[str, Port] = {}
        self.entrances: dict[str, Port | TransportPort] = {}  # what the solver's calls go through
        self._remote: Remote | None = None
        self._relay: Relay | None = None
        self.stopping = False
        self._lookout: Lookout | None = None

    def connect(self, comm: "Intracomm", observer: Observer | None) -> "Intracomm":
        """Collective. Returns the solver ranks, for the solver's own use."""
        voyage = self._voyage
        berth, crew = voyage.berth, voyage.crew
        colour = 0 if berth.is_solver else load_mpi().UNDEFINED
        self._solvers: Any = crew.everyone.Split(colour)
        solvers: Any = comm if berth.all_solve else crew.everyone.Split(colour)
        if berth.over_mpi:
            channel: Any = crew.everyone.Dup()
            crew.others.append(channel)
            if berth.relay is not None:
                self._remote = Remote(voyage, channel, berth.relay)
            if voyage.agent and berth.has_host:
                self._relay = Relay(self._run, channel)
                if berth.is_solver:
                    self._relay.start_thread()
        if berth.is_solver:
            crew.others.append(self._solvers)
            if self._solvers.rank != voyage.rank:
                voyage.title += f" (solver rank {self._solvers.rank})"
            for programme in self._programmes:
                self._rig(programme, observer is not None)
            self._lookout = None if observer is None else Lookout(observer, self.ports)
            voyage.expect_calls(True)
        return solvers  # type: ignore[no-any-return]

    @property
    def aboard(self) -> Aboard:
        def standing(name: str) -> tuple[int, int]:
            counts = self.ports[name].standing()
            return counts["committed"], counts["generation"]

        return Aboard(self._solvers, self._programmes, self._ask, standing)

    def cancel_pending(self) -> None:
        self._deck.claims.cancel_all()

    def stop_requested(self) -> bool:
        if not self.stopping:
            votes = bytearray([take_stop_signal()])
            self._voyage.finish(
                self._solvers.Iallreduce(load_mpi().IN_PLACE, [votes, "B"], load_mpi().MAX), votes
            )
            self.stopping = bool(votes[0])
        return self.stopping

    def meet(self, patience: float) -> bool:
        """Collective. A relay serves until every rank has come."""
        if self._relay and not self._voyage.berth.is_solver:
            self._voyage.serve_until_met(self._relay.turn)
            return True
        return self._voyage.meet(patience)

    def close(self) -> None:
        """At the end of a sound run."""
        if self.stopping:
            take_stop_signal()  # this rank's own may have come after the vote
        self._close_ports()
        self.cancel_pending()
        if self._remote:  # other threads may be in the midst of messages
            self._remote.poll(lambda: not any(port.in_use for port in self.ports.values()))
        self._dismiss_lookout(_CATCH_UP_SECONDS)

    def cut_loose(self) -> None:
        """After a failure. It makes no MPI call."""
        self.forget()
        self.cancel_pending()
        self._dismiss_lookout(min(self._voyage.options.grace / 4, _CATCH_UP_SECONDS / 4))

    def forget(self) -> None:
        """In a forked child, where no lock can be trusted."""
        if self._remote:
            self._remote.cut_off = True
        self._close_ports()

    def _close_ports(self) -> None:
        for port in self.entrances.values():
            port.close()

    def _dismiss_lookout(self, seconds: float) -> None:
        if lookout := self._lookout:
            self._lookout = None
            lookout.close(seconds)

    def stop_relay(self) -> None:
        if relay := self._relay:
            self._relay = None
            relay.stop()

    def _ask(self, question: object) -> Any:
        if self._remote:
            return self._remote.ask(question)
        return ask_here(self._voyage, self._run.office, question)

    def _rig(self, programme: Programme, observed: bool) -> None:
        name, voyage = programme.name, self._voyage
        port = self.entrances[name] = self.ports[name] = self._open_port(programme, observed)
        if programme._transports:
            voyage.crew.others.append(comm := self._solvers.Dup())
            every = voyage.options.profile_every
            self.entrances[name] = TransportPort(
                port, programme, comm, every, voyage, self._deck.claims
            )

    def _open_port(self, programme: Programme, observed: bool) -> Port:
        spec = port_spec(self._run, programme)._replace(
            rank=self._solvers.rank,
            seat=self._voyage.crew.node.rank,
            observations=BACKLOG if observed else 0,
            pulse=self._voyage.pulse,
        )
        remote = self._remote
        port = Port(
            spec, self._deck, partial(remote.new_request, programme.name) if remote else Request
        )
        port.connect()
        return port


def port_spec(run: Underway, programme: Programme) -> PortSpec:
    """What all of a node's ranks have in common."""
    options, endpoint = run.voyage.options, run.endpoints[programme.name]
    return PortSpec(
        programme.name,
        endpoint.address,
        endpoint.contract.signature,
        *endpoint.contract.place(programme),
        rules=[RuleSpec(r.fill, r.field, r.below, r.above) for r in programme.bypass],
        fallback=RuleSpec(programme.fallback),
        stateful=endpoint.contract.stateful,
        rank=0,
        seat=0,
        timeout=options.timeout,
        profile_every=options.profile_every,
        evidence_bytes=options.capture_limit // 2,
        observations=0,
        pulse=None,
    )
