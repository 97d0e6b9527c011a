"""A model, its data and their Trainer: the one place that builds a Trainer."""

import math
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress import ProgressBar
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins import CheckpointIO, LayerSync
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment

from lightning_tpauc._ranks import data_group
from lightning_tpauc._terminal import can_redraw
from lightning_tpauc._types import Options
from lightning_tpauc.callbacks._checkpoints import AtomicCheckpointIO, BestCheckpoint
from lightning_tpauc.callbacks._resume import ResumableCheckpoint
from lightning_tpauc.callbacks._sync_norm import SafeSyncBatchNorm
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.module._classifier import TPAUCClassifier
from lightning_tpauc.run._folder import Place
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.run._wandb import start_wandb

_MOST_WORK = 10_000_000  # a batch's rows times the weights

_SECONDS_BETWEEN_FOLD_SAVES = 5.0  # a small table's epoch takes little longer than saving it


class _Bar(TQDMProgressBar):
    def get_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(*args, **kwargs).items() if name != "v_num"}


class _EpochLines(ProgressBar):
    _is_on = True

    def disable(self) -> None:
        self._is_on = False

    def enable(self) -> None:
        self._is_on = True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        shown = [f"{name} {value:.4g}" for name, value in trainer.progress_bar_metrics.items()]
        if self._is_on:
            print(f"Epoch {trainer.current_epoch}: {', '.join(shown) or 'done'}", flush=True)


def progress_display() -> ProgressBar:
    """Return the callback that suits the output."""
    if can_redraw(sys.stdout):
        return _Bar()
    return _EpochLines()


class OneThreadIfSmall(Callback):
    """A small table's steps are too short to share. Further threads would save no time, and spin while they wait."""

    def __init__(self) -> None:
        self._threads: int | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        inputs = getattr(getattr(getattr(trainer, "datamodule", None), "source", None), "input_reader", None)
        is_table = isinstance(pl_module, TPAUCClassifier) and isinstance(inputs, TableInputs)
        if not is_table or pl_module.device.type != "cpu" or "OMP_NUM_THREADS" in os.environ:
            return
        rows = getattr(getattr(trainer.train_dataloader, "sampler", None), "batch_size", math.inf)
        weights = sum(parameter.numel() for parameter in pl_module.parameters() if parameter.requires_grad)
        if weights * rows <= _MOST_WORK:
            self._threads = torch.get_num_threads()
            torch.set_num_threads(1)

    def on_train_end(self, *_: object) -> None:
        if self._threads is not None:
            torch.set_num_threads(self._threads)
            self._threads = None

    def on_exception(self, *_: object) -> None:
        self.on_train_end()


def as_list(value: object) -> list[Any]:
    """Return one of the Trainer's arguments that take one object or several as a new list."""
    if value is None or isinstance(value, bool):
        return []
    if isinstance(value, list):
        return list(value)
    return [value]


def _unless_present(items: list[Any], kind: type, default: object) -> list[Any]:
    """Add ``default``, unless the user has given one of its kind."""
    if any(isinstance(item, kind) for item in items):
        return items
    return [*items, default]


def _requeue_signal(plugins: list[Any]) -> int | None:
    given = next((plugin for plugin in plugins if isinstance(plugin, ClusterEnvironment)), None)
    if given is None:
        return getattr(signal, "SIGUSR1", None)
    if not getattr(given, "auto_requeue", False):
        return None
    return getattr(given, "requeue_signal", None)


class Interrupted(SystemExit):
    """Training was stopped by a signal, and can be resumed from ``folder``."""

    def __init__(self, code: Any, folder: Path) -> None:
        super().__init__(code)
        self.folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.folder)


def loggers_of(spec: RunSpec, folder: Path, command: str, cleanup: ExitStack) -> list[Any]:
    """Return the loggers that go before the user's. ``cleanup`` ends the wandb run."""
    if spec.output == "trial":  # some callbacks refuse to run without a logger
        if spec.trainer.options["callbacks"]:
            return [DummyLogger()]
        return []
    loggers: list[Any] = [] if spec.trainer.options["logger"] is False else [CSVLogger(folder, name="logs")]
    if spec.wandb.project and command != "predict":
        wandb = start_wandb(spec.wandb, folder, command)
    else:
        wandb = None
    if wandb is not None:
        loggers.append(wandb)
        cleanup.push(lambda error, *_: wandb.close(int(error is not None)))
    return loggers


class Training:
    """A Trainer with what it works on.

    Args:
        spec: The Trainer's options, and how to save.
        model: The module.
        data: Its DataModule.
        place: Where to write, and the checkpoint to start from.
        watchers: Callbacks that go before the user's.
        loggers: Those that go before the user's. None logs nothing at all.
        saves: Whether checkpoints are written.

    Attributes:
        best: The callback that keeps best.ckpt, if there is one.
    """

    def __init__(
        self,
        spec: RunSpec,
        model: Any,
        data: Any,
        place: Place,
        watchers: list[Callback],
        loggers: list[Any] | None,
        *,
        saves: bool = False,
    ) -> None:
        self.model, self.data = model, data
        self.folder, self.start = place
        self.best: BestCheckpoint | None = None
        options = spec.trainer.arguments()
        plugins = self._plugins(spec, options)
        saves = saves and options.get("enable_checkpointing") is not False
        callbacks = [*watchers, *(self._savers(spec, plugins) if saves else []), *as_list(options["callbacks"])]
        if options["enable_progress_bar"] is not False:
            callbacks = _unless_present(callbacks, ProgressBar, progress_display())
        if loggers is None:
            loggers = []
        else:
            loggers = loggers + as_list(options.get("logger"))
        options.update(callbacks=callbacks, plugins=plugins, logger=loggers or False, precision=spec.precision)
        # Under SLURM, Lightning resumes from any checkpoint of its own in this folder, so it must be the run's own.
        options.update(default_root_dir=self.folder, enable_checkpointing=saves)
        self.trainer = Trainer(**options)

    @staticmethod
    def _plugins(spec: RunSpec, options: Options) -> list[Any]:
        plugins = _unless_present(as_list(options["plugins"]), CheckpointIO, AtomicCheckpointIO())
        if options.get("sync_batchnorm"):
            plugins = _unless_present(plugins, LayerSync, SafeSyncBatchNorm())
        if spec.output == "trial":  # which is one process, also inside a job of SLURM or torchrun
            plugins = _unless_present(plugins, ClusterEnvironment, LightningEnvironment())
        return plugins

    def _savers(self, spec: RunSpec, plugins: list[Any]) -> list[Callback]:
        folder, saving = self.folder / "checkpoints", spec.checkpoint
        if saving.monitor:
            self.best = BestCheckpoint(folder, saving.monitor, saving.mode)
        last = ResumableCheckpoint(
            folder,
            every_minutes=saving.every_minutes,
            every_steps=saving.every_steps,
            every_epoch=spec.output != "trial",
            requeue_signal=_requeue_signal(plugins),
        )
        if spec.output == "fold":
            last.least_seconds = _SECONDS_BETWEEN_FOLD_SAVES
        return [*as_list(self.best), last]

    @property
    def best_path(self) -> str | None:
        """The best checkpoint, if one has been written."""
        if self.best is None or not self.best.best_model_path:
            return None
        return self.best.best_model_path

    def fit(self) -> None:
        """Train, or go on training."""
        try:
            self.trainer.fit(self.model, datamodule=self.data, ckpt_path=self.start, weights_only=True)
        except SystemExit as stop:
            raise Interrupted(stop.code, self.folder) from None
        self.folder = self.trainer.strategy.broadcast(self.folder)  # of a new run, only rank 0 has known it

    def evaluate(self, command: str, checkpoint: str | None) -> None:
        """Let the Trainer "validate" or "test" a checkpoint."""
        run = getattr(self.trainer, command)
        run(self.model, datamodule=self.data, ckpt_path=checkpoint, weights_only=True, verbose=False)

    def scores(self, model: Any, loader: object = None, checkpoint: str | None = None) -> np.ndarray:
        """Return a model's logits of a loader, or of the data to predict, in their order and on every rank."""
        if loader is None:
            source = {"datamodule": self.data}
        else:
            source = {"dataloaders": loader}
        batches: Any = self.trainer.predict(model, **source, ckpt_path=checkpoint, weights_only=True)
        # The ranks were dealt the batches in turn.
        turns = zip(*gather_objects([batch.cpu() for batch in batches], data_group(self.trainer)), strict=True)
        scores = torch.cat([batch for turn in turns for batch in turn])
        return scores.to(torch.promote_types(scores.dtype, torch.float32)).numpy()
