"""A rank's access to one programme."""

import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from longship._native._core import ffi, lib
from longship._native.backend import text_of
from longship._native.evidence import Evidence, evidence_of
from longship._native.port_spec import PortSpec, create_port, owned
from longship._native.request import Request
from longship._native.signature import numbers_of
from longship._native.views import active_of, view_of
from longship.errors import FieldError, LongshipError, ResponseRejected

_NULL = ffi.NULL


class Deck(NamedTuple):
    """What all of a rank's ports share."""

    # Ends the run, and returns the error to raise. The flag says that the host went away, so that
    # someone else probably knows why.
    give_up: Callable[[str, bool], LongshipError]
    capture: Callable[[Evidence], str]  # returns what to add to the message
    pending: set["Pending"]


class Port:
    def __init__(
        self, spec: PortSpec, deck: Deck, new_request: Callable[[Any], Request] = Request
    ) -> None:
        self._spec, self._deck, self._make_request = spec, deck, new_request
        self._port = create_port(spec)
        self._expected = [
            (field.name, f"{role} '{field.name}'", field.width, role == "output")
            for role, fields in (("input", spec.inputs), ("output", spec.outputs))
            for field in fields
        ]
        self._idle: list[Request] = []  # a thread takes one for each exchange
        self._closed = False
        self._fallback_untold = bool(spec.fallback.fills)

    def connect(self) -> None:
        request = self._take_request()
        if status := request.connect():
            raise self._error(status, lib.ls_request_message(request.struct))
        self._idle.append(request)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().cancel()

    def topology_changed(self) -> None:
        lib.ls_port_topology_changed(self._port)

    def standing(self) -> dict[str, int]:
        return numbers_of(lib.ls_port_standing(self._port))

    def telemetry(self) -> dict[str, int]:
        return {**self.standing(), **numbers_of(lib.ls_port_telemetry(self._port))}

    def take_observation(self) -> dict[str, Any] | None:
        seen = ffi.new("ls_observation *")
        if not lib.ls_port_observe(self._port, seen):
            return None
        return {**numbers_of(seen[0]), **numbers_of(seen.request), "rejected": bool(seen.status)}

    def bind(self, fields: Mapping[str, Any]) -> "Binding":
        arrays, views = [], []
        for name, label, width, written in self._expected:
            try:
                array = fields[name]
            except (LookupError, TypeError, ValueError):
                raise self.complain(
                    f"{label} is missing", "Pass a dict that maps each field's name to its array."
                ) from None
            arrays.append(array)
            views.append(view_of(array, label, width, written, self.complain))
        binding = owned(lib.ls_binding_create(self._port), lib.ls_binding_destroy)
        message = ffi.new("char[]", lib.LS_MESSAGE_BYTES)
        if status := lib.ls_bind(binding, views, message):
            raise self._error(status, message)
        return Binding(self, binding, arrays)

    def complain(self, problem: str, advice: str) -> FieldError:
        spec = self._spec
        return FieldError(
            f"{spec.programme}: {problem} on rank {spec.rank}. {advice} No field was changed."
        )

    def _take_request(self) -> Request:
        try:
            return self._idle.pop()
        except IndexError:
            if self._closed:
                raise self._deck.give_up(
                    f"{self._spec.programme}: the ship is closed.", False
                ) from None
            return self._make_request(self._port)

    def _give_back(self, request: Request) -> None:
        if self._closed:
            request.cancel()
        else:
            self._idle.append(request)

    def _error(self, status: int, characters: Any) -> LongshipError:
        message = text_of(characters)
        if status == lib.LS_BAD_FIELD:
            return FieldError(message)
        if status == lib.LS_REJECTED:
            return ResponseRejected(message)
        return self._deck.give_up(message, status == lib.LS_HOST_LOST)

    def _tell_of_fallback(self) -> None:
        if cells := lib.ls_port_standing(self._port).fallbacks:
            self._fallback_untold = False
            warnings.warn(
                f"{self._spec.programme}: on rank {self._spec.rank} the prediction for {cells} "
                f"cell{'s' * (cells > 1)} was out of bounds, and the fallback was used. Later ones "
                "are counted in ship.fallbacks and report.json.",
                RuntimeWarning,
                stacklevel=3,
            )


class Binding:
    """Checked views of one set of arrays."""

    __slots__ = ("_arrays", "_binding", "_pending", "_pins", "_port")

    def __init__(self, port: Port, binding: Any, arrays: Sequence[Any]) -> None:
        self._port = port
        self._pending = port._deck.pending
        self._binding = binding
        self._arrays = arrays
        # NumPy refuses to resize an array that has a weak reference, even with refcheck=False.
        self._pins = list(map(weakref.ref, arrays))

    def exchange(
        self, *, active: Any = None, time: float = 0.0, time_index: int | None = None
    ) -> None:
        port = self._port
        request = self._start(False, active, time, time_index)
        port._give_back(request)
        if port._fallback_untold:
            port._tell_of_fallback()

    def submit(
        self, *, active: Any = None, time: float = 0.0, time_index: int | None = None
    ) -> "Pending":
        return Pending(self, self._start(True, active, time, time_index))

    def _start(self, submit: bool, active: Any, time: float, time_index: int | None) -> Request:
        port = self._port
        if self._pending:
            self._check_apart()
        cells, _kept = (_NULL, None) if active is None else active_of(active, port.complain)
        request = port._take_request()
        try:
            run = request.submit if submit else request.exchange
            status = run(self._binding, cells, time, -1 if time_index is None else time_index)
        except BaseException as error:
            request.cancel()
            port._give_back(request)
            if isinstance(error, TypeError | OverflowError):
                raise port.complain(
                    f"time is {time!r} and time_index is {time_index!r}",
                    "Pass a number and a whole number.",
                ) from None
            raise
        if status:
            raise self._failure(status, request)
        return request

    def _check_apart(self) -> None:
        message = ffi.new("char[]", lib.LS_MESSAGE_BYTES)
        for other in tuple(self._pending):
            if status := lib.ls_check_apart(self._binding, other._binding._binding, message):
                raise self._port._error(status, message)

    def _failure(self, status: int, request: Request) -> LongshipError:
        port = self._port
        error = port._error(status, lib.ls_request_message(request.struct))
        outputs = self._arrays[len(port._spec.inputs) :]
        evidence = evidence_of(request.struct, str(error), port._spec, outputs)
        port._give_back(request)
        return ResponseRejected(f"{error}{port._deck.capture(evidence)}") if evidence else error


class Pending:
    """A submitted request. Until it has been waited for or cancelled, it holds its outputs."""

    def __init__(self, binding: Binding, request: Request) -> None:
        self._binding = binding
        self._request: Request | None = request
        self._error: LongshipError | None = None
        self._cancelled = False
        self._lock = threading.RLock()  # a signal handler may cancel
        self._waiting = False
        binding._pending.add(self)

    def wait(self) -> None:
        """Write the outputs, or raise as `exchange` would. A second call repeats the outcome."""
        with self._lock:
            if request := self._request:
                self._waiting = True
                try:
                    status = request.wait(lambda: self._cancelled)
                except BaseException:
                    self._abandon()
                    raise
                finally:
                    self._waiting = False
                self._settle(status, request)
        if self._error:
            raise self._error
        if self._binding._port._fallback_untold:
            self._binding._port._tell_of_fallback()

    def cancel(self) -> None:
        """Abandon this request alone, from any thread. After `wait` it does nothing."""
        self._cancelled = True
        with self._lock:
            if not self._waiting:
                self._abandon()

    def _settle(self, status: int | None, request: Request) -> None:
        if status is None:
            return self._abandon()
        self._request = None
        self._binding._pending.discard(self)
        if status:
            self._error = self._binding._failure(status, request)
        else:
            self._binding._port._give_back(request)

    def _abandon(self) -> None:
        request, self._request = self._request, None
        if request:
            port = self._binding._port
            self._binding._pending.discard(self)
            self._error = port.complain("the request was cancelled", "Submit it again.")
            request.cancel()
            port._give_back(request)
