"""Receiving the signals that cancel a job, and SIGUSR1, which asks it to stop."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from longship.records.report import Cause

CANCELLING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def cancelled_by(number: int) -> Cause:
    return Cause("cancelled", f"the job was cancelled by {signal.Signals(number).name}")


def is_cancelled(caught: list[int]) -> bool:
    """From another thread. A main thread that hangs in the kernel leaves the signal pending."""
    with open("/proc/self/status") as status:
        pending = next(int(line.split()[1], 16) for line in status if line.startswith("ShdPnd"))
    return any(number in caught or pending >> number - 1 & 1 for number in CANCELLING)


@contextmanager
def catching_signals(*numbers: int) -> Iterator[list[int]]:
    """Those signals are only added to the list. One that is ignored, as under nohup, stays so.

    Outside the main thread, the list stays empty.
    """
    on_main = threading.current_thread() is threading.main_thread()
    caught: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in numbers
        if on_main and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield caught
    finally:
        for number, handler in before.items():
            # None is a handler that a preloaded library set before Python started.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def signal_sockets(*numbers: int) -> tuple[socket.socket, socket.socket]:
    """Each of those signals becomes a byte to read from the first. Keep the second open."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return reader, writer


def keep_early_stop_request() -> None:
    """A stop request that comes before the run starts must neither kill it nor be lost."""
    signal.signal(signal.SIGUSR1, lambda *_: os.environ.update(LONGSHIP_WARNED="1"))


@contextmanager
def blocking_stop_requests() -> Iterator[None]:
    """For starting a child. Slurm sends its warning to every process, but it is for the ranks."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
