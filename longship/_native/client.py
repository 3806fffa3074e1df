"""A rank's access to one programme."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from longship._native._core import ffi, lib
from longship._native.backend import text_of
from longship._native.signature import Signature, numbers_of
from longship._native.views import active_of, view_of
from longship.errors import FieldError, LongshipError, ResponseRejected

_CURVES = {
    "none": lib.LS_CURVE_NONE,
    "box_cox": lib.LS_CURVE_BOX_COX,
    "yeo_johnson": lib.LS_CURVE_YEO_JOHNSON,
}
_COLUMN_MEMBERS = [name for name, _ in ffi.typeof("ls_column").fields]
_NULL, _WAITING, _exchange = ffi.NULL, lib.LS_WAITING, lib.ls_exchange

# Ends the run, and returns the error to raise. The flag says that the host went away, so that
# someone else probably knows why.
GiveUp = Callable[[str, bool], LongshipError]


class FieldSpec(NamedTuple):
    name: str
    width: int
    tensor: int
    first_column: int
    columns: Mapping[str, Any]


class PortSpec(NamedTuple):
    programme: str
    address: str
    signature: Signature
    inputs: Sequence[FieldSpec]
    outputs: Sequence[FieldSpec]
    rank: int
    seat: int
    timeout: float
    profile_every: int


def _owned(pointer: Any, destroy: Any) -> Any:
    if not pointer:
        raise MemoryError
    return ffi.gc(pointer, destroy)


def _column_table(field: FieldSpec) -> Any:
    table = np.empty((field.width, len(_COLUMN_MEMBERS)))
    for position, member in enumerate(_COLUMN_MEMBERS):
        table[:, position] = field.columns[member]
    return ffi.from_buffer("ls_column[]", table)


def _create_port(spec: PortSpec) -> Any:
    fields = [*spec.inputs, *spec.outputs]
    tables = [_column_table(field) for field in fields]
    field_specs = ffi.new(
        "ls_field_spec[]",
        [
            (name.encode(), width, tensor, first_column, _CURVES[columns["curve"]], table)
            for (name, width, tensor, first_column, columns), table in zip(
                fields, tables, strict=True
            )
        ],
    )
    members = {
        "programme": spec.programme.encode(),
        "address": spec.address.encode(),
        "signature": spec.signature.for_c(),
        "input_count": len(spec.inputs),
        "output_count": len(spec.outputs),
        "fields": field_specs,
        "rank": spec.rank,
        "seat": spec.seat,
        "timeout": spec.timeout,
        "profile_every": spec.profile_every,
    }
    return _owned(lib.ls_port_create(ffi.new("ls_port_spec *", members)), lib.ls_port_destroy)


class Port:
    def __init__(self, spec: PortSpec, give_up: GiveUp) -> None:
        self._spec = spec
        self._give_up = give_up
        self._port = _create_port(spec)
        self._expected = [
            (field.name, f"{role} '{field.name}'", field.width, role == "output")
            for role, fields in (("input", spec.inputs), ("output", spec.outputs))
            for field in fields
        ]
        self._idle: list[Any] = []  # requests; a thread takes one for each exchange
        self._closed = False

    def connect(self) -> None:
        request = self._new_request()
        if status := lib.ls_request_connect(request):
            raise self._error(status, lib.ls_request_message(request))
        self._idle.append(request)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            lib.ls_request_cancel(self._idle.pop())

    def topology_changed(self) -> None:
        lib.ls_port_topology_changed(self._port)

    def telemetry(self) -> dict[str, int]:
        sums = numbers_of(lib.ls_port_telemetry(self._port))
        return {"exchanges": lib.ls_port_exchanges(self._port), **sums}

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
        binding = _owned(lib.ls_binding_create(self._port), lib.ls_binding_destroy)
        message = ffi.new("char[]", lib.LS_MESSAGE_BYTES)
        if status := lib.ls_bind(binding, views, message):
            raise self._error(status, message)
        return Binding(self, binding, arrays)

    def complain(self, problem: str, advice: str) -> FieldError:
        spec = self._spec
        return FieldError(
            f"{spec.programme}: {problem} on rank {spec.rank}. {advice} No field was changed."
        )

    def _new_request(self) -> Any:
        if self._closed:
            raise self._give_up(f"{self._spec.programme}: the ship is closed.", False)
        return _owned(lib.ls_request_create(self._port), lib.ls_request_destroy)

    def _error(self, status: int, characters: Any) -> LongshipError:
        message = text_of(characters)
        if status == lib.LS_BAD_FIELD:
            return FieldError(message)
        if status == lib.LS_REJECTED:
            return ResponseRejected(message)
        return self._give_up(message, status == lib.LS_HOST_LOST)


class Binding:
    """Checked views of one set of arrays."""

    __slots__ = ("_arrays", "_binding", "_pins", "_port")

    def __init__(self, port: Port, binding: Any, arrays: Sequence[Any]) -> None:
        self._port = port
        self._binding = binding
        self._arrays = arrays
        # NumPy refuses to resize an array that has a weak reference, even with refcheck=False.
        self._pins = list(map(weakref.ref, arrays))

    def exchange(
        self, *, active: Any = None, time: float = 0.0, time_index: int | None = None
    ) -> None:
        port = self._port
        cells, _kept = (_NULL, None) if active is None else active_of(active, port.complain)
        try:
            request = port._idle.pop()
        except IndexError:
            request = port._new_request()
        try:
            index = -1 if time_index is None else time_index
            status = _exchange(request, self._binding, cells, time, index)
            # Python handles signals between the turns, so Ctrl-C can end a long wait.
            while status == _WAITING:
                status = lib.ls_request_resume(request)
        except (TypeError, OverflowError):
            lib.ls_request_cancel(request)
            raise port.complain(
                f"time is {time!r} and time_index is {time_index!r}",
                "Pass a number and a whole number.",
            ) from None
        except BaseException:
            lib.ls_request_cancel(request)
            raise
        else:
            if status:
                raise port._error(status, lib.ls_request_message(request))
        finally:
            if not port._closed:
                port._idle.append(request)
