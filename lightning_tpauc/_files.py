"""Atomic file writes, the check of a stored archive, and the text of users' files."""

import errno
import os
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # of a cell that a spreadsheet would run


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


def is_damaged(path: str | Path) -> bool:
    """Say whether a zip archive, such as a checkpoint or an .npz file, fails its checksums. torch never reads them."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                has_checksums = any(entry.CRC for entry in archive.infolist())  # torch can be told to leave them out
                return has_checksums and archive.testzip() is not None
        except Exception:  # a broken header fails in many ways
            return True


def check_intact(checkpoint: str | Path) -> None:
    """Refuse a damaged checkpoint, which torch would often load with other weights."""
    if is_damaged(checkpoint):
        raise ValueError(
            f"{checkpoint} is damaged or cut short, or is not a Lightning checkpoint. Copy it again from where it was "
            "written, or give another file from a run's checkpoints folder."
        )


def decode(data: bytes, origin: object, encoding: str | None = None, advice: str = "Save it as UTF-8.") -> str:
    """Return the text of a user's file, which is in UTF-8 unless ``encoding`` names another."""
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"There is no `encoding` {encoding!r}. Give one such as cp1252, cp932 or utf-16.") from None
    except UnicodeError:
        raise ValueError(f"{origin} is not text in {encoding or 'UTF-8'}. {advice}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"{origin} is not text in {encoding or 'UTF-8'}: line {line} has a NUL, as UTF-16 does. {advice}"
        )
    return text.removeprefix("\ufeff")
