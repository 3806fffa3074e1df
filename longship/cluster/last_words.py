"""What a rank does when a run's failure reaches the top of its program uncaught."""

import atexit
import signal
import sys
from types import TracebackType
from typing import TypeVar

_Error = TypeVar("_Error", bound=BaseException)
_MARK = "_longship_last_words"


def on_escape(error: _Error, *, silent: bool, die_after: float | None) -> _Error:
    """Marks the error.

    `silent`: the cause is printed elsewhere, and a traceback from every rank would bury it.
    `die_after`: MPI_Finalize would wait for ever if another rank caught its error and went on.
    """
    if isinstance(error, SystemExit) and die_after is not None:  # which no hook ever sees
        atexit.register(_die, die_after)
    vars(error)[_MARK] = silent, die_after
    if not isinstance(sys.excepthook, _Hook):
        sys.excepthook = _Hook()
    return error


class _Hook:
    def __init__(self) -> None:
        self._previous = sys.excepthook

    def __call__(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        silent, die_after = vars(error).get(_MARK, (False, None))
        if not silent:
            self._previous(kind, error, trace)
        if die_after is not None:
            _die(die_after)


def _die(after: float) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, after)
