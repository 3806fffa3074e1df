"""NumPy arrays, described for C. Only what C cannot see is checked here."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship._native._core import ffi, lib
from longship._native.dtypes import code_of
from longship.errors import FieldError

# Makes the error from what is wrong and what to do.
MakeError = Callable[[str, str], FieldError]

_ARRAY, _CELLS, _ADDRESS = map(ffi.typeof, ("ls_array *", "ls_cells *", "void *"))


def members_of(array: Any, label: str, written: bool, error: MakeError) -> tuple[Any, ...]:
    """The first members of an ls_array. A mask is left out."""
    if not isinstance(array, np.ndarray):
        advice = "Pass a NumPy array."
        if np.isscalar(array) and not written:
            advice += " For one value in all cells, declare it as Field(..., uniform=True)."
        raise error(f"{label} is a {type(array).__name__}", advice)
    if not (code := code_of(array.dtype)):
        raise error(f"{label} has dtype {array.dtype}", "Use floats, integers or booleans.")
    if written and code & lib.LS_SWAPPED:
        raise error(f"{label} has dtype {array.dtype}", "Use the native byte order.")
    if array.ndim > lib.LS_MAX_AXES:
        raise error(f"{label} has {array.ndim} axes", f"Use at most {lib.LS_MAX_AXES}.")
    flags = array.flags
    if written and not flags.writeable:
        raise error(f"{label} is read-only", "It is written in place.")
    # The first takes a fifth of the time, which counts in a small exchange.
    data = ffi.from_buffer(array) if flags.c_contiguous else ffi.cast(_ADDRESS, array.ctypes.data)
    return data, code, array.ndim, array.shape, array.strides


def mask_of(array: NDArray[Any], label: str, written: bool, error: MakeError) -> tuple[Any, Any]:
    """An ls_array of a masked array's mask, and the array that it points into. Else NULL, None."""
    if (mask := np.ma.getmask(array)) is np.ma.nomask:
        return ffi.NULL, None
    return ffi.new(_ARRAY, members_of(mask, f"the mask of {label}", written, error)), mask


def _read_with_mask(given: Any) -> NDArray[Any]:
    """np.ma.asarray would lose the masks deep in a list, and those of a file's variable."""
    if given is np.ma.masked:  # a float, which would make floats of its neighbours
        return np.ma.array(False, mask=True)
    if isinstance(given, list | tuple) and not all(
        issubclass(kind, int | float | np.generic) for kind in set(map(type, given))
    ):
        given = np.ma.stack([_read_with_mask(item) for item in given])
    array: NDArray[Any] = np.asanyarray(given)
    return array


def uniform_array(value: Any, label: str, error: MakeError) -> NDArray[Any]:
    """An array is kept as it is, so that a later change to it is seen."""
    try:
        return value if isinstance(value, np.ndarray) else _read_with_mask(value)
    except (ValueError, RecursionError):
        raise error(f"{label} is ragged", "Pass a number, or an array of its shape.") from None


def whole_view(array: Any, label: str, error: MakeError) -> Any:
    """An ls_view of an array that will be written, for finding overlaps."""
    view = ffi.new("ls_view *")
    lib.ls_view_array(view, ffi.new(_ARRAY, members_of(array, label, True, error)))
    return view


def cells_of(active: Any, status: Any, error: MakeError) -> tuple[Any, list[Any]]:
    """An ls_cells, and all that it points into."""
    cells, kept = ffi.new(_CELLS), [status]
    if active is not None:
        array = _active_array(active, error)
        cells.active = described = ffi.new(_ARRAY, members_of(array, "active", False, error))
        kept += array, described
    if status is not None:
        if np.ma.isMaskedArray(status):
            raise error("status is a masked array", "Every cell gets one, so pass a plain array.")
        cells.status = described = ffi.new(_ARRAY, members_of(status, "status", True, error))
        kept.append(described)
    return cells, kept


def _active_array(active: Any, error: MakeError) -> NDArray[Any]:
    if type(active) is not np.ndarray:
        try:
            # The tuple is what np.nonzero and np.where return.
            single = isinstance(active, tuple) and len(active) == 1 and np.ndim(active[0]) == 1
            active = _read_with_mask(active[0] if single else active)
        except (ValueError, RecursionError):
            raise error("active is ragged", "Pass a boolean mask, or cell indices.") from None
        is_list = active.dtype != bool and np.ma.is_masked(active)
        active = np.asarray(active.compressed() if is_list else np.ma.filled(active, False))
    array: NDArray[Any] = active
    if array.dtype.kind == "b":
        return array
    if not array.size:
        return np.empty(0, np.int64)
    return array[:, 0] if array.shape[1:] == (1,) else array
