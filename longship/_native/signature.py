"""The tensors that a programme's requests carry."""

from typing import Any, NamedTuple

from longship._native._core import ffi, lib
from longship._native.backend import TensorType, length_names
from longship._native.dtypes import code_of


class Signature(NamedTuple):
    contract_hash: int
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    alignment: int = 0
    halo: int = 0
    grid_axes: tuple[int, ...] = ()  # empty unless the programme has a halo
    uniform: tuple[tuple[int, int, int], ...] = ()  # each such field's tensor, first byte and bytes

    @property
    def lengths(self) -> list[str]:
        return length_names(self.inputs + self.outputs)

    def for_c(self) -> dict[str, Any]:
        each_input = lib.LS_WHOLE_BLOCK if self.grid_axes else lib.LS_PER_ROW
        return {
            "hash": self.contract_hash,
            "input_count": len(self.inputs),
            "output_count": len(self.outputs),
            "tensors": [
                *(self._tensor(tensor, each_input) for tensor in self.inputs),
                *(self._tensor(tensor, lib.LS_PER_ROW) for tensor in self.outputs),
            ],
            "alignment": self.alignment,
            "grid_axes": sum(1 << axes for axes in self.grid_axes),
            "halo": self.halo,
        }

    def _tensor(self, tensor: TensorType, per_row: int) -> tuple[int, int, int]:
        entries = per_row if tensor.per_row else lib.LS_ONCE
        if tensor.length:
            entries = lib.LS_OWN_LENGTH + self.lengths.index(tensor.length)
        return code_of(tensor.dtype), tensor.width, entries


def numbers_of(struct: Any) -> dict[str, int]:
    return {name: getattr(struct, name) for name, _ in ffi.typeof(struct).fields}
