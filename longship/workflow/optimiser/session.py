"""One life of an algorithm. After a resume, it is first driven through its recorded turns."""

from typing import Any

from longship.errors import LongshipError
from longship.workflow.graph.fingerprint import digest
from longship.workflow.graph.optimiser import OptimizerLoop
from longship.workflow.graph.types import Mismatch
from longship.workflow.optimiser.algorithms import Algorithm
from longship.workflow.optimiser.pool import Pool

Turn = dict[str, Any]


class Divergence(LongshipError):
    """It is no result of the run, so it is not recorded."""


class Session:
    def __init__(self, loop: OptimizerLoop, history: list[tuple[Turn, Turn]]) -> None:
        self._loop, self._pool = loop, Pool(loop.sample.type)
        self._algorithm = loop.algorithm()
        self._algorithm.setPool(self._pool)
        for number, (asked, recorded) in enumerate(history):
            if digest(answer := self.turn(asked)) != digest(recorded):
                raise Divergence(
                    f"it diverges from the journal in turn {number}: it pushes "
                    f"{_told(answer)}, and had pushed {_told(recorded)}. It must decide from "
                    "its input and the results alone, so seed its random numbers."
                )

    def turn(self, asked: Turn) -> Turn:
        algorithm = self._algorithm
        match asked:
            case {"start": init}:
                algorithm.initialize(init)
                algorithm._first_turn()
            case {"id": id, "output": output}:
                self._pool._receive(id, output)
                algorithm._next_turn()
            case _:
                return {"result": self._finish()}
        return self._pool._take_changes()

    def _finish(self) -> Any:
        self._algorithm._last_turn()
        result = self._algorithm.getAlgoResult()
        self._algorithm.finish()
        try:
            return self._loop.algoResult.type.convert(result)
        except Mismatch as mismatch:
            defined = type(self._algorithm).getAlgoResult is not Algorithm.getAlgoResult
            remedy = "Declare its type in getTCForAlgoResult." if defined else "Define it."
            raise Mismatch(f"the value of getAlgoResult {mismatch}. {remedy}") from None


def _told(answer: Turn) -> str:
    return repr({id: sample for id, _, sample in answer["pushed"]})[:300]
