"""The ModelHost's C threads."""

import os
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from longship._native._core import ffi, lib
from longship._native.backend import NativeBackend
from longship._native.signature import Signature, numbers_of
from longship.errors import starting

NO_INDEX: int = lib.LS_NO_INDEX


class SlotRole(IntEnum):
    RANK = lib.LS_SLOT_RANK
    POOL = lib.LS_SLOT_POOL
    BACKGROUND = lib.LS_SLOT_BACKGROUND


class Slot(NamedTuple):
    """A share of the node."""

    cpus: tuple[int, ...]
    workers: int
    role: SlotRole = SlotRole.RANK


class SlotOwner(NamedTuple):
    """The process that may connect to a slot, and the solver rank that its requests must name."""

    pid: int
    rank: int | None  # None: any, as a relay does


class Service(NamedTuple):
    name: str
    signature: Signature
    backend: NativeBackend
    listener: int


class Progress(NamedTuple):
    highest_index: int  # of the requests so far, or NO_INDEX
    unindexed: int  # how many had none

    @property
    def has_no_index(self) -> bool:
        return self.highest_index == NO_INDEX and self.unindexed > 0


class Versions:
    """Of one programme's model. native/host/host.h explains the calls."""

    def __init__(self, host: Any, programme: int) -> None:
        self._which = host, programme

    def progress(self) -> Progress:
        return Progress(**numbers_of(lib.ls_host_progress(*self._which)))

    def hold(self, margin: int) -> int:
        return int(lib.ls_host_hold(*self._which, margin))

    def release(self) -> None:
        lib.ls_host_release(*self._which)

    def add(self, backend: NativeBackend, version: int, first_index: int) -> None:
        """The caller keeps `backend` until its version has been retired."""
        if not lib.ls_host_add_version(*self._which, backend.struct, version, first_index):
            raise MemoryError

    def retire(self) -> int:
        return int(lib.ls_host_retire(*self._which))


class NativeHost:
    def __init__(
        self,
        services: Sequence[Service],
        slots: Sequence[Slot],
        owners: Sequence[SlotOwner],  # by the rank's number on its node, as slots are
        *,
        rank_count: int,
        receive_budget: int,
        context_budget: int,
        spin: bool,
        profiling: bool,
        alarm: int,
    ) -> None:
        self._services = services  # the threads use their backends until stop()
        cpus = [ffi.new("int32_t[]", slot.cpus) for slot in slots]
        slot_specs = ffi.new(
            "ls_slot_spec[]",
            [
                (ids, len(ids), slot.workers, slot.role)
                for ids, slot in zip(cpus, slots, strict=True)
            ],
        )
        for slot_spec, (pid, rank) in zip(slot_specs, owners, strict=False):
            slot_spec.pid, slot_spec.rank = pid, lib.LS_ANY_RANK if rank is None else rank
        self._uniform = [ffi.new("ls_field_bytes[]", each.signature.uniform) for each in services]
        programme_specs = ffi.new(
            "ls_programme_spec[]",
            [
                (name.encode(), signature.for_c(), backend.struct[0], listener)
                for name, signature, backend, listener in services
            ],
        )
        for programme, uniform in zip(programme_specs, self._uniform, strict=True):
            programme.uniform, programme.uniform_count = uniform, len(uniform)
        spec = {
            "slots": slot_specs,
            "slot_count": len(slots),
            "programmes": programme_specs,
            "programme_count": len(services),
            "rank_count": rank_count,
            "receive_budget": receive_budget,
            "context_budget": context_budget,
            "spin": spin,
            "profiling": profiling,
            "alarm": alarm,
        }
        self._host = lib.ls_host_start(ffi.new("ls_host_spec *", spec))
        if not self._host:
            with starting("the ModelHost's threads"):
                raise OSError(ffi.errno, os.strerror(ffi.errno))

    def telemetry(self, service: Service) -> dict[str, Any]:
        return numbers_of(lib.ls_host_telemetry(self._host, self._services.index(service)))

    def versions(self, service: Service) -> Versions:
        return Versions(self._host, self._services.index(service))

    def stop(self) -> None:
        lib.ls_host_stop(self._host)
