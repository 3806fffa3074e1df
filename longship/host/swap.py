"""How a run's hosts, which have no MPI, agree on the time index at which a version begins.

The first host leads, in a folder of the swap's own:

    proposal    the programme and the version, whose file is in place
    N.loaded    host N has loaded it, or says why it cannot
    open        all have, so each is to hold back the requests past a limit of its own choosing
    N.limit
    at.T, off   what `open` is renamed to. A rename needs no room, and only one host's can succeed
    N.done

A host sets its limit somewhat ahead of its ranks, so usually no request has to wait.
"""

import math
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from longship._native.host import NO_INDEX
from longship.errors import PlanError, describe
from longship.host.served import Running, ServedProgramme
from longship.launch.stopwatch import Stopwatch
from longship.plan.orders import HostPlace
from longship.records.files import names_in, read_shared, refreshed, write_shared
from longship.records.node_registry import POLLS_A_SECOND
from longship.records.run_folder import updates_folder

_AGREEMENT_SECONDS = 10.0
_EXPECTED_SECONDS = 0.5  # for the agreement, which a host's limit allows for


class Proposal(NamedTuple):
    programme: str
    version: int
    at_once: bool


def _prefix(place: HostPlace) -> str:
    return f"swap-{place.run_name}-"


def proposals_in(place: HostPlace) -> Iterator[tuple[Path, Proposal]]:
    folder = updates_folder(place.run_dir)
    with suppress(OSError):
        for name in os.listdir(refreshed(folder)):
            if name.startswith(_prefix(place)) and (
                found := read_shared(folder / name / "proposal")
            ):
                yield folder / name, Proposal(*found)


class Swap:
    """One host's part in it."""

    def __init__(self, served: ServedProgramme, proposal: Proposal, folder: Path | None = None):
        self._served, self._proposal, self._place = served, proposal, served.place
        name = _prefix(self._place) + secrets.token_hex(8)
        self._folder = folder or updates_folder(self._place.run_dir) / name
        self._pause = max(0.005, self._place.hosts / POLLS_A_SECOND)
        self._patience = min(_AGREEMENT_SECONDS + 10 * self._pause, self._place.timeout / 2)
        self._began = time.monotonic(), served.versions.progress().highest_index

    def lead(self) -> tuple[int, Running]:
        """The index from which the version serves, and the version. Raises PlanError."""
        running = self._load()
        if self._place.hosts == 1:
            return self._conclude(running, lambda limit: limit + 1, bool), running
        try:
            return self._conclude(running, self._decide, self._propose), running
        finally:
            with suppress(OSError):
                if not self._verdict():  # the others may be waiting for `open`
                    self._call_off()
                is_awaited = self._proposal.at_once and self._verdict() != "off"
                seconds = math.inf if is_awaited else self._patience
                if self._wait(lambda: self._all_have("done"), seconds):
                    shutil.rmtree(self._folder)

    def follow(self) -> None:
        try:
            try:
                running = self._load()
            except PlanError as refusal:
                return self._write("loaded", str(refusal))
            self._conclude(running, self._obey, self._await_opening)
        except (PlanError, OSError):
            pass  # the first host says why
        finally:
            with suppress(OSError):
                self._write("done", True)

    def _load(self) -> Running:
        try:
            return self._served.load_version(self._proposal.version)
        except PlanError:
            raise
        except Exception as error:
            raise PlanError(f"{self._served.name}: loading it raised {describe(error)}") from None

    def _conclude(
        self, running: Running, agree: Callable[[int], int], prepare: Callable[[], object]
    ) -> int:
        served, proposal = self._served, self._proposal
        try:
            prepare()
            first = agree(served.versions.hold(self._margin()))
            served.install(proposal.version, running, NO_INDEX if proposal.at_once else first)
        except BaseException:
            running.close()
            raise
        finally:
            served.versions.release()
        return first

    def _margin(self) -> int:
        if self._proposal.at_once or self._place.hosts == 1:
            return 0
        then, index = self._began
        steps = self._served.versions.progress().highest_index - index if index >= 0 else 0
        # One step in so short a time says nothing of when the next will come.
        rate = max(steps - 1, 0) / (time.monotonic() - then)
        return min(math.ceil(rate * (_EXPECTED_SECONDS + 4 * self._pause)) + 1, 1 << 60)

    # The first host

    def _propose(self) -> None:
        self._folder.mkdir(parents=True)
        write_shared(self._folder / "proposal", self._proposal)
        seconds = self._place.startup_timeout
        if not self._wait(lambda: self._all_have("loaded"), seconds):
            raise self._refusal(f"not every node has loaded it within {seconds:g} s")
        for host, refusal in enumerate(self._entries("loaded"), 1):
            if refusal:
                raise PlanError(f"on the run's host {host}: {refusal}")
        (self._folder / "open").touch()

    def _decide(self, limit: int) -> int:
        if self._wait(lambda: self._verdict() or self._all_have("limit"), self._patience):
            with suppress(OSError, TypeError):
                first = max(limit, *self._entries("limit")) + 1
                (self._folder / "open").rename(self._folder / f"at.{first}")
        return self._outcome()

    def _call_off(self) -> None:
        try:
            (self._folder / "open").rename(self._folder / "off")
        except FileNotFoundError:
            if not self._verdict():
                (self._folder / "proposal").rename(self._folder / "off")

    # The others

    def _await_opening(self) -> None:
        self._write("loaded", "")
        self._wait(lambda: self._verdict() or "open" in names_in(self._folder), math.inf)

    def _obey(self, limit: int) -> int:
        with suppress(OSError):
            self._write("limit", limit)
            self._wait(self._verdict, self._patience)
        return self._outcome()

    # Both

    def _outcome(self) -> int:
        """Another host may have acted on a verdict, so no request goes on until it is known."""
        while not (verdict := self._verdict()):
            with suppress(OSError):
                (self._folder / "open").rename(self._folder / "off")
            time.sleep(self._pause)
        if verdict == "off":
            raise self._refusal("the nodes could not agree on its first time index in time")
        return int(verdict.removeprefix("at."))

    def _refusal(self, problem: str) -> PlanError:
        return PlanError(
            f"{self._served.name}: {problem}. Every node must see {self._place.run_dir}, and be "
            "able to write there."
        )

    def _verdict(self) -> str:
        return next(
            (name for name in names_in(self._folder) if name.startswith(("at.", "off"))), ""
        )

    def _all_have(self, step: str) -> bool:
        return {f"{host}.{step}" for host in range(1, self._place.hosts)} <= set(
            names_in(self._folder)
        )

    def _entries(self, step: str) -> list[Any]:
        return [read_shared(self._folder / f"{n}.{step}") for n in range(1, self._place.hosts)]

    def _write(self, step: str, content: object) -> None:
        write_shared(self._folder / f"{self._place.number}.{step}", content)

    def _wait(self, is_over: Callable[[], object], seconds: float) -> bool:
        stopwatch = Stopwatch()
        while not is_over():
            if stopwatch.seconds() > seconds:
                return False
            time.sleep(self._pause)
        return True
