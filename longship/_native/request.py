"""One exchange at a time, over shared memory. Methods return the C core's status."""

from collections.abc import Callable
from typing import Any

from longship._native._core import lib
from longship._native.port_spec import owned

_WAITING, _exchange, _resume = lib.LS_WAITING, lib.ls_exchange, lib.ls_request_resume


class Request:
    """Python handles signals between the turns of each wait, so Ctrl-C can end a long one."""

    def __init__(self, port: Any) -> None:
        self.struct = owned(lib.ls_request_create(port), lib.ls_request_destroy)
        self._port = port  # released after the request, which points into it

    def connect(self) -> int:
        return int(lib.ls_request_connect(self.struct))

    def exchange(self, binding: Any, active: Any, time: float, time_index: int) -> int:
        status: int = _exchange(self.struct, binding, active, time, time_index)
        while status == _WAITING:
            status = _resume(self.struct)
        return status

    def submit(self, binding: Any, active: Any, time: float, time_index: int) -> int:
        status: int = lib.ls_submit(self.struct, binding, active, time, time_index)
        while status == _WAITING:
            status = _resume(self.struct)
        return status

    def wait(self, cancelled: Callable[[], bool]) -> int | None:
        """None, with nothing written, if `cancelled()` came true first."""
        status: int = lib.ls_wait(self.struct)
        while status == _WAITING:
            if cancelled():
                return None
            status = _resume(self.struct)
        return status

    def cancel(self) -> None:
        lib.ls_request_cancel(self.struct)
