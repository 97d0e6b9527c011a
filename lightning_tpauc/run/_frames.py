"""DataFrames in a config. A run names its data, so that it can be resumed and repeated, and so each is saved."""

import hashlib
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities import rank_zero_info

from lightning_tpauc._files import atomic_write
from lightning_tpauc._shell import shown
from lightning_tpauc.data.tables._typed import as_parquet

Frames = dict[str, bytes]  # Parquet files, by the name that stands for each in the options


def name_frame(frame: Any, frames: Frames) -> str:
    """Return a name for a DataFrame, which depends on its content alone."""
    content = as_parquet(frame)
    frames[name := f"frame-{hashlib.sha256(content).hexdigest()[:16]}.parquet"] = content
    return name


def save_frame(name: str, frames: Frames, root: Path) -> str:
    """Write a frame beside the runs, and return its path."""
    path = root / "data" / name
    if not path.is_file() or path.read_bytes() != frames[name]:  # its name says what it must hold
        with atomic_write(path) as file:
            file.write(frames[name])
        rank_zero_info(f"The DataFrame is saved as {shown(path)}, for `test` and for resuming.")
    return str(path)
