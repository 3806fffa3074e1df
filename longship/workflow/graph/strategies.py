"""What a node's `on_failure` can be."""

from dataclasses import dataclass

from longship.errors import PlanError
from longship.plan.options import count, seconds


@dataclass(frozen=True)
class Block:
    """Holds a failed node until an operator retries or resolves it.

    Once nothing else can run, the run waits `patience` seconds for that. Then it ends, and can be
    resumed.
    """

    patience: float = 0.0

    def __post_init__(self) -> None:
        seconds("patience", self.patience, zero=True)


@dataclass(frozen=True)
class FireEvent:
    """For an interaction: its recipe goes on with this event."""

    event: str

    def __post_init__(self) -> None:
        if not (isinstance(self.event, str) and self.event):
            raise PlanError(f"FireEvent takes an event's name, not {self.event!r}")


@dataclass(frozen=True)
class Retry:
    """Runs a failed node again, up to `times` times. Each pause is `factor` times the last."""

    times: int
    delay: float = 1.0
    factor: float = 2.0
    longest_delay: float = 600.0
    then: Block | FireEvent | None = None

    def __post_init__(self) -> None:
        count("times", self.times)
        seconds("delay", self.delay, zero=True)
        seconds("longest_delay", self.longest_delay, zero=True)
        if not (isinstance(self.factor, int | float) and 1 <= self.factor <= 1000):
            raise PlanError(f"factor must be a number from 1 to 1000, not {self.factor!r}")
        if not isinstance(self.then, Block | FireEvent | None):
            raise PlanError(f"`then` must be Block() or FireEvent(name), not {self.then!r}")

    def _pause(self, failures: int) -> float:
        return min(self.delay * self.factor ** min(failures - 1, 100), self.longest_delay)


Strategy = Retry | Block | FireEvent


def last_resort(strategy: Strategy | None) -> Block | FireEvent | None:
    return strategy.then if isinstance(strategy, Retry) else strategy


def checked_strategy(name: str, given: object) -> Strategy | None:
    if isinstance(given, Strategy | None):
        return given
    raise PlanError(
        f'{name}: on_failure must be like Retry(3), Block() or FireEvent("failed"), not {given!r}'
    )
