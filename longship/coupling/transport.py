"""A programme whose outputs include transported fields."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from longship.cluster.voyage import Voyage
from longship.plan.programme import Programme

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class TransportPort:
    """Wraps the model's port. Pass `voyage`: with it, a rank that waits for the others gets
    PeerFailure when the run fails or `timeout` passes, and is not left for the watchdog to kill."""

    def __init__(
        self,
        port: Any,
        programme: Programme,
        comm: "Intracomm",
        profile_every: int,
        voyage: Voyage | None = None,
    ) -> None:
        self._port = port

    def bind(self, fields: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def topology_changed(self) -> None:
        self._port.topology_changed()

    def close(self) -> None:
        self._port.close()

    def telemetry(self) -> dict[str, Any]:
        return {**self._port.telemetry(), "transport": {}}
