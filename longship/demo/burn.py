"""A flame on its way from ignition to the end, with the frames taken so far."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from longship.demo.outcome import Run
from longship.demo.solver import Flame, State

FRAMES = 10
TICKS_A_FRAME = 10
_LAST_TICK = FRAMES * TICKS_A_FRAME


class Burn:
    def __init__(self, name: str, flame: Flame) -> None:
        self.name, self.flame = name, flame
        self._next_tick = 0
        self._seconds = 0.0
        self._frames: list[State] = []  # on rank 0

    @property
    def is_over(self) -> bool:
        return self._next_tick > _LAST_TICK

    @property
    def run(self) -> Run:
        return Run(self._frames, self._seconds)

    def tick(self, update_rate: Callable[[], object]) -> None:
        """Collective. Burns for a hundredth of the run."""
        began, flame = time.perf_counter(), self.flame
        while flame.step < flame.case.steps * self._next_tick // _LAST_TICK:
            update_rate()
            flame.advance()
        if self._next_tick % TICKS_A_FRAME == 0 and (frame := flame.gather()):
            self._frames.append(frame)
        self._next_tick += 1
        self._seconds += time.perf_counter() - began

    def share(self) -> dict[str, Any]:
        """This rank's part of a checkpoint."""
        return {
            "flame": self.flame.share(),
            "next_tick": self._next_tick,
            "seconds": self._seconds,
            "frames": {str(n): vars(frame) for n, frame in enumerate(self._frames)},
        }

    def resume(self, share: Mapping[str, Any]) -> None:
        self.flame.resume(share["flame"])
        self._next_tick, self._seconds = share["next_tick"], share["seconds"]
        self._frames = [State(**frame) for frame in share["frames"].values()]
