"""The fused dense-network backend."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

Activation = Literal[
    "none", "relu", "leaky_relu", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu", "elu", "softplus"
]


@dataclass(frozen=True, eq=False)
class Layer:
    """`activation(x @ weights + bias)`, or `activation(x * weights + bias)` with 1-D weights."""

    weights: NDArray[Any]  # (inputs, outputs), or (outputs,)
    bias: NDArray[Any]  # (outputs,)
    activation: Activation = "none"
    alpha: float = 0.0  # of leaky_relu and elu
