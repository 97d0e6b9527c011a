"""Writing checkpoints safely, and choosing the best one."""

import copy
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._archives import dump, holds_foreign, load
from lightning_tpauc._files import atomic_write, check_intact
from lightning_tpauc._types import State
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.reporting._text import logged_name


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        moved = copy.copy(value)  # which keeps the versions that a state_dict carries as an attribute
        moved.update({key: _on_cpu(item) for key, item in value.items()})
        return moved
    if type(value) in (list, tuple):
        return type(value)(map(_on_cpu, value))
    if not isinstance(value, torch.Tensor):
        return value
    return value.cpu()


def load_whole(path: str | Path, map_location: Any = "cpu") -> State:
    """Return an intact checkpoint, with stand-ins for any objects."""
    check_intact(path)
    try:
        checkpoint = load(path, map_location)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError):
        checkpoint = None
    if not isinstance(checkpoint, dict):
        raise ValueError(
            f"{path} is not a Lightning checkpoint of plain tensors. Give a file from a run's checkpoints folder. "
            "If a module saved objects among its hyperparameters, use `save_hyperparameters(ignore=...)`."
        )
    return checkpoint


class AtomicCheckpointIO(CheckpointIO):
    """A Trainer plugin for local checkpoints. A failed save keeps the previous file.

    Loading runs no code, and refuses a damaged file. Tensors are stored as CPU tensors, so the file opens anywhere.

    Examples:
        >>> trainer = Trainer(plugins=[AtomicCheckpointIO()])
    """

    def save_checkpoint(self, checkpoint: State, path: str | Path, storage_options: object = None) -> None:
        try:
            with atomic_write(path) as file:
                dump(_on_cpu(checkpoint), file)
        except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise OSError(f"Could not write {path}: {cause}. An earlier checkpoint of that name is intact.") from error

    def load_checkpoint(self, path: str | Path, map_location: Any = "cpu", weights_only: bool | None = None) -> Any:
        checkpoint = load_whole(path, map_location)
        for key, value in checkpoint.items():
            if "hyper_parameters" not in key and not key.endswith("hparams_type") and holds_foreign(value):
                raise ValueError(
                    f"{path} holds Python objects in {key!r}, and only plain values are loaded. Give the optimiser "
                    "and the callbacks plain lists and numbers, or resume with Lightning's own `weights_only=False`."
                )
        return checkpoint

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)


class BestCheckpoint(ModelCheckpoint):
    """A checkpoint callback that saves the best model after the warm-up as ``best.ckpt``.

    Checkpoints from the warm-up are not considered, because choosing one would hide an objective that does harm.

    Args:
        dirpath: The folder to save the checkpoint in.
        monitor: The name of the logged metric that decides which checkpoint is best.
        mode: ``"max"`` or ``"min"``.

    Attributes:
        best_epoch: The epoch of the best checkpoint, counted from 0.

    Examples:
        >>> trainer = Trainer(callbacks=[BestCheckpoint("checkpoints")])
    """

    def __init__(self, dirpath: str | Path | None = None, monitor: str = "val_tpauc_signed", mode: str = "max") -> None:
        super().__init__(dirpath, "best", monitor, mode=mode, enable_version_counter=False)
        self.best_epoch: int | None = None
        self._score_before: torch.Tensor | None = None
        self._epoch = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.monitor == "val_tpauc_signed":
            self.monitor = logged_name(pl_module, "val", "tpauc_signed")
        super().setup(trainer, pl_module, stage)

    def _choosing(self, hook: Callable[..., None], trainer: Trainer, module: LightningModule) -> None:
        if not (isinstance(module, TPAUCMixin) and module.tpauc_state.objective_is_to_come):
            self._score_before, self._epoch = self.best_model_score, trainer.current_epoch
            hook(trainer, module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._choosing(super().on_validation_end, trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._choosing(super().on_train_epoch_end, trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_end(trainer, pl_module)
        if (
            isinstance(pl_module, TPAUCMixin)
            and pl_module.tpauc_state.objective_is_to_come
            and not self.best_model_path
        ):
            rank_zero_warn("Training stopped within the warm-up, so the TPAUC objective was never used.")
            if not trainer.fast_dev_run and len(trainer.checkpoint_callbacks) == 1:  # type: ignore[attr-defined]
                self.best_model_path = str(Path(self.dirpath or "", "best.ckpt"))  # or the run would leave nothing
                self.best_epoch = trainer.current_epoch
                trainer.save_checkpoint(self.best_model_path, weights_only=False)

    def state_dict(self) -> State:
        if self.best_model_score is not self._score_before:  # a new best one is being saved
            self._score_before, self.best_epoch = self.best_model_score, self._epoch
        return {**super().state_dict(), "best_epoch": self.best_epoch}

    def load_state_dict(self, state_dict: State) -> None:
        best = Path(self.dirpath or "", "best.ckpt")
        if state_dict["best_model_score"] is not None and best.exists():  # a sharded one is a folder
            # Told by the file and not by its stored path, so that a run's folder can be moved and then resumed.
            moved = {"dirpath": self.dirpath, "best_model_path": str(best), "kth_best_model_path": str(best)}
            super().load_state_dict(state_dict | moved | {"best_k_models": {str(best): state_dict["best_model_score"]}})
            self.best_epoch, self._score_before = state_dict["best_epoch"], self.best_model_score
