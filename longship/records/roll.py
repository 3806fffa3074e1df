"""How the watchdogs of several nodes hear of each other, through a folder that they share.

    N            node N is in the run. It holds its name, and a count that its watchdog raises
    called       something has happened, and every node should answer
    N.here       nothing has happened there
    N.saw.TIME   the first thing that did, and when, in nanoseconds
    N.left       its ranks have all left the failed run

Where the folder cannot be written, or is not shared, each node simply finds itself alone.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from longship.records.report import Cause


class Answers(NamedTuple):
    silent: list[int]
    all_saw_trouble: bool  # of those that answered, and they are at least half
    earliest: Cause | None


class Roll:
    def __init__(self, run_dir: Path, run_name: str, node: int, description: str) -> None:
        self._folder = run_dir / f".roll-{run_name}"
        self._node, self._description = node, description
        self._beats = 0
        self._answered = self._left = False
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
        self.beat()

    def beat(self) -> None:
        self._beats += 1
        self._write(str(self._node), [self._description, self._beats])

    def entry(self, node: int) -> tuple[str, int] | None:
        """A node's description and count."""
        found = self._read(str(node))
        return None if found is None else (found[0], found[1])

    def tell(self, cause: Cause, when: int) -> None:
        self._answered = True
        self._write(f"{self._node}.saw.{when}", cause)
        self._write("called", None)

    def answer_if_called(self) -> None:
        if not self._answered and os.path.exists(self._folder / "called"):
            self._answered = True
            self._write(f"{self._node}.here", None)

    def answers(self) -> Answers:
        names = [name.split(".") for name in self._names()]
        enrolled = {int(name[0]) for name in names if len(name) == 1 and name[0].isdecimal()}
        calm = {int(name[0]) for name in names if name[1:] == ["here"]}
        sightings = sorted((int(name[2]), int(name[0])) for name in names if name[1:2] == ["saw"])
        troubled = {node for _, node in sightings}
        causes = (self._read(f"{node}.saw.{when}") for when, node in sightings)
        return Answers(
            silent=sorted(enrolled - calm - troubled),
            all_saw_trouble=calm <= troubled and 2 * len(troubled) >= len(enrolled),
            earliest=next((Cause(*cause) for cause in causes if cause), None),
        )

    def count_left(self) -> int:
        """Notes that this node's ranks have all left a failed run, and counts such nodes."""
        if not self._left:
            self._left = True
            self._write(f"{self._node}.left", None)
        return sum(name.endswith(".left") for name in self._names())

    def sign_off(self) -> None:
        """After a sound run. The last node to go takes the folder with it."""
        with suppress(OSError):
            (self._folder / str(self._node)).unlink()
            self._folder.rmdir()

    def _names(self) -> list[str]:
        try:
            return os.listdir(self._folder)
        except OSError:
            return []

    def _write(self, name: str, content: object) -> None:
        with suppress(OSError):
            (self._folder / name).write_text(json.dumps(content))

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self._folder / name).read_bytes())
        except (OSError, ValueError):  # its writer may not have finished
            return None
