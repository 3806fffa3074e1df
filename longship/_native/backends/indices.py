"""A model behind checks of its indices: native/backends/indices.h."""

from collections.abc import Sequence
from typing import NamedTuple

from longship._native._core import ffi, lib
from longship._native.backend import Length, NativeBackend
from longship._native.signature import Signature


class IndexRange(NamedTuple):
    field: str
    tensor: int
    columns: range
    into: tuple[Length, ...]  # end to end
    base: int
    lowest: int  # below `base` if the model reads such values as padding
    padded_with: int = -1  # the number of a range that must have padding in the same entry
    is_offsets: bool = False  # of compressed rows: where each cell's entries start, then their end


def with_checked_indices(model: NativeBackend, ranges: Sequence[IndexRange]) -> NativeBackend:
    signature = Signature(0, model.inputs, model.outputs)
    lengths = [None, *signature.lengths]
    entries = [
        {
            "field": ffi.new("char[]", each.field.encode()),
            "target": ffi.new("char[]", " and then the ".join(map(plural, each.into)).encode()),
            "tensor": each.tensor,
            "first_column": each.columns.start,
            "columns": len(each.columns),
            "lengths": sum(1 << lengths.index(length) for length in each.into),
            "base": each.base,
            "lowest": each.lowest,
            "padded_with": each.padded_with,
            "is_offsets": each.is_offsets,
        }
        for each in ranges
    ]
    array = ffi.new("ls_index_range[]", entries)
    checks = ffi.new("ls_index_checks *", [model.struct, signature.for_c(), array, len(ranges)])
    struct = ffi.new("ls_backend *")
    lib.ls_index_backend(struct, checks)
    return NativeBackend(struct, model.inputs, model.outputs, keep=(model, entries, array, checks))


def plural(length: Length) -> str:
    return repr(length) if length else "cells"
