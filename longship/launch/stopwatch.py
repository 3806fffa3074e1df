"""The clock of every time limit. It leaves out the time for which the job was suspended."""

import time
from collections.abc import Callable

_LONGEST_LAP = 0.25  # as in native/common/wait.h


def idle_pause(running_seconds: float, shortest: float) -> float:
    """Between two looks at a job that runs well. Each takes a core from the solver for a moment."""
    return min(max(running_seconds / 25, shortest), 0.8 * _LONGEST_LAP)


class Stopwatch:
    """Read it several times a second: a longer gap means that this process was stopped.

    `is_paused` is for a process that a batch system may leave running when it stops the ranks.
    """

    def __init__(self, is_paused: Callable[[], bool] = bool) -> None:
        self._is_paused, self._read_at, self._seconds = is_paused, time.monotonic(), 0.0

    def lap(self) -> float:
        """The seconds since the last reading."""
        last, self._read_at = self._read_at, time.monotonic()
        passed = 0.0 if self._is_paused() else min(self._read_at - last, _LONGEST_LAP)
        self._seconds += passed
        return passed

    def seconds(self) -> float:
        self.lap()
        return self._seconds
