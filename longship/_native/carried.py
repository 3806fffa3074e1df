"""The two ends of an exchange whose bytes Python carries between nodes."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from longship._native._core import ffi, lib
from longship._native.request import Request
from longship._native.signature import Signature

_REPLY_HEAD = ffi.offsetof("ls_reply", "message")


class Word(NamedTuple):
    """What a relay tells a rank. Neither a status nor a reply means: send the body."""

    status: int = 0
    reply: bytes = b""
    response_follows: bool = False


TIMED_OUT = Word(lib.LS_TIMED_OUT)
HOST_LOST = Word(lib.LS_HOST_LOST)
NO_RESOURCES = Word(lib.LS_NO_RESOURCES)


class Carrier(Protocol):
    def ask(self, waybill: bytes, claim: bool) -> Word: ...
    def send(self, body: memoryview) -> None: ...
    def claim(self) -> None: ...
    def collect(self, response: memoryview, cancelled: Callable[[], bool]) -> Word: ...
    def cancel(self) -> None: ...
    def pass_turn(self) -> None: ...


class CarriedRequest(Request):
    def __init__(self, port: Any, carrier: Carrier) -> None:
        super().__init__(port)
        self._carrier = carrier
        self._waybill = ffi.new("ls_waybill *")
        self._reply = ffi.new("ls_reply *")
        self._payload = np.empty(0, np.uint8)

    def connect(self) -> int:
        return 0

    def exchange(self, binding: Any, active: Any, time: float, time_index: int) -> int:
        status = self._send(binding, active, time, time_index, submitted=False)
        return status or self._deliver(self._collect(bool))

    def submit(self, binding: Any, active: Any, time: float, time_index: int) -> int:
        return self._send(binding, active, time, time_index, submitted=True)

    def wait(self, cancelled: Callable[[], bool]) -> int | None:
        lib.ls_carried_wait(self.struct)
        if self._waybill.request.rows:
            self._carrier.claim()
        word = self._collect(cancelled)
        return None if cancelled() else self._deliver(word)

    def cancel(self) -> None:
        super().cancel()
        self._payload = np.empty(0, np.uint8)
        self._carrier.cancel()

    def _send(self, binding: Any, active: Any, time: float, index: int, *, submitted: bool) -> int:
        struct, waybill = self.struct, self._waybill
        status: int = lib.ls_carried_begin(struct, binding, active, time, index, submitted, waybill)
        if status:
            return status
        size = waybill.request.payload_bytes
        if not size:
            self._carrier.pass_turn()
        if not size <= len(self._payload) <= 2 * size:
            self._payload = np.empty(size + size // 8, np.uint8)
        if status := int(lib.ls_carried_pack(struct, ffi.from_buffer(self._payload))):
            return status
        if size:
            word = self._carrier.ask(bytes(ffi.buffer(waybill)), claim=not submitted)
            if word.status or word.reply:
                return self._deliver(word)
            lib.ls_carried_admitted(struct)
            self._carrier.send(self._payload[: waybill.input_bytes].data)
        lib.ls_carried_sent(struct)
        return 0

    def _collect(self, cancelled: Callable[[], bool]) -> Word:
        request = self._waybill.request
        if not request.rows:
            return Word(reply=bytes(ffi.buffer(ffi.new("ls_reply *", [request]))))
        response = self._payload[self._waybill.input_bytes : request.payload_bytes]
        return self._carrier.collect(response.data, cancelled)

    def _deliver(self, word: Word) -> int:
        ffi.buffer(self._reply)[: len(word.reply)] = word.reply
        return int(lib.ls_carried_deliver(self.struct, word.status, self._reply))


class Hatch:
    """A relay's connection to its node's host. It carries one request at a time."""

    def __init__(self, address: str, signature: Signature, seat: int, timeout: float) -> None:
        spec = {"address": address.encode(), "signature": signature.for_c()}
        spec_struct = ffi.new("ls_port_spec *", {**spec, "seat": seat, "timeout": timeout})
        self._hatch = lib.ls_hatch_open(spec_struct)
        if not self._hatch:
            raise ConnectionError(ffi.errno, "the relay cannot connect to its ModelHost")
        self._waybill = ffi.new("ls_waybill *")

    def ask(self, waybill: bytes) -> None:
        ffi.buffer(self._waybill)[:] = waybill
        lib.ls_hatch_ask(self._hatch, self._waybill)

    def poll(self) -> Word | None:
        """What to tell the rank, if there is any news."""
        if status := lib.ls_hatch_poll(self._hatch):
            return None if status == lib.LS_WAITING else Word(status)
        if not (reply := lib.ls_hatch_reply(self._hatch)):
            return Word()
        evaluated = reply.outcome == lib.LS_OUTCOME_EVALUATED
        message = b"" if evaluated else bytes(ffi.string(reply.message))
        return Word(0, ffi.buffer(reply, _REPLY_HEAD)[:] + message + b"\0", evaluated)

    def body(self) -> memoryview:
        return self._payload()[: self._waybill.input_bytes]

    def response(self) -> memoryview:
        return self._payload()[self._waybill.input_bytes :]

    def post(self) -> None:
        lib.ls_hatch_post(self._hatch)

    def finish(self) -> None:
        lib.ls_hatch_finish(self._hatch)

    def close(self) -> None:
        """MPI must have finished with its memory. Abandons the request, and returns its credit."""
        lib.ls_hatch_close(self._hatch)

    def _payload(self) -> memoryview:
        size = self._waybill.request.payload_bytes
        return memoryview(ffi.buffer(lib.ls_hatch_payload(self._hatch), size))
