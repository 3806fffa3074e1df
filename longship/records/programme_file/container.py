"""Named arrays in an HDF5 group, under a format number and a hash of them all."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longship.errors import PlanError
from longship.records.values import new_file

FORMAT = 3
MAX_ARRAYS = 256

_MARK = b"longship programme"

Arrays = dict[str, NDArray[Any]]


class Damaged(Exception):
    """What is wrong with a file that says it holds a programme."""


def opened(path: Path) -> Any:
    import h5py

    try:
        if path.exists() and not path.is_file():
            raise PlanError(f"{path} is not a file. Give the path that Programme.save wrote.")
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if error.errno:
            raise PlanError(
                f"{path} cannot be read: {os.strerror(error.errno)}. Check the path."
            ) from None
        if "signature not found" not in str(error):
            raise PlanError(f"{path} is truncated or damaged. Copy or save it again.") from None
        raise PlanError(
            f"{path} is not a programme file, which is HDF5 and written by Programme.save. "
            "Pass a model's own file as Programme(name, model=path, ...)."
        ) from None


@contextmanager
def blaming(group: Any) -> Iterator[None]:
    """What goes wrong in the block is put down to the file, and raised as a PlanError."""
    filename, remedy = group.file.filename, "Copy or save it again."
    try:
        yield
    except PlanError as refusal:
        raise PlanError(f"{filename}: {refusal}") from None
    except Damaged as damage:
        raise PlanError(f"{filename} is damaged: {damage}. {remedy}") from None
    except Exception as error:  # from HDF5, or from a declaration that Longship did not write
        raise PlanError(f"{filename} is damaged ({error!r:.200}). {remedy}") from None


def save(path: Path, arrays: Arrays, version: int) -> None:
    try:
        with new_file(path) as file:
            write(file, arrays, version)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise PlanError(f"{path} cannot be written: {cause}. Choose another path.") from None


def write(group: Any, arrays: Arrays, version: int) -> None:
    # Text of fixed length stays out of HDF5's global heap, which has no checksum.
    group.attrs["content"] = np.bytes_(_MARK)
    group.attrs["format"] = version
    group.attrs["sha256"] = np.bytes_(_digest(arrays))
    for name, array in arrays.items():
        group[name] = array


def read(group: Any) -> tuple[Arrays, str]:
    """The arrays, once they are verified, and their hash."""
    if _attribute(group, "content", "S") != _MARK:
        raise PlanError("it holds no programme. Give a file that Programme.save wrote.")
    if (version := _attribute(group, "format", "i")) is None or version < 1:
        raise Damaged("it has no format number")
    if version > FORMAT:
        raise PlanError(
            f"it is in format {version}, and this Longship reads up to {FORMAT}. "
            "Upgrade Longship to read it."
        )
    if len(group) > MAX_ARRAYS:
        raise Damaged(f"it has more than {MAX_ARRAYS} datasets")
    datasets = {name: _plain_dataset(group, name) for name in group}
    if sum(dataset.nbytes for dataset in datasets.values()) > group.file.id.get_filesize():
        raise Damaged("its datasets are larger than the file")
    arrays = {name: dataset[...] for name, dataset in datasets.items()}
    digest = _digest(arrays)
    if digest.encode() != _attribute(group, "sha256", "S"):
        raise Damaged("its content does not match its hash")
    return arrays, digest


def _attribute(group: Any, name: str, kind: str) -> Any:
    if name not in group.attrs:
        return None
    stored = group.attrs.get_id(name)
    return group.attrs[name].item() if (stored.shape, stored.dtype.kind) == ((), kind) else None


def _plain_dataset(group: Any, name: str) -> Any:
    """HDF5 would follow links into other files, and load a library for a filter."""
    import h5py

    if isinstance(group.get(name, getlink=True), h5py.HardLink):
        dataset = group[name]
        if isinstance(dataset, h5py.Dataset) and dataset.dtype.kind in "Suif":
            layout = dataset.id.get_create_plist().get_layout()
            if layout == h5py.h5d.CONTIGUOUS and not dataset.external:
                return dataset
    raise Damaged(f"{name!r} is not a plain, uncompressed dataset inside the file")


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}\n".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
