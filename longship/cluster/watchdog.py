"""The watchdog: a small process on each node that ends the run when anything in it fails.

It is the ModelHost's parent, and has a socket to each of the node's ranks. It needs neither MPI nor
any rank's GIL, and has a session of its own, so it outlives ranks that a launcher kills at once.

Letters to it:   here RANK | failed CAUSE | cancelled CAUSE | heard STATUS CAUSE | left | dismissed
Letters from it: failed CAUSE | cancelled CAUSE, once, to everyone

After a failure the host is killed at once. When `grace` ends so are the node's ranks, unless every
rank of every node has left the run by then.
"""

import json
import os
import selectors
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from longship.cluster import children, letters
from longship.cluster.sockets import accept_own_user
from longship.cluster.watched_host import WatchedHost
from longship.records.report import Cause, claim_first_cause, claimed_cause, count_nodes_left

_TICK = 0.25
_FOLDER_LOOKS_A_SECOND = 200  # by all nodes together, to spare the file system
_LAST_RITES = 1.0  # for a killed process to go


class Watch(NamedTuple):
    node: str
    node_index: int
    node_count: int
    rank_count: int
    pids: list[tuple[int, int]]  # rank and pid, on this node
    run_dir: str
    run_name: str  # tells this run from others in the same folder
    grace: float
    timeout: float
    listener: int
    host_control: int | None  # None on a node that only solves


def main(watch: str) -> None:
    _Watchdog(Watch(*json.loads(watch))).run()


def announce(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"longship: {text}\n".encode(errors="backslashreplace"))


class _Watchdog:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._run_dir = Path(watch.run_dir)
        self._alive = dict(watch.pids)
        self._aboard = set(self._alive)  # a rank that dies never leaves
        self._peers: dict[socket.socket, int | None] = {}
        self._cause: Cause | None = None
        self._was_first = False
        self._consequences: dict[str, list[int]] = {}
        self._deadline = float("inf")
        self._next_tick = self._next_folder_look = 0.0
        self._folder_pause = watch.node_count / _FOLDER_LOOKS_A_SECOND
        self._selector = selectors.DefaultSelector()

        listener = socket.socket(fileno=watch.listener)
        self._selector.register(listener, selectors.EVENT_READ, self._admit)
        signals, self._signal_writer = socket.socketpair()
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno())
        for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            signal.signal(number, lambda *_: None)
        self._selector.register(signals, selectors.EVENT_READ, self._take_signals)

        children.adopt_orphans()
        log = self._run_dir / f"host-{watch.node_index}.log"
        self._host = None
        if watch.host_control is not None:
            self._host = WatchedHost(watch.node, log, watch.host_control, min(watch.timeout, 1.0))
            self._add_peer(self._host.alarm)

    def run(self) -> None:
        doomed = self._alive
        try:
            while self._alive and (now := time.monotonic()) < self._deadline:
                if self._everyone_has_left():
                    doomed = {}
                    break
                if now >= self._next_tick:
                    self._next_tick = now + _TICK
                    self._look_around(now)
                next_look = self._next_tick if self._aboard else now + self._folder_pause
                for key, _ in self._selector.select(min(next_look, self._deadline) - now):
                    key.data(key.fileobj)
            if self._cause is None and self._host:
                self._host.wait(2 * _LAST_RITES)
        finally:
            self._clear_the_node(doomed if self._watch.rank_count > 1 else {})

    def _everyone_has_left(self) -> bool:
        watch = self._watch
        if self._aboard or self._cause is None or watch.node_count == 1:
            return not self._aboard
        return count_nodes_left(self._run_dir, watch.run_name, watch.node_index) == watch.node_count

    def _add_peer(self, peer: socket.socket) -> None:
        self._peers[peer] = None
        self._selector.register(peer, selectors.EVENT_READ, self._read)
        if self._cause:
            letters.send(peer, *self._cause)

    def _admit(self, listener: socket.socket) -> None:
        if peer := accept_own_user(listener):
            self._add_peer(peer)

    def _read(self, peer: socket.socket) -> None:
        verb, text = letters.receive(peer)
        rank = self._peers[peer]
        match verb:
            case "here":
                self._peers[peer] = int(text)
            case "failed" | "cancelled":
                if self._cause and rank is not None:
                    self._consequences.setdefault("failed too", []).append(rank)
                # A lone process's own error reaches its user as an exception.
                self._fail(Cause(verb, text), quiet=self._watch.rank_count == 1 and rank == 0)
            case "heard":
                self._tear_down(Cause(*text.split(" ", 1)))
            case "dismissed" if self._host:
                self._host.dismissed = True
            case "left" if rank is not None:
                self._aboard.discard(rank)
            case "":
                self._selector.unregister(peer)
                del self._peers[peer]
                peer.close()
                if rank is not None and rank in self._aboard and rank in self._alive:
                    self._mourn(rank)

    def _mourn(self, rank: int) -> None:
        pid = self._alive.pop(rank)
        if rank not in self._aboard:
            return
        if self._cause:
            self._consequences.setdefault("ended", []).append(rank)
        # The launcher may have reaped it already, and then prints the status itself.
        wait_status = int((children.process_status(pid) or ["0"])[-1])
        how = (
            children.how_it_ended(wait_status) if wait_status else "ended without closing its ship"
        )
        self._fail(Cause("failed", f"rank {rank} (pid {pid}) on {self._watch.node} {how}"))

    def _take_signals(self, signals: socket.socket) -> None:
        for number in signals.recv(256):
            if number != signal.SIGCHLD:
                name = signal.Signals(number).name
                self._fail(Cause("cancelled", f"the job was cancelled by {name}"))
        self._check_host()

    def _check_host(self) -> None:
        if self._host and (trouble := self._host.trouble()):
            self._hear_the_living()
            if not self._host.dismissed:
                self._fail(Cause("failed", trouble))

    def _hear_the_living(self) -> None:
        """What has been said already comes before what is only inferred."""
        for key, _ in self._selector.select(0):
            if key.fileobj in self._peers:
                key.data(key.fileobj)

    def _look_around(self, now: float) -> None:
        self._check_host()
        # End-of-file is missed if a forked child of the rank still holds its socket.
        for rank, pid in list(self._alive.items()):
            try:
                os.kill(pid, 0)
            except OSError:
                self._hear_the_living()
                if rank in self._alive:
                    self._mourn(rank)
        # The way that news travels when the agents cannot speak.
        if self._watch.node_count > 1 and not self._cause and now >= self._next_folder_look:
            self._next_folder_look = now + self._folder_pause
            if cause := claimed_cause(self._run_dir):
                self._tear_down(cause)

    def _fail(self, cause: Cause, *, quiet: bool = False) -> None:
        if self._cause:
            return
        self._was_first = claim_first_cause(self._run_dir, cause, self._watch.rank_count)
        if self._was_first and not quiet:
            announce(cause.text)
        if not self._was_first:
            time.sleep(0.01)  # for the winner to finish writing
            cause = claimed_cause(self._run_dir) or cause
        self._tear_down(cause)

    def _tear_down(self, cause: Cause) -> None:
        if self._cause:
            return
        self._cause = cause
        if self._watch.rank_count > 1:
            self._deadline = time.monotonic() + self._watch.grace
        if self._host:
            self._host.kill()
        for peer in self._peers:
            letters.send(peer, *cause)

    def _clear_the_node(self, doomed: dict[int, int]) -> None:
        if doomed:
            fate = f"killed when the grace of {self._watch.grace:g} s ended"
            self._consequences[fate] = list(doomed)
        if self._was_first and self._consequences and self._watch.rank_count > 1:
            fates = "; ".join(f"{_listed(who)} {fate}" for fate, who in self._consequences.items())
            announce(f"as a consequence, on {self._watch.node}: {fates}")
        # The ranks go last: once they have, the launcher may end this process too.
        limit = time.monotonic() + _LAST_RITES
        while children.kill_children() and time.monotonic() < limit:
            time.sleep(0.005)
        for pid in doomed.values():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _listed(ranks: list[int], limit: int = 8) -> str:
    ranks = sorted(set(ranks))
    more = f" and {len(ranks) - limit} more" if len(ranks) > limit else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:limit]))}{more}"
