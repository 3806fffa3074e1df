"""Writing a file so that a reader, or a crash, never sees half of it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write. It takes the place of `path` once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):  # which would hide why the draft could not be written
            draft.unlink()


def overwrite(path: Path, text: str) -> None:
    """For a disk with no room for a draft: the blocks that the file has may be enough."""
    with path.open("r+b", buffering=0) as file:
        data = text.encode().ljust(path.stat().st_size)
        os.posix_fallocate(file.fileno(), 0, len(data))  # so that the write cannot stop half way
        file.write(data)


def remedy(error: BaseException) -> str:
    """For a write that failed."""
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "Make room, or choose a folder on another disk."
    return "Choose a folder that you may write to."
