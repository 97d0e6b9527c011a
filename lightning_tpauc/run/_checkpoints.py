"""Finding a run's checkpoint, and reading it."""

from pathlib import Path

import yaml
from lightning.pytorch import LightningDataModule

from lightning_tpauc._types import Options, State
from lightning_tpauc.callbacks._checkpoints import load_whole
from lightning_tpauc.migrations._checkpoints import KEY, migrate
from lightning_tpauc.migrations._runs import migrated_settings
from lightning_tpauc.module._loading import is_ensemble
from lightning_tpauc.run._arguments import read_config
from lightning_tpauc.serving._predictor import stored_predictor

_LIGHTNINGS_HEADERS = (b"# lightning.pytorch==", b"# pytorch_lightning==")


def run_of(checkpoint: str | Path) -> Path | None:
    """Return the run that a checkpoint lies in. LightningCLI leaves a folder of the same layout, which is none."""
    folder = Path(checkpoint).expanduser().absolute().parent
    config = folder.parent / "config.yaml"
    is_in_a_run = folder.name == "checkpoints" and config.is_file()
    if is_in_a_run and not config.read_bytes().startswith(_LIGHTNINGS_HEADERS):
        return folder.parent
    return None


def checkpoint_in(path: Path) -> Path:
    """Return a checkpoint itself, or a folder's best one, or else its last."""
    if path.is_file():
        return path
    for name in ("best.ckpt", "last.ckpt"):
        if (path / "checkpoints" / name).is_file():
            return path / "checkpoints" / name
    if (path / "fold-0").is_dir() or (path / "members").is_dir():
        raise FileNotFoundError(f"The folds in {path} are not finished. Resume them with that folder as --run_name.")
    raise FileNotFoundError(f"There is no checkpoint at {path}. Give a run's folder, or RUN/checkpoints/best.ckpt.")


def checkpoints_in(folder: Path) -> list[Path]:
    """Return those of a run, and then those of its folds."""
    return [*sorted(folder.glob("checkpoints/*.ckpt")), *sorted(folder.glob("fold-*/checkpoints/*.ckpt"))]


def saved_settings(run: Path | None) -> Options:
    """Return what a run's config.yaml holds, if there is a run."""
    if run is None:
        return {}
    return migrated_settings(yaml.safe_load(read_config(run / "config.yaml")))


def read_checkpoint(path: str | Path) -> State:
    """Load a checkpoint onto the CPU in today's format, without running any code."""
    checkpoint = load_whole(path)
    migrate(checkpoint, lambda: saved_settings(run_of(path)))
    if "state_dict" not in checkpoint and stored_predictor(checkpoint) is None:
        raise ValueError(f"{path} holds bare weights. Give a file from a run's checkpoints folder.")
    return checkpoint


def data_state(checkpoint: State, data: LightningDataModule) -> State | None:
    """Return what a DataModule of this class left in a checkpoint."""
    if is_ensemble(checkpoint):
        return checkpoint[KEY]["predictor"]["data"]
    return checkpoint.get(type(data).__qualname__)
