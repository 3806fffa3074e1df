"""The ModelHost's Python child processes. Each has a connection to it, and dies with it."""

import faulthandler
import os
import socket
import subprocess
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from longship.launch.children import python_command
from longship.launch.termination import die_with


def start_connected(
    module: str, *numbers: int, descriptors: Sequence[int], **options: Any
) -> tuple["subprocess.Popen[bytes]", Connection]:
    """The module's `main` gets two words for `connect_to_host`, and then the numbers as words."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        words = list(map(str, (os.getpid(), theirs.fileno(), *numbers)))
        child = subprocess.Popen(
            python_command(module, words), pass_fds=(theirs.fileno(), *descriptors), **options
        )
        return child, Connection(ours.detach())


def connect_to_host(parent: str, descriptor: str) -> Connection:
    """The child's first call."""
    die_with(int(parent))
    faulthandler.enable(all_threads=False)
    os.set_inheritable(int(descriptor), False)
    return Connection(int(descriptor))
