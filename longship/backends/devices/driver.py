"""A device through NVIDIA's driver library, for ONNX Runtime, which offers no copies that overlap.

It uses the device's primary context, as ONNX Runtime does, so each can use the other's memory.
"""

import ctypes
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

from longship.backends.devices.staging import Arrays, Bytes
from longship.errors import PlanError

LIBRARY = "libcuda.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_STREAM_NON_BLOCKING, _EVENT_DISABLE_TIMING = 1, 2


class DriverError(Exception):
    pass


@cache
def _library() -> Any:
    return ctypes.CDLL(LIBRARY)


def _call(function: str, *arguments: object) -> None:
    """A plain int is passed as C's, so every handle, address and size must have its ctypes type."""
    if status := getattr(_library(), function)(*arguments):
        _library().cuGetErrorName(status, byref(name := c_char_p()))
        raise DriverError(f"{function} gave {(name.value or b'error').decode()} ({status})")


def device_names() -> list[str]:
    """Of those that this process may use. If there are none, a PlanError says what is missing."""
    try:
        status = _library().cuInit(0)
    except OSError:
        raise PlanError(
            f"NVIDIA's driver is missing: {LIBRARY} cannot be loaded. Use a node that has a GPU, "
            "and start a container with its GPU option, such as --nv."
        ) from None
    count, names = c_int(0), []
    try:
        if status != _NO_DEVICE:
            _call("cuInit", 0)
            _call("cuDeviceGetCount", byref(count))
        for index in range(count.value):
            _call("cuDeviceGetName", name := ctypes.create_string_buffer(256), 256, _handle(index))
            names.append(f"cuda:{index} ({name.value.decode(errors='replace')})")
    except DriverError as error:
        raise PlanError(
            f"NVIDIA's driver does not start: {error}. See whether nvidia-smi works on this node."
        ) from None
    if not names:
        shown = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise PlanError(
            "no GPU is visible, and CUDA_VISIBLE_DEVICES is "
            f"{'not set' if shown is None else repr(shown)}. Ask for one in the job, as with "
            "--gpus-per-node, or --model-gpus for the model's own nodes."
        )
    return names


def _handle(index: int) -> c_int:
    _call("cuDeviceGet", byref(handle := c_int()), index)
    return handle


@contextmanager
def _current(context: c_void_p) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _library().cuCtxPopCurrent_v2(byref(c_void_p()))


def _free(context: c_void_p, function: str, address: int | None) -> None:
    with suppress(DriverError), _current(context):  # after a fault, which has been reported
        _call(function, c_void_p(address))


class DriverDevice:
    """A `Device` for a library whose evaluation has ended when its call returns."""

    def __init__(self, index: int, name: str) -> None:
        self.index, self.name, self._context = index, name, c_void_p()
        _call("cuDevicePrimaryCtxRetain", byref(self._context), _handle(index))
        with self.current():
            self._inward, self._outward = (
                self._new("cuStreamCreate", _STREAM_NON_BLOCKING, "cuStreamDestroy_v2")
                for _ in range(2)
            )

    def current(self) -> Any:
        return _current(self._context)

    def pinned(self, size: int) -> Bytes:
        owner = self._new("cuMemAllocHost_v2", c_size_t(size), "cuMemFreeHost")
        memory: Any = (ctypes.c_uint8 * size).from_address(owner.value or 0)
        memory.owner = owner
        return np.frombuffer(memory, np.uint8)

    def allocate(self, size: int) -> c_void_p:
        return self._new("cuMemAlloc_v2", c_size_t(size), "cuMemFree_v2")

    def copy_in(self, target: c_void_p, source: Bytes) -> c_void_p:
        start, size = c_void_p(source.ctypes.data), c_size_t(source.nbytes)
        _call("cuMemcpyHtoDAsync_v2", target, start, size, self._inward)
        return self._event(self._inward)

    def run_after(self, event: c_void_p) -> None:
        self.wait(event)

    def copy_out(self, targets: Arrays, sources: Sequence[Any]) -> c_void_p:
        for target, source in zip(targets, sources, strict=True):
            if target.size:
                ends = c_void_p(target.ctypes.data), c_void_p(source.data_ptr())
                _call("cuMemcpyDtoHAsync_v2", *ends, c_size_t(target.nbytes), self._outward)
        return self._event(self._outward)

    def wait(self, event: c_void_p) -> None:
        _call("cuEventSynchronize", event)

    def drain(self) -> None:
        _call("cuCtxSynchronize")

    def bytes_in_use(self) -> int:
        """By any process: the driver does not tell them apart."""
        _call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(total := c_size_t()))
        return total.value - free.value

    def _event(self, stream: c_void_p) -> c_void_p:
        event = self._new("cuEventCreate", _EVENT_DISABLE_TIMING, "cuEventDestroy_v2")
        _call("cuEventRecord", event, stream)
        return event

    def _new(self, create: str, argument: object, destroy: str) -> c_void_p:
        _call(create, byref(made := c_void_p()), argument)
        weakref.finalize(made, _free, self._context, destroy, made.value).atexit = False
        return made
