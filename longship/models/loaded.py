"""What every kind of model becomes."""

from dataclasses import dataclass

from longship._native.backend import NativeBackend


@dataclass(frozen=True)
class LoadedModel:
    backend: NativeBackend
    # For each of the backend's tensors, the fields that are joined in it, in column order.
    input_fields: tuple[tuple[str, ...], ...]
    output_fields: tuple[tuple[str, ...], ...]
    kind: str  # "fused", "onnxruntime" or "python"
    reason: str  # why this backend, and how it runs, for people
    digest: str  # of the model's content: every node must load the same one
    weight_bytes: int
