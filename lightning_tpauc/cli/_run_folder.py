"""The folder of a run, and the commands that refer to it."""

import itertools
import os
import shlex
import time
from pathlib import Path

from lightning_tpauc.cli._main import PROGRAM


def run_of(checkpoint: str | Path) -> Path | None:
    """Return the run that a checkpoint lies in."""
    folder = Path(checkpoint).expanduser().absolute().parent
    return folder.parent if folder.name == "checkpoints" and (folder.parent / "config.yaml").is_file() else None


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


def timestamped(name: str) -> str:
    """Return a name that sorts by time."""
    return f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"


def shown(path: Path) -> str:
    """Return a path as briefly as is safe to paste."""
    return (
        os.path.relpath(path)
        if path.is_relative_to(Path.cwd()) and not os.path.relpath(path).startswith("-")
        else str(path)
    )


def command_line(command: str, run: Path, checkpoint: str) -> str:
    """Return the command that applies ``command`` to one of a run's checkpoints."""
    paths = shown(run / "config.yaml"), shown(run / "checkpoints" / checkpoint)
    return shlex.join([PROGRAM, command, "--config", paths[0], "--ckpt_path", paths[1]])
