"""The journal: every event of a workflow's run, in order. docs/workflow-runs.md has the format."""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from longship.errors import LongshipError, PeerFailure
from longship.records.files import remedy, replacing

FORMAT = 1
JOURNAL = "journal"
_TITLE = b"longship journal "
_CHECKSUM, _SIZES = struct.Struct("<I"), struct.Struct("<IQ")
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Record = tuple[list[Any], bytes]


class JournalReader:
    """Yields the whole records, of which the first describes the workflow."""

    def __init__(self, run_dir: Path) -> None:
        self.path = run_dir / JOURNAL
        self.length = 0  # of those that have been read

    def __iter__(self) -> Iterator[Record]:
        try:
            with self.path.open("rb") as file:
                yield from self._records(file)
        except OSError as error:
            raise LongshipError(
                f"cannot read {self.path}: {error.strerror}. Give the folder of a workflow's run."
            ) from None

    def _records(self, file: BinaryIO) -> Iterator[Record]:
        title, size = file.readline(40), os.fstat(file.fileno()).st_size
        version = title.removeprefix(_TITLE).strip()
        if title.startswith(_TITLE) and version.isdigit() and int(version) > FORMAT:
            raise LongshipError(f"{self.path} has format {int(version)}. Upgrade Longship.")
        self.length = 0
        while version == b"%d" % FORMAT and (record := _read(file, size)):
            self.length = file.tell()
            yield record
        # Only the last record can be torn.
        if not self.length or _read(file, size):
            raise LongshipError(
                f"{self.path} is damaged at byte {self.length}. Copy it from the run again."
            )


class Journal:
    """For appending. What `flush` has written outlasts SIGKILL, and after `sync` a power cut."""

    def __init__(self, run_dir: Path, length: int) -> None:
        self._path = run_dir / JOURNAL
        self._unwritten: list[bytes] = []
        self._file = self._path.open("r+b", buffering=0)
        self._file.seek(length)
        if torn := self._file.read():
            with self._path.with_suffix(".torn").open("ab") as kept:
                kept.write(torn)
            self._file.truncate(self._file.seek(length))

    @staticmethod
    def create(run_dir: Path, head: list[Any], body: bytes) -> int:
        """Returns its length."""
        with replacing(run_dir / JOURNAL) as draft:
            return draft.write_bytes(b"%s%d\n%s" % (_TITLE, FORMAT, _framed(head, body)))

    def append(self, head: list[Any], body: bytes = b"") -> None:
        self._unwritten.append(_framed(head, body))

    def flush(self) -> None:
        if not self._unwritten:
            return
        data, self._unwritten = memoryview(b"".join(self._unwritten)), []
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise PeerFailure(
                f"{self._path} cannot be written: {error.strerror}. {remedy(error)} Then resume."
            ) from None

    def sync(self) -> None:
        os.fdatasync(self._file)

    def close(self) -> None:
        self._file.close()


def _framed(head: list[Any], body: bytes) -> bytes:
    told = _encode(head).encode()
    front = _SIZES.pack(len(told), len(body)) + told
    return b"".join((_CHECKSUM.pack(zlib.crc32(body, zlib.crc32(front))), front, body))


def _read(file: BinaryIO, size: int) -> Record | None:
    if len(front := file.read(_CHECKSUM.size + _SIZES.size)) < _CHECKSUM.size + _SIZES.size:
        return None
    head_size, body_size = _SIZES.unpack_from(front, _CHECKSUM.size)
    if file.tell() + head_size + body_size > size:
        file.seek(size)
        return None
    head, body = file.read(head_size), file.read(body_size)
    checksum = zlib.crc32(body, zlib.crc32(front[_CHECKSUM.size :] + head))
    return (json.loads(head), body) if _CHECKSUM.unpack_from(front) == (checksum,) else None
