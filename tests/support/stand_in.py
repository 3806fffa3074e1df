"""The CPU in place of CUDA's driver and of torch.cuda, so that Longship's own calls to them run.

A copy is only queued. Another thread makes it when something waits for it, and until then its
target holds other bytes, so a missing wait gives wrong numbers every time.
"""

import ctypes
import threading
import weakref
from collections import deque
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import partial
from types import SimpleNamespace

import numpy as np

NAME = "CPU stand-in"
_OUT_OF_MEMORY, _NO_DEVICE, _INVALID_CONTEXT = 2, 100, 201


class Stream:
    def __init__(self, device):
        self.device, self._queued, self._count = device, deque(), 0
        device.streams.append(self)

    def put(self, direction, copy):
        number = self.device.count(f"{direction} started")
        self.device.log.append((f"{direction} started", number))
        self._queued.append((self._count, copy, (f"{direction} ended", number)))
        self._count += 1

    def record_event(self):
        return SimpleNamespace(synchronize=partial(self._run_until, self._count))

    def wait_stream(self, _):
        """The model's own stream is the calling thread, so its work has been done."""

    def _run_until(self, count):
        while self._queued and self._queued[0][0] < count:
            _, copy, entry = self._queued.popleft()
            (thread := threading.Thread(target=copy)).start()
            thread.join()
            self.device.log.append(entry)


class Device:
    def __init__(self):
        self.log, self.streams, self.used, self.limit = [], [], 0, 1 << 40

    def count(self, what):
        return sum(entry[0] == what for entry in self.log)

    def take(self, size):
        if self.used + size > self.limit:
            return False
        self.used += size
        self.log.append(("allocated", size))
        return True

    def give(self, size):
        self.used -= size

    def synchronize(self):
        for stream in self.streams:
            stream.record_event().synchronize()


class Machine:
    def __init__(self, count):
        self.devices, self._local = [Device() for _ in range(count)], threading.local()

    @property
    def stack(self):
        """This thread's devices, with the current one last."""
        return vars(self._local).setdefault("stack", [])

    def install(self, setattr=setattr):
        from longship.backends.devices import driver, torch_cuda
        from longship.backends.onnx import on_device

        library, open_torch = Driver(self), torch_cuda.open_devices
        open_torch = getattr(open_torch, "real", open_torch)

        def opened(torch, device):
            return open_torch(Torch(torch, self), device)

        opened.real = open_torch
        on_cpu = on_device.Provider("CPUExecutionProvider", {}, ("cpu", 0))
        setattr(torch_cuda, "open_devices", opened)
        setattr(driver, "_library", lambda: library)
        setattr(on_device, "cuda_provider", lambda _: on_cpu)
        return self


class Torch:
    """torch, but for its CUDA."""

    def __init__(self, torch, machine):
        self._torch, self._machine, devices = torch, machine, machine.devices
        cuda = SimpleNamespace(is_built=lambda: True, matmul=torch.backends.cuda.matmul)
        self.backends = SimpleNamespace(cuda=cuda, cudnn=torch.backends.cudnn)
        self.cuda = SimpleNamespace(
            is_available=lambda: bool(devices),
            init=lambda: None,
            device_count=lambda: len(devices),
            get_device_name=lambda _: NAME,
            Stream=lambda index: Stream(devices[index]),
            device=self._device,
            stream=self._stream,
            current_stream=lambda: SimpleNamespace(wait_event=lambda event: event.synchronize()),
            synchronize=lambda index: devices[index].synchronize(),
            memory_reserved=lambda index: devices[index].used,
        )

    def __getattr__(self, name):
        return getattr(self._torch, name)

    def device(self, *_):
        return self._torch.device("cpu")

    def empty(self, size, *, dtype, device, pin_memory=False):
        current, memory = self._machine.stack[-1], np.full(size, 255, np.uint8)
        if pin_memory:
            current.log.append(("pinned", size))
        elif current.take(size):
            weakref.finalize(memory, current.give, size)
        else:
            raise self._torch.OutOfMemoryError(f"Tried to allocate {size} bytes.")
        return self._torch.from_numpy(memory)

    @contextmanager
    def _device(self, index):
        self._machine.stack.append(self._machine.devices[index])
        try:
            yield
        finally:
            self._machine.stack.pop()

    def _stream(self, stream):
        class Queueing(self._torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                if kwargs != {"non_blocking": True}:
                    return function(*args, **kwargs or {})
                direction = "in" if stream is stream.device.streams[-2] else "out"
                stream.put(direction, partial(function, *args))

        return Queueing()


class Driver:
    """libcuda's functions, called through C with the parameters that cuda.h gives them."""

    def __init__(self, machine):
        self._machine, self._kept, self.objects, self.init_status = machine, [], {}, 0
        pointer, size = c_void_p, c_size_t
        for name, function, *parameters in [
            ("cuInit", self._init, c_uint),
            ("cuGetErrorName", self._error_name, c_int, pointer),
            ("cuDeviceGetCount", lambda to: _set(c_int, to, len(machine.devices)), pointer),
            ("cuDeviceGet", partial(_set, c_int), pointer, c_int),
            ("cuDeviceGetName", self._name, pointer, c_int, c_int),
            ("cuDevicePrimaryCtxRetain", self._context, pointer, c_int),
            ("cuCtxPushCurrent_v2", lambda at: machine.stack.append(self.objects[at]), pointer),
            ("cuCtxPopCurrent_v2", lambda to: _set(pointer, to, id(machine.stack.pop())), pointer),
            ("cuCtxSynchronize", lambda: machine.stack[-1].synchronize()),
            ("cuStreamCreate", self._stream, pointer, c_uint),
            ("cuStreamDestroy_v2", self._destroy, pointer),
            ("cuEventCreate", lambda to, _: self._new(to, SimpleNamespace()), pointer, c_uint),
            ("cuEventRecord", self._record, pointer, pointer),
            ("cuEventSynchronize", lambda at: self.objects[at].synchronize(), pointer),
            ("cuEventDestroy_v2", self._destroy, pointer),
            ("cuMemAllocHost_v2", self._pinned, pointer, size),
            ("cuMemFreeHost", self._destroy, pointer),
            ("cuMemAlloc_v2", self._allocate, pointer, size),
            ("cuMemFree_v2", lambda at: machine.stack[-1].give(len(self.objects.pop(at))), pointer),
            ("cuMemcpyHtoDAsync_v2", partial(self._copy, "in"), pointer, pointer, size, pointer),
            ("cuMemcpyDtoHAsync_v2", partial(self._copy, "out"), pointer, pointer, size, pointer),
            ("cuMemGetInfo_v2", self._memory, pointer, pointer),
        ]:
            self._kept.append(ctypes.CFUNCTYPE(c_int, *parameters)(partial(_status, function)))
            # Without the parameters' types, as a library's function is.
            setattr(self, name, ctypes.cast(self._kept[-1], ctypes.CFUNCTYPE(c_int)))

    def _init(self, _):
        return self.init_status or (0 if self._machine.devices else _NO_DEVICE)

    def _error_name(self, status, to):
        names = {_OUT_OF_MEMORY: b"CUDA_ERROR_OUT_OF_MEMORY"}
        self._kept.append(names.get(status, b"CUDA_ERROR_UNKNOWN"))
        _set(c_char_p, to, self._kept[-1])

    def _name(self, to, *_):
        ctypes.memmove(to, NAME.encode() + b"\0", len(NAME) + 1)

    def _new(self, to, value):
        address = value.ctypes.data if isinstance(value, np.ndarray) else id(value)
        self.objects[address] = value
        _set(c_void_p, to, address)

    def _context(self, to, index):
        self._new(to, self._machine.devices[index])

    def _stream(self, to, _):
        self._new(to, Stream(self._machine.stack[-1]))

    def _destroy(self, address):
        del self.objects[address]

    def _record(self, event, stream):
        self.objects[event].synchronize = self.objects[stream].record_event().synchronize

    def _pinned(self, to, size):
        self._machine.stack[-1].log.append(("pinned", size))
        self._new(to, np.full(size, 255, np.uint8))

    def _allocate(self, to, size):
        if not self._machine.stack[-1].take(size):
            return _OUT_OF_MEMORY
        return self._new(to, np.full(size, 255, np.uint8))

    def _copy(self, direction, to, source, size, stream):
        assert self.objects[stream].device is self._machine.stack[-1]
        self.objects[stream].put(direction, partial(ctypes.memmove, to, source, size))

    def _memory(self, free, total):
        device = self._machine.stack[-1]
        _set(c_size_t, free, device.limit - device.used)
        _set(c_size_t, total, device.limit)


def _set(kind, address, value):
    kind.from_address(address).value = value


def _status(function, *arguments):
    try:
        return function(*arguments) or 0
    except (LookupError, AssertionError):  # no current device, another's stream or a cut handle
        return _INVALID_CONTEXT
