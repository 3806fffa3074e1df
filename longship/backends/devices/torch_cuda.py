"""A device through PyTorch's own streams and allocators. The model runs on the current stream."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from longship.backends.devices import driver
from longship.backends.devices.loading import chosen_indices
from longship.backends.devices.staging import Arrays, Bytes
from longship.errors import PlanError, shortened

CPU_BUILD = (
    "torch {} is a build for CPUs only. Install one with CUDA, as pytorch.org describes, or export "
    "the model to ONNX."
)


def open_devices(torch: Any, device: str) -> list["TorchDevice"]:
    if not torch.backends.cuda.is_built():
        raise PlanError(CPU_BUILD.format(torch.__version__))
    try:
        if not torch.cuda.is_available():
            driver.device_names()  # which knows better what is missing
        torch.cuda.init()
        indices = chosen_indices(device, torch.cuda.device_count())
        return [TorchDevice(torch, index) for index in indices]
    except RuntimeError as error:
        raise PlanError(
            f"torch {torch.__version__} cannot use the GPU ({shortened(str(error), 400)}). Install "
            "a build that suits the driver, and see that no other process holds the GPU alone."
        ) from None


def use_full_precision(torch: Any) -> None:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    torch.set_float32_matmul_precision("highest")
    cudnn.allow_tf32 = False  # unless this agrees with the next, cudnn.flags() and inductor raise
    if hasattr(cudnn, "conv"):  # from torch 2.9
        cudnn.fp32_precision = "ieee"  # which the line above leaves another thread to inherit
        matmul.fp32_precision = cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    matmul.allow_fp16_reduced_precision_reduction = False
    matmul.allow_bf16_reduced_precision_reduction = False


class TorchDevice:
    def __init__(self, torch: Any, index: int) -> None:
        self._torch, self._cuda, self._index = torch, torch.cuda, index
        self.place = torch.device("cuda", index)
        self.name = f"cuda:{index} ({self._cuda.get_device_name(index)})"
        self._inward, self._outward = self._cuda.Stream(index), self._cuda.Stream(index)

    @contextmanager
    def current(self) -> Iterator[None]:
        # The settings are the process's, and loading another programme may have changed them.
        use_full_precision(self._torch)
        with self._cuda.device(self._index):
            yield

    def pinned(self, size: int) -> Bytes:
        tensor = self._torch.empty(size, dtype=self._torch.uint8, device="cpu", pin_memory=True)
        return tensor.numpy()  # type: ignore[no-any-return]

    def allocate(self, size: int) -> Any:
        # From the copies' own pool: a free block of the model's may have kernels yet to run on it.
        with self._cuda.stream(self._inward):
            return self._torch.empty(size, dtype=self._torch.uint8, device=self.place)

    def copy_in(self, target: Any, source: Bytes) -> Any:
        with self._cuda.stream(self._inward):
            target[: len(source)].copy_(self._torch.from_numpy(source), non_blocking=True)
        return self._inward.record_event()

    def run_after(self, event: Any) -> None:
        self._cuda.current_stream().wait_event(event)

    def copy_out(self, targets: Arrays, sources: Sequence[Any]) -> Any:
        self._outward.wait_stream(self._cuda.current_stream())
        with self._cuda.stream(self._outward):
            for target, source in zip(targets, sources, strict=True):
                self._torch.from_numpy(target).copy_(source, non_blocking=True)
        return self._outward.record_event()

    def wait(self, event: Any) -> None:
        event.synchronize()

    def drain(self) -> None:
        self._cuda.synchronize(self._index)

    def bytes_in_use(self) -> int:
        """What PyTorch holds for this process."""
        return int(self._cuda.memory_reserved(self._index))
