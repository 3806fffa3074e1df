"""Ending processes and their descendants, so that none outlives its run.

A process may leave its group, its session and its parent. So each tree has a root that calls
`adopt_orphans` when it starts and `kill_children` when it ends. The kernel covers a root that is
killed: see `die_with` and `kill_group_on_close`.

The watchdog imports this file, so it uses only light modules of the standard library.
"""

import ctypes
import fcntl
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from longship.launch.processes import all_pids, own_children, process_status

_KILL_SECONDS = 1.0  # a process that is stuck in the kernel must not hold up the teardown
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> None:
    """Descendants that lose their parent become this process's children, in any session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def start_child(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Popen, for a child that the kernel kills when the calling thread ends."""
    return subprocess.Popen(command, preexec_fn=partial(die_with, os.getpid()), **options)


def die_with(parent: int) -> None:
    """Call it just after a fork."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def wake_when_readable(peer: socket.socket) -> None:
    """If this process is stopped, it is resumed when the peer writes or dies."""
    fcntl.fcntl(peer, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(peer, fcntl.F_SETSIG, signal.SIGCONT)
    fcntl.fcntl(peer, fcntl.F_SETFL, fcntl.fcntl(peer, fcntl.F_GETFL) | os.O_ASYNC)


def wake_when_orphaned() -> None:
    """A process that was stopped together with its parent would otherwise stay for ever."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGCONT)


def die_in(seconds: float) -> None:
    """Every launcher ends the job when a signal kills a rank. This needs neither MPI nor GIL."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def kill_group_on_close(*ends: socket.socket, group: int = 0) -> None:
    """When the other end of each is closed, the kernel kills the group, or else this process's."""
    for end in ends:
        fcntl.fcntl(end, fcntl.F_SETOWN, -(group or os.getpgrp()))
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def kill(pid: int, number: int = signal.SIGKILL) -> None:
    """The process may have gone already."""
    with suppress(OSError):
        os.kill(pid, number)


def kill_tree(root: int) -> None:
    """The process and its descendants, other than this one."""
    parents = {pid: int(status[1]) for pid in all_pids() if (status := process_status(pid))}
    tree = [root]
    for member in tree:
        tree += (pid for pid, parent in parents.items() if parent == member and pid != os.getpid())
    for pid in tree:
        kill(pid)


def kill_group(group: int, number: int = signal.SIGKILL) -> None:
    with suppress(OSError):
        os.killpg(group, number)


def reap(options: int = os.WNOHANG) -> Iterator[tuple[int, int]]:
    """The pid and wait status of each child that waitpid reports."""
    with suppress(ChildProcessError):
        while (reaped := os.waitpid(-1, options))[0]:
            yield reaped


def kill_children(spared: Iterable[int] = ()) -> list[tuple[int, int]]:
    """Kills and reaps children, and the orphans that they leave, for at most about a second.

    Returns all that it has reaped, which may include a spared child that ended by itself.
    """
    deadline = time.monotonic() + _KILL_SECONDS
    reaped = list(reap())
    while remaining := own_children().difference(spared):
        for pid in remaining:
            kill(pid)
        if time.monotonic() > deadline:
            break
        time.sleep(0.002)
        reaped += reap()
    return reaped


def kill_matching(matches: Callable[[int], bool]) -> None:
    """Kills every other process on this machine that matches, whoever its parent is."""
    done = {os.getpid()}
    while found := set(filter(matches, all_pids() - done)):  # one may have forked meanwhile
        done |= found
        for pid in found:
            kill(pid)


def terminate_children() -> None:
    """Passes on a SIGTERM that this process's group has had, and waits until no child is left.

    It has no time limit, so another process must follow with SIGKILL.
    """
    signalled: set[int] = set()
    while remaining := own_children():
        for pid in remaining - signalled:
            with suppress(OSError):
                if (group := os.getpgid(pid)) != os.getpgrp():
                    kill_group(group, signal.SIGTERM)
        signalled |= remaining
        os.wait()


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))
