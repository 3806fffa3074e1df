"""The outputs that a rank's pending requests are still to write."""

import threading
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from longship._native.views import Complain

# Each takes two descriptors, and the usual limit on those is 1,024.
MAX_PENDING = 256

Outputs = Mapping[str, NDArray[Any]]


class Claimant(Protocol):
    def cancel(self) -> None: ...


class Claims:
    def __init__(self) -> None:
        self.held: dict[Claimant, tuple[str, Outputs]] = {}
        self._lock = threading.RLock()

    def check(self, outputs: Outputs, complain: Complain) -> None:
        for programme, others in tuple(self.held.values()):
            for name, array in outputs.items():
                for other in others:
                    if np.shares_memory(array, others[other]):
                        raise complain(
                            f"output '{name}' overlaps the pending output '{other}' of {programme}",
                            "Wait for that request or cancel it first, or use another array.",
                        )

    def hold(
        self, claimant: Claimant, programme: str, outputs: Outputs, complain: Complain
    ) -> None:
        with self._lock:
            if len(self.held) >= MAX_PENDING:
                raise complain(f"{MAX_PENDING} requests are pending", "Wait for some first.")
            self.check(outputs, complain)
            self.held[claimant] = programme, outputs

    def release(self, claimant: Claimant) -> None:
        self.held.pop(claimant, None)

    def cancel_all(self) -> None:
        for claimant in tuple(self.held):
            claimant.cancel()
