"""A model, its data and their Trainer: the one place that builds a Trainer, keeps the best epoch and resumes."""

import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins import CheckpointIO, LayerSync
from lightning.pytorch.plugins.environments import ClusterEnvironment

from lightning_tpauc.callbacks import AtomicCheckpointIO, BestCheckpoint, ResumableCheckpoint, SafeSyncBatchNorm
from lightning_tpauc.data import LongTailDataModule
from lightning_tpauc.functional import gather_objects
from lightning_tpauc.module import TPAUCClassifier
from lightning_tpauc.run._parser import CheckpointOptions


def as_list(value: Any) -> list[Any]:
    """Return one of the Trainer's arguments that take one object or several as a new list."""
    return [] if value is None or isinstance(value, bool) else list(value) if isinstance(value, list) else [value]


def unless_present(items: list[Any], kind: type, default: Any) -> list[Any]:
    """Add ``default``, unless the user has given one of its kind."""
    return items if any(isinstance(item, kind) for item in items) else [*items, default]


def _requeue_signal(plugins: list[Any]) -> int | None:
    given = next((plugin for plugin in plugins if isinstance(plugin, ClusterEnvironment)), None)
    if given is None:
        return getattr(signal, "SIGUSR1", None)
    return getattr(given, "requeue_signal", None) if getattr(given, "auto_requeue", False) else None


class Interrupted(SystemExit):
    """Training was stopped by a signal, and can be resumed from ``folder``."""

    def __init__(self, code: Any, folder: Path) -> None:
        super().__init__(code)
        self.folder = folder


@dataclass
class Training:
    """Everything that is needed to train, built and checked.

    Attributes:
        options: The Trainer's arguments.
        folder: Where the run writes.
        start: The checkpoint to start from.
        watchers: Callbacks that go before the user's.
        saving: How to save. None saves nothing.
        saves_each_epoch: If not, last.ckpt is written only at its interval, and when training is told to stop.
    """

    model: TPAUCClassifier
    data: LongTailDataModule
    options: dict[str, Any]
    folder: Path
    start: str | Path | None = None
    watchers: list[Callback] = field(default_factory=list)
    saving: CheckpointOptions | None = None
    saves_each_epoch: bool = True

    def __post_init__(self) -> None:
        options, saving, checkpoints = dict(self.options), self.saving, self.folder / "checkpoints"
        plugins = unless_present(as_list(options.pop("plugins", None)), CheckpointIO, AtomicCheckpointIO())
        if options.get("sync_batchnorm"):
            plugins = unless_present(plugins, LayerSync, SafeSyncBatchNorm())
        callbacks, self.best = [*self.watchers, *as_list(options.pop("callbacks", None))], None
        if saving is None:
            options["enable_checkpointing"] = False
        else:
            self.best = BestCheckpoint(checkpoints, saving.monitor, saving.mode) if saving.monitor else None
            last = ResumableCheckpoint(
                checkpoints,
                every_minutes=saving.every_minutes,
                every_steps=saving.every_steps,
                every_epoch=self.saves_each_epoch,
                requeue_signal=_requeue_signal(plugins),
            )
            callbacks[len(self.watchers) : len(self.watchers)] = [*as_list(self.best), last]
        # Under SLURM, Lightning resumes from any checkpoint of its own in this folder, so it must be the run's own.
        options.update(default_root_dir=self.folder, callbacks=callbacks, plugins=plugins)
        self.trainer = Trainer(**options)

    def fit(self) -> None:
        """Train, or go on training."""
        try:
            self.trainer.fit(self.model, datamodule=self.data, ckpt_path=self.start, weights_only=True)
        except SystemExit as stop:
            raise Interrupted(stop.code, self.folder) from None
        self.folder = self.trainer.strategy.broadcast(self.folder)  # of a new run, only rank 0 has known it

    def scores(self, loader: Any, checkpoint: str | Path | None = None) -> np.ndarray:
        """Return the logits of one of the DataModule's loaders, in its order and on every rank."""
        batches: Any = self.trainer.predict(self.model, loader, ckpt_path=checkpoint, weights_only=True)
        return in_order([batch.cpu() for batch in batches])


def in_order(batches: list[torch.Tensor]) -> np.ndarray:
    """Join the batches of scores that the ranks were dealt in turn. Every rank must call it."""
    turns = zip(*gather_objects(batches, None), strict=True)
    scores = torch.cat([batch for turn in turns for batch in turn])
    return scores.to(torch.promote_types(scores.dtype, torch.float32)).numpy()
