"""Files that users open, and may edit. A command replaces only what it wrote itself, unchanged since.

It knows its own by a receipt in a hidden folder beside the file, since a CSV file has no room for one.
"""

import hashlib
import time
from pathlib import Path

from lightning_tpauc._files import atomic_write, check_writable

RECEIPTS = ".lightning-tpauc"


def _receipt_of(path: Path) -> Path:
    return path.parent / RECEIPTS / f"{path.name}.sha256"


def _line(writer: str, content: bytes) -> bytes:
    return f"{writer} {hashlib.sha256(content).hexdigest()}\n".encode()


def _add_receipt(path: Path, writer: str, content: bytes) -> None:
    # Earlier lines stay, so a write that fails, or that another machine overtakes, leaves a file that is still known.
    _receipt_of(path).parent.mkdir(exist_ok=True)
    with _receipt_of(path).open("ab") as receipt:
        receipt.write(_line(writer, content))


def check_output(path: str | Path, writer: str) -> None:
    """Refuse a place that cannot be written, or that holds anything but what ``writer`` left there."""
    path = Path(path)
    check_writable(path)
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    if _receipt_of(path).is_file():
        receipt = _receipt_of(path).read_bytes()
    else:
        receipt = b""
    if f"{writer} ".encode() not in receipt:
        cause = "there is no record that this command wrote it"
    elif _line(writer, path.read_bytes()) not in receipt:
        cause = "it has been changed since it was written"
    else:
        return
    raise ValueError(f"{path} is not overwritten, since {cause}. Choose another name, or move that file away.")


def write_output(path: str | Path, content: str | bytes, writer: str) -> None:
    """Write a file atomically, unless ``check_output`` refuses. ``writer`` names the command."""
    path = Path(path)
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    check_output(path, writer)
    _add_receipt(path, writer, content)
    with atomic_write(path) as file:
        file.write(content)


def timestamped(name: str) -> str:
    """Return a name that sorts by time."""
    return f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"


def keep_a_copy(path: Path) -> None:
    """Copy a file that is about to be replaced to NAME-until-TIME, beside it."""
    copy = path.with_stem(timestamped(f"{path.stem}-until"))
    while copy.exists():
        copy = copy.with_stem(f"{copy.stem}+")
    with atomic_write(copy) as file:
        file.write(path.read_bytes())


def take_over(path: Path, writer: str) -> None:
    """Let a command replace a file of its own folder that has no receipt, once a copy of it is kept."""
    if path.is_file() and not _receipt_of(path).is_file():
        keep_a_copy(path)
        _add_receipt(path, writer, path.read_bytes())
