"""The folder of a run."""

import itertools
import os
import time
import warnings
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from lightning.pytorch.utilities import rank_zero_only

from lightning_tpauc._shell import shown


def run_of(checkpoint: str | Path) -> Path | None:
    """Return the run that a checkpoint lies in."""
    folder = Path(checkpoint).expanduser().absolute().parent
    return folder.parent if folder.name == "checkpoints" and (folder.parent / "config.yaml").is_file() else None


def is_first_process() -> bool:
    """Say whether this process will be rank 0. Before the Trainer starts, Lightning takes each node's first for it."""
    return rank_zero_only.rank == 0 and os.environ.get("NODE_RANK", "0") == "0"  # type: ignore[attr-defined]


def make_folder(root: Path, name: str, *, reuse: bool) -> Path:
    """Create ``root/name``. Unless it may be reused, a number is added until the name is a new one."""
    for number in itertools.count(1):
        folder = root / (name if number == 1 else f"{name}-{number}")
        try:
            root.mkdir(parents=True, exist_ok=True)
            if folder.exists() and not reuse:
                continue
            folder.mkdir(exist_ok=reuse)
            return folder
        except OSError as error:
            if not (isinstance(error, FileExistsError) and folder.is_dir()):  # else another run was quicker
                raise OSError(
                    f"Cannot create the run's folder in {root}: {error.strerror}. Choose another with "
                    "--trainer.default_root_dir."
                ) from None
    raise AssertionError


def claim(folder: Path) -> BaseFileLock:
    """Return the held lock of a run's folder. The system frees it when the process ends, however it ends."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"Another process is training in {shown(folder)}. Wait until it ends, or choose another --run_name."
        ) from None
    except (NotImplementedError, OSError):
        warnings.warn(f"{folder} cannot be locked, so take care not to start this run twice.", stacklevel=1)
    return lock


def timestamped(name: str) -> str:
    """Return a name that sorts by time."""
    return f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"


def checkpoint_in(path: Path) -> Path:
    """Return a checkpoint itself, or a folder's best one, or else its last."""
    if path.is_file():
        return path
    for name in ("best.ckpt", "last.ckpt"):
        if (path / "checkpoints" / name).is_file():
            return path / "checkpoints" / name
    if (path / "fold-0").is_dir():
        raise FileNotFoundError(f"The folds in {path} are not finished. Resume them with that folder as --run_name.")
    raise FileNotFoundError(f"There is no checkpoint at {path}. Give a run's folder, or RUN/checkpoints/best.ckpt.")
