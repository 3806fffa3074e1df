"""Two runs of one case, side by side, and their file."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from longship.demo.case import Case
from longship.demo.solver import State, flame_speed
from longship.records.values import creating

FORMAT = 1
TOLERANCE = 0.02


@dataclass(frozen=True)
class Run:
    frames: list[State]
    seconds: float

    def speed(self, case: Case) -> float:
        """Over the second half, when the flame has forgotten how it was lit."""
        return flame_speed(case, self.frames[len(self.frames) // 2], self.frames[-1])


@dataclass(frozen=True)
class Outcome:
    case: Case
    ranks: int
    backend: str
    learned: Run
    exact: Run

    @property
    def speed_error(self) -> float:
        return abs(self.learned.speed(self.case) / self.exact.speed(self.case) - 1)

    def save(self, path: Path) -> None:
        parameters = asdict(self.case)
        parameters.update(parameters.pop("mixture"))
        with creating(path, "flame", FORMAT) as file:
            file.attrs.update(ranks=self.ranks, backend=self.backend)
            file.create_group("case").attrs.update(parameters)
            file["time"] = [frame.step * self.case.time_step for frame in self.learned.frames]
            for name, run in (("learned", self.learned), ("exact", self.exact)):
                group = file.create_group(name)
                group.attrs["flame_speed"] = run.speed(self.case)
                group["temperature"] = np.stack([frame.temperature for frame in run.frames])
                group["fuel"] = np.stack([frame.fuel for frame in run.frames])
