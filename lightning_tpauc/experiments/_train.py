"""Carrying out one run."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from torch import Tensor

from lightning_tpauc.callbacks import AtomicCheckpointIO
from lightning_tpauc.callbacks._facts import run_settings
from lightning_tpauc.callbacks._random_state import random_state, set_random_state
from lightning_tpauc.callbacks._trainer_lists import as_list, unless_present
from lightning_tpauc.data import LongTailDataModule
from lightning_tpauc.experiments._build import arguments_of, build_classifier, build_data
from lightning_tpauc.experiments._runs import Limits, Record, Run, RunFolder
from lightning_tpauc.functional import two_way_partial_auc

_SECONDS_BETWEEN_SAVES = 60


def _signed_values(scores: Tensor, target: Any, regions: Sequence[Limits]) -> list[float]:
    return [float(two_way_partial_auc(scores, target, min_tpr=a, max_fpr=b, signed=True)) for a, b in regions]


class _BestEpochs(Callback):
    """Keeps, for each region, the weights of its best validation after the warm-up, as ``BestCheckpoint`` would."""

    def __init__(self, regions: Sequence[Limits]) -> None:
        self._regions = regions
        self._batches: list[tuple[Tensor, Tensor]] = []
        self.history: list[dict[str, Any]] = []
        self.best: list[dict[str, Any]] = [{"value": -math.inf}] * len(regions)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        self._batches.append(pl_module._tpauc_batch)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        scores, target = (torch.cat(parts) for parts in zip(*self._batches, strict=True))
        self._batches = []
        values = _signed_values(scores, target, self._regions)
        self.history.append({"epoch": trainer.current_epoch, "step": max(trainer.global_step - 1, 0), "values": values})
        if not pl_module._tpauc_objective_is_to_come():
            self.offer(values, trainer.current_epoch, pl_module)

    def offer(self, values: Sequence[float], epoch: int, model: Any) -> None:
        """Keep the model's weights for the regions where they are the best so far."""
        better = [place for place, value in enumerate(values) if value > self.best[place]["value"]]
        weights = {name: value.to("cpu", copy=True) for name, value in model.network.state_dict().items() if better}
        for place in better:
            self.best[place] = {"value": values[place], "epoch": epoch, "weights": weights}

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best = state_dict["history"], state_dict["best"]


class _EpochEnds(Checkpoint):
    """Reports each epoch, saves a long run now and then, and saves and stops a shared warm-up."""

    def __init__(self, run: Run, folder: RunFolder, report: Callable[[int], None]) -> None:
        self._run, self._folder, self._report = run, folder, report
        self._saved_at = time.monotonic()
        self._restored: dict[str, Any] = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._restored:
            set_random_state(self._restored, pl_module.device)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._report(trainer.current_epoch + 1)
        if trainer.current_epoch + 1 == self._run.stop_epoch:
            trainer.save_checkpoint(self._folder.file(self._run, "ckpt"), weights_only=False)
            trainer.should_stop = True
        elif time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            trainer.save_checkpoint(self._folder.file(self._run, "unfinished.ckpt"), weights_only=False)
            self._saved_at = time.monotonic()

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["random_state"] = random_state(pl_module.device)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._restored = checkpoint["random_state"]


def _trainer(run: Run, folder: RunFolder, gpu: int | None, callbacks: list[Callback]) -> Trainer:
    arguments = arguments_of(Trainer, run.trainer)
    own_callbacks = as_list(arguments["callbacks"])
    if run.fold and not own_callbacks:  # a fold is scored once, at the end
        arguments["limit_val_batches"] = 0
    arguments["callbacks"] = own_callbacks + callbacks
    arguments["logger"] = DummyLogger() if own_callbacks else False  # some callbacks refuse to run without one
    plugins = unless_present(as_list(arguments["plugins"]), CheckpointIO, AtomicCheckpointIO())
    # A run is one process, also inside a job of SLURM or torchrun.
    arguments["plugins"] = unless_present(plugins, ClusterEnvironment, LightningEnvironment())
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    arguments.update(quiet, devices=1 if gpu is None else [gpu], default_root_dir=folder.path)
    return Trainer(**arguments)


def _scores(trainer: Trainer, model: LightningModule, loader: Any) -> Tensor:
    batches: Any = trainer.predict(model, loader)
    return torch.cat(batches)


def _validate(trainer: Trainer, model: LightningModule, data: LongTailDataModule, run: Run) -> list[float]:
    loader: Any = data.val_dataloader()
    return _signed_values(_scores(trainer, model, loader), loader.dataset.target, run.regions)


def _test(trainer: Trainer, model: Any, data: LongTailDataModule, run: Run, watch: _BestEpochs) -> tuple[Record, Any]:
    if "weights" not in watch.best[0]:  # no validation followed the warm-up
        watch.offer(_validate(trainer, model, data, run), trainer.current_epoch - 1, model)
    loader: Any = data.test_dataloader()
    target, groups = loader.dataset.target, loader.dataset.groups
    last = _signed_values(_scores(trainer, model, loader), target, run.regions)
    by_weights = {}
    for best in watch.best:
        if id(best["weights"]) not in by_weights:
            model.network.load_state_dict(best["weights"])
            by_weights[id(best["weights"])] = _scores(trainer, model, loader)
    scores = [by_weights[id(best["weights"])] for best in watch.best]
    record = {
        "val": [best["value"] for best in watch.best],
        "best_epoch": [best["epoch"] for best in watch.best],
        "test": [_signed_values(row, target, [region])[0] for row, region in zip(scores, run.regions, strict=True)],
        "test_last": last,
        "history": watch.history,
    }
    samples = {"scores": torch.stack(scores).double().numpy(), "target": target}
    return record, samples if groups is None else samples | {"groups": np.asarray(groups, dtype=str)}


def _starting_point(run: Run, folder: RunFolder) -> Path | None:
    paths = [folder.file(run, "unfinished.ckpt"), *([folder.file(run.warmup, "ckpt")] if run.warmup else [])]
    return next((path for path in paths if path.is_file()), None)


def carry_out(run: Run, folder: RunFolder, gpu: int | None, report: Callable[[int], None]) -> list[str]:
    """Train, score, and keep the result in ``folder``. Returns the warnings that were raised.

    Args:
        run: What to train.
        folder: Where results and checkpoints are.
        gpu: The CUDA device, if any.
        report: Hears the number of epochs that are done.
    """
    started = time.monotonic()
    with warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("ignore", "The checkpoint was trained with")  # a shared warm-up was
        seed_everything(run.data["seed"], workers=True, verbose=False)
        model, data = build_classifier(run.model), build_data(run.data, run.data_digest, run.fold)
        model._tpauc_logs = bool(run.trainer["callbacks"])
        watch = _BestEpochs(run.regions)
        trainer = _trainer(run, folder, gpu, [watch, _EpochEnds(run, folder, report)])
        trainer.fit(model, datamodule=data, ckpt_path=_starting_point(run, folder), weights_only=True)
        if not run.stop_epoch:
            described = run_settings(trainer, [])  # while the Trainer still knows that it was fitting
            record: Record
            if run.fold:
                record, samples = {"val": _validate(trainer, model, data, run)}, None
            else:
                record, samples = _test(trainer, model, data, run, watch)
            record |= {"only_warmup": model.tpauc_warming_up, "seconds": round(time.monotonic() - started, 3)}
            folder.keep(run, record | {"described": described}, samples)
    folder.file(run, "unfinished.ckpt").unlink(missing_ok=True)
    return [str(warning.message) for warning in raised]
