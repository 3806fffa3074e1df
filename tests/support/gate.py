"""A model that the test can hold up, through files."""

import time

import numpy as np


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.002)


class Gate:
    """Doubles its input. While shut, it holds any request whose first value is negative."""

    def __init__(self, folder):
        self._shut, self._inside = folder / "shut", folder / "inside"

    def shut(self):
        self._inside.unlink(missing_ok=True)
        self._shut.touch()

    def open(self):
        self._shut.unlink(missing_ok=True)

    def holds(self):
        return self._inside.exists()

    def __call__(self, x):
        if x[0, 0] < 0:
            self._inside.touch()
            eventually(lambda: not self._shut.exists())
        return np.asarray(2 * x)
