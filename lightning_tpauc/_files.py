"""Atomic file writes."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def _place_for(path: Path) -> Iterator[None]:
    """Create a file's folder, and explain any failure to open a file there."""
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, "it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = "a part of the path is a file" if error.errno in (errno.EEXIST, errno.ENOTDIR) else error.strerror
        raise OSError(f"Cannot write {path}: {cause}. Choose another place.") from None


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces ``path`` only once it is complete and on the disk."""
    path = Path(path)
    # In the same folder, because a rename is atomic only within one file system.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    with _place_for(path):
        file = partial.open("wb")
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_writable(path: str | Path) -> None:
    """Refuse, before any long work, a place where a file cannot be written."""
    path = Path(path)
    with _place_for(path):
        tempfile.TemporaryFile(dir=path.parent).close()


def write_text(path: str | Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))
