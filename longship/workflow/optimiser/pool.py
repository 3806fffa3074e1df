"""The samples of one OptimizerLoop, as its algorithm sees them."""

from copy import deepcopy
from numbers import Integral
from typing import Any

from longship.errors import LongshipError
from longship.workflow.graph.types import Mismatch, TypeCode

Pushed = tuple[int, int, Any]  # id, priority, input


class Pool:
    """The current sample is the one whose evaluation ended last."""

    def __init__(self, sample_type: TypeCode) -> None:
        self._type = sample_type
        self._inputs: dict[int, Any] = {}
        self._outputs: dict[int, Any] = {}
        self._current: int | None = None
        self._pushed: list[Pushed] = []
        self._destroyed = self._has_ended = False
        self._highest = -1

    def getCurrentId(self) -> int:
        if self._current is None:
            raise LongshipError("the pool has no current sample, as none has been evaluated")
        return self._current

    def getCurrentInSample(self) -> Any:
        return deepcopy(self._inputs[self.getCurrentId()])

    def getCurrentOutSample(self) -> Any:
        return self._outputs[self.getCurrentId()]

    def getOutSample(self, id: int) -> Any:
        if id not in self._outputs:
            why = "has not been evaluated yet" if id in self._inputs else "is not in the pool"
            raise LongshipError(f"sample {id!r} {why}")
        return self._outputs[id]

    def pushInSample(self, id: int, inSample: Any, priority: int = 0) -> None:
        """The highest priority, of 0 to 255, is evaluated first. Ties go in order."""
        if self._has_ended:
            raise LongshipError(
                f"sample {id!r} comes too late: the loop ended when no sample was left to evaluate"
            )
        if not (isinstance(id, Integral) and -(2**63) <= id < 2**63):
            raise LongshipError(f"a sample's id is a whole number of 64 bits, not {id!r}")
        if id in self._inputs:
            raise LongshipError(f"the pool has a sample {id} already. Give each a new id.")
        if not (isinstance(priority, Integral) and 0 <= priority <= 255):
            raise LongshipError(f"a priority is a whole number from 0 to 255, not {priority!r}")
        try:
            # An algorithm may go on to change its array in place.
            self._inputs[int(id)] = value = deepcopy(self._type._convert(inSample))
        except Mismatch as mismatch:
            raise LongshipError(f"sample {id} {mismatch}") from None
        self._pushed.append((int(id), int(priority), value))
        self._highest = max(self._highest, int(id))

    def destroyAll(self) -> None:
        """Drops every sample. The results of those that are running will be discarded."""
        self._inputs, self._outputs, self._pushed = {}, {}, []
        self._current, self._destroyed = None, True

    def _receive(self, id: int, output: Any) -> None:
        self._current, self._outputs[id] = id, output

    def _take_changes(self) -> dict[str, Any]:
        changes = {"destroyed": self._destroyed, "pushed": self._pushed}
        self._destroyed, self._pushed = False, []
        return changes
