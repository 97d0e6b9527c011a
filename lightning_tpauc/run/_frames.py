"""DataFrames in a config. A run names its data, so that it can be resumed and repeated, and so each is saved."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch.utilities import rank_zero_info

from lightning_tpauc._files import atomic_write
from lightning_tpauc._shell import shown
from lightning_tpauc.data import as_parquet

TABLE_KEYS = tuple(f"data.source.init_args.{name}" for name in ("path", "val_path", "test_path"))

Frames = dict[str, bytes]  # Parquet files, by the name that stands for each in the options


def name_frame(frame: Any, frames: Frames) -> str:
    """Return a name for a DataFrame, which depends on its content alone."""
    content = as_parquet(frame)
    frames[name := f"frame-{hashlib.sha256(content).hexdigest()[:16]}.parquet"] = content
    return name


def save_frames(frames: Mapping[str, bytes], config: Namespace, arguments: Sequence[str]) -> list[str]:
    """Write the frames beside the runs, and name those files in the config. Returns the arguments that do too."""
    arguments = list(arguments)
    for key in TABLE_KEYS:
        if (name := config.get(key)) in frames:
            path = config[key] = str(
                Path(config.trainer.default_root_dir or "runs", "data", name).expanduser().absolute()
            )
            arguments.append(f"--{key}={path}")
            if not Path(path).is_file():
                with atomic_write(path) as file:
                    file.write(frames[name])
                rank_zero_info(f"The DataFrame is saved as {shown(Path(path))}, for `test` and for resuming.")
    return arguments
