"""The fused dense-network backend."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from longship._native._core import ffi, lib
from longship._native.backend import NativeBackend, TensorType, text_of
from longship.errors import PlanError

Activation = Literal[
    "none", "relu", "leaky_relu", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu", "elu", "softplus"
]

KERNELS = ("avx512", "avx2", "portable")
MAX_WIDTH = 1 << 20


@dataclass(frozen=True, eq=False)
class Layer:
    """`activation(x @ weights + bias)`, or `activation(x * weights + bias)` with 1-D weights.

    x is the result of the layer before, unless `skips` or `first` say otherwise. The network's
    input counts as the result before the first layer, which reads all of it.
    """

    weights: NDArray[Any]  # (inputs, outputs), or (outputs,)
    bias: NDArray[Any]  # (outputs,)
    activation: Activation = "none"
    alpha: float = 0.0  # of leaky_relu and elu
    skips: int = 0  # x is from this many results further back
    first: int | None = None  # x is the part of that result which starts at this column
    adds: int = 0  # with 1-D weights, the result this far back is added before the activation


def available_kernels() -> tuple[str, ...]:
    """The kernel builds that this CPU can run, best first."""
    names = map(lib.ls_dense_kernel_name, range(len(KERNELS)))
    return tuple(text_of(name) for name in names if name)


def chosen_kernel() -> str:
    """The best build, unless LONGSHIP_KERNEL forces another."""
    forced = os.environ.get("LONGSHIP_KERNEL")
    if not forced:
        return available_kernels()[0]
    return _runnable(forced, "Unset LONGSHIP_KERNEL, or set it to")


def dense_backend(
    layers: Sequence[Layer], dtype: np.dtype[Any], kernel: str | None = None
) -> NativeBackend:
    """Copy `layers` into a backend that computes in `dtype`."""
    kernel = chosen_kernel() if kernel is None else _runnable(kernel, "Choose")
    dtype = np.dtype(dtype)
    if dtype not in (np.float32, np.float64):
        raise PlanError(f"A fused network computes in float32 or float64, not in {dtype}.")
    _check_layers(layers)

    described = ffi.new("ls_layer[]", len(layers))
    buffers = []  # keeps the converted arrays alive until C has copied them
    for layer, entry in zip(layers, described, strict=True):
        weights, bias = (
            ffi.from_buffer(np.require(array, dtype, ["C", "A"]))
            for array in (layer.weights, layer.bias)
        )
        buffers += [weights, bias]
        entry.weights, entry.bias = weights, bias
        entry.inputs, entry.outputs = layer.weights.shape[0], layer.weights.shape[-1]
        entry.elementwise = layer.weights.ndim == 1
        entry.activation = getattr(lib, f"LS_ACTIVATION_{layer.activation.upper()}")
        entry.alpha = layer.alpha
        entry.skips, entry.first, entry.adds = layer.skips, layer.first or 0, layer.adds

    struct = ffi.new("ls_backend *")
    if error := lib.ls_dense_create(
        struct, described, len(layers), dtype.itemsize, kernel.encode()
    ):
        raise PlanError(f"The network's weights could not be loaded: {os.strerror(error)}.")
    return NativeBackend(
        struct,
        inputs=[TensorType(dtype, layers[0].weights.shape[0])],
        outputs=[TensorType(dtype, layers[-1].weights.shape[-1])],
    )


def bare_multiply_adds(count: float, dtype: np.dtype[Any]) -> float:
    """Do at least `count` multiply-adds at the chosen build's peak rate, and return how many."""
    return float(lib.ls_dense_bare_multiply_adds(count, dtype.itemsize, chosen_kernel().encode()))


def _runnable(kernel: str, remedy: str) -> str:
    available = available_kernels()
    if kernel not in available:
        cause = "This CPU cannot run the" if kernel in KERNELS else "There is no"
        raise PlanError(
            f"{cause} kernel build {kernel!r}. {remedy} one of: {', '.join(available)}."
        )
    return kernel


def _check_layers(layers: Sequence[Layer]) -> None:
    if not layers:
        raise PlanError("A fused network needs at least one layer.")
    for index, layer in enumerate(layers):
        shape = layer.weights.shape
        if len(shape) not in (1, 2) or not all(1 <= width <= MAX_WIDTH for width in shape):
            raise PlanError(
                f"Layer {index} has weights of shape {shape}. "
                f"They must have one or two axes, each of length 1 to {MAX_WIDTH}."
            )
        if layer.bias.shape != shape[-1:]:
            raise PlanError(
                f"Layer {index} has {shape[-1]} outputs but a bias of shape {layer.bias.shape}."
            )
        _check_operands(layers, index)
        if layer.activation not in get_args(Activation):
            raise PlanError(
                f"Layer {index} has the unknown activation {layer.activation!r}. "
                f"Use one of: {', '.join(get_args(Activation))}."
            )


def _check_operands(layers: Sequence[Layer], index: int) -> None:
    def width(back: int) -> int:
        if not 1 <= back <= index + 1:
            raise PlanError(f"Layer {index} reads a result that does not come before it.")
        return layers[index - back].bias.size if back <= index else len(layers[0].weights)

    layer = layers[index]
    taken, given = len(layer.weights), width(layer.skips + 1)
    if not (taken == given if layer.first is None else 0 <= layer.first <= given - taken):
        raise PlanError(
            f"Layer {index} takes {taken} inputs, "
            f"but layer {index - 1 - layer.skips} gives {given}."
        )
    if layer.adds and layer.weights.shape != (width(layer.adds),):
        raise PlanError(f"Layer {index} must be elementwise, and as wide as the result it adds.")
