"""Carrying out one trial, through ``train``."""

import shutil
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from torch import Tensor

from lightning_tpauc.callbacks import BestCheckpoint, run_settings
from lightning_tpauc.evaluation import evaluate
from lightning_tpauc.experiments._format_1 import upgraded
from lightning_tpauc.experiments._runs import Limits, Record, RunFolder, Trial
from lightning_tpauc.run import (
    CheckpointOptions,
    Training,
    arguments_of,
    as_list,
    build_classifier,
    build_data,
    train,
    unless_present,
)

_MINUTES_BETWEEN_SAVES = 1.0


def _signed_values(scores: Any, target: Any, regions: Sequence[Limits]) -> list[float]:
    return [evaluate(scores, target, min_tpr=a, max_fpr=b).signed for a, b in regions]


class RegionValues(Callback):
    """Logs each validation's value in each region, reports each epoch, and stops a shared warm-up."""

    def __init__(self, trial: Trial, report: Callable[[int], None]) -> None:
        self._trial, self._report = trial, report
        self._batches: list[tuple[Tensor, Tensor]] = []
        self.history: list[dict[str, Any]] = []

    def on_validation_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        self._batches.append(pl_module.tpauc_state.batch)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores, target = (torch.cat(parts) for parts in zip(*self._batches, strict=True))
        self._batches, values = [], _signed_values(scores, target, self._trial.regions)
        self.history.append({"epoch": trainer.current_epoch, "step": max(trainer.global_step - 1, 0), "values": values})
        for place, value in enumerate(values):
            pl_module.log(f"region_{place}", torch.tensor(value, dtype=torch.float64), logger=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._report(trainer.current_epoch + 1)
        trainer.should_stop |= trainer.current_epoch + 1 == self._trial.stop_epoch

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]


def _trainer_options(trial: Trial, gpu: int | None) -> dict[str, Any]:
    options = arguments_of(Trainer, trial.trainer)
    if trial.fold and not options["callbacks"]:  # a fold is scored once, at the end
        options["limit_val_batches"] = 0
    if trial.stop_epoch:
        options.update(min_epochs=None, min_steps=None)
    options["logger"] = DummyLogger() if options["callbacks"] else False  # some callbacks refuse to run without one
    # A run is one process, also inside a job of SLURM or torchrun.
    options["plugins"] = unless_present(as_list(options["plugins"]), ClusterEnvironment, LightningEnvironment())
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    return options | quiet | {"devices": 1 if gpu is None else [gpu]}


def _starting_point(trial: Trial, folder: RunFolder, bests: Sequence[BestCheckpoint]) -> Path | None:
    own = folder.file(trial, "run") / "checkpoints" / "last.ckpt"
    paths = [own, folder.file(trial, "unfinished.ckpt"), *([folder.file(trial.warmup, "ckpt")] if trial.warmup else [])]
    found = next((path for path in paths if path.is_file()), None)
    return found and upgraded(found, own, bests)


def _test(training: Training, trial: Trial, bests: Sequence[BestCheckpoint]) -> tuple[Record, Any]:
    test: Any = training.data.test_dataloader()
    target, groups, last = test.dataset.target, test.dataset.groups, training.scores(test)
    if all(best.best_model_score is not None for best in bests):
        values, epochs = [float(best.best_model_score or 0) for best in bests], [best.best_epoch for best in bests]
        scores = [training.scores(test, best.best_model_path) for best in bests]
    else:  # no validation followed the warm-up
        values, epochs = _validate(training, trial), [training.trainer.current_epoch - 1] * len(bests)
        scores = [last] * len(bests)
    tests = [_signed_values(row, target, [region])[0] for row, region in zip(scores, trial.regions, strict=True)]
    record = {
        "val": values,
        "best_epoch": epochs,
        "test": tests,
        "test_last": _signed_values(last, target, trial.regions),
    }
    samples = {"scores": np.stack(scores).astype(np.float64), "target": target}
    return record, samples if groups is None else samples | {"groups": np.asarray(groups, dtype=str)}


def _validate(training: Training, trial: Trial) -> list[float]:
    loader: Any = training.data.val_dataloader()
    return _signed_values(training.scores(loader), loader.dataset.target, trial.regions)


def carry_out(trial: Trial, folder: RunFolder, gpu: int | None, report: Callable[[int], None]) -> list[str]:
    """Train, score, and keep the result in ``folder``. Returns the warnings that were raised.

    Args:
        trial: What to train.
        folder: Where results and checkpoints are.
        gpu: The CUDA device, if any.
        report: Hears the number of epochs that are done.
    """
    started, place = time.monotonic(), folder.file(trial, "run")
    with warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("ignore", "The checkpoint was trained with|Training stopped within the warm-up")
        seed_everything(trial.data["seed"], workers=True, verbose=False)
        model = build_classifier(trial.model)
        data = build_data(trial.data, trial.data_digest, trial.fold, model)
        model.tpauc_logging = bool(trial.trainer["callbacks"])
        watch, regions = (
            RegionValues(trial, report),
            () if trial.fold or trial.stop_epoch else range(len(trial.regions)),
        )
        bests = [BestCheckpoint(place / f"region-{number}", f"region_{number}") for number in regions]
        start, saving = (
            _starting_point(trial, folder, bests),
            CheckpointOptions("", every_minutes=_MINUTES_BETWEEN_SAVES),
        )
        training = Training(model, data, _trainer_options(trial, gpu), place, start, [watch, *bests], saving, False)
        train(training)
        facts: Record = {"only_warmup": model.tpauc_warming_up, "described": run_settings(training.trainer, [])}
        if trial.stop_epoch:
            (place / "checkpoints" / "last.ckpt").replace(folder.file(trial, "ckpt"))
        elif trial.fold:
            folder.keep(trial, {"val": _validate(training, trial), "seconds": time.monotonic() - started} | facts)
        else:
            facts["history"] = watch.history  # before a best checkpoint brings its shorter one back
            record, samples = _test(training, trial, bests)
            folder.keep(trial, record | facts | {"seconds": time.monotonic() - started}, samples)
    shutil.rmtree(place, ignore_errors=True)
    folder.file(trial, "unfinished.ckpt").unlink(missing_ok=True)
    return [str(warning.message) for warning in raised]
