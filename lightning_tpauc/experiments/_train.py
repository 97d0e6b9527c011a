"""Carrying out one trial, through ``train``."""

import shutil
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_tpauc._files import is_damaged
from lightning_tpauc._types import Options, State
from lightning_tpauc.callbacks._checkpoints import BestCheckpoint
from lightning_tpauc.callbacks._report import run_settings
from lightning_tpauc.data._batches import AnyBatch, weight_of
from lightning_tpauc.experiments._runs import Record, RunFolder, Trial, Truth, data_of, ordering_value, samples_to_keep
from lightning_tpauc.run._spec import CheckpointOptions, RunSpec
from lightning_tpauc.run._train import train
from lightning_tpauc.run._training import Training

_MINUTES_BETWEEN_SAVES = 1.0
_QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}


class RegionValues(Callback):
    """Logs each validation's value in each region."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._batches: list[tuple[Tensor | None, ...]] = []
        self.history: list[dict[str, Any]] = []

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: object, batch: AnyBatch, *_: object
    ) -> None:
        self._batches.append((*pl_module.tpauc_state.whole_batch, weight_of(batch)))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        sides: Any = zip(*self._batches, strict=True)
        scores, target, weights = (None if parts[0] is None else torch.cat(parts) for parts in sides)
        groups = trainer.val_dataloaders.dataset.groups if self._trial.spec.evaluation.aggregate else None  # type: ignore[union-attr]
        truth = Truth(target, None if groups is None else groups[: len(target)], weights)  # type: ignore[arg-type]
        self._batches = []
        found = [self._trial.evaluate(scores, truth, limits) for limits in self._trial.regions]
        values = list(map(ordering_value, found))
        self.history.append({"epoch": trainer.current_epoch, "step": max(trainer.global_step - 1, 0), "values": values})
        for place, each in enumerate(found):
            pl_module.log(f"region_{place}", torch.tensor(each.signed, dtype=torch.float64), logger=False)

    def state_dict(self) -> State:
        return {"history": self.history}

    def load_state_dict(self, state_dict: State) -> None:
        self.history = state_dict["history"]


def _spec_of(trial: Trial, gpu: int | None, place: Path, watchers: list[Callback]) -> RunSpec:
    last = place / "checkpoints" / "last.ckpt"
    options: Options = _QUIET | {"devices": 1 if gpu is None else [gpu], "default_root_dir": str(place.parent)}
    if trial.fold and not trial.trainer["callbacks"]:  # a fold is scored once, at the end
        options["limit_val_batches"] = 0
    return replace(
        trial.spec,
        trainer=trial.spec.trainer.with_options(**options),
        data=replace(trial.spec.data, built=data_of(trial)),
        checkpoint=CheckpointOptions("", every_minutes=_MINUTES_BETWEEN_SAVES),
        run_name=place.name,
        start=str(last) if last.is_file() and not is_damaged(last) else None,
        output="trial",
        watchers=tuple(watchers),
    )


def _truth_of(loader: Any) -> Truth:
    return Truth(loader.dataset.target, loader.dataset.groups, loader.dataset.weights)


def _values(training: Training, trial: Trial, loader: object, checkpoint: str | None = None) -> tuple[Any, list[float]]:
    """Return the scores of a split, and their value in each region."""
    scores = training.scores(training.model, loader, checkpoint)
    return scores, trial.signed_values(scores, _truth_of(loader))


def _test(training: Training, trial: Trial, bests: Sequence[BestCheckpoint]) -> tuple[Record, Any]:
    val, test = training.data.val_dataloader(), training.data.test_dataloader()
    last_scores, last_values = _values(training, trial, test)
    record: Record = {"test": [], "test_last": last_values}
    scores = []
    if any(best.best_model_score is None for best in bests):  # no validation followed the warm-up
        record |= {"val": _values(training, trial, val)[1], "test": last_values}
        record["best_epoch"] = [training.trainer.current_epoch - 1] * len(bests)
        scores = [last_scores] * len(bests)
    else:
        # Read first, since loading one region's checkpoint brings back the other callbacks' states of that time.
        record["val"] = [float(best.best_model_score or 0) for best in bests]
        record["best_epoch"] = [best.best_epoch for best in bests]
        for region, path in enumerate([best.best_model_path for best in bests]):
            if trial.labelling:  # whose value is not the one that was watched
                record["val"][region] = _values(training, trial, val, path)[1][region]
            best_scores, values = _values(training, trial, test, path)
            scores.append(best_scores)
            record["test"].append(values[region])
    return record, samples_to_keep(scores, _truth_of(test))


def carry_out(trial: Trial, folder: RunFolder, gpu: int | None) -> None:
    """Train, score, and keep the result in ``folder``."""
    started, place = time.monotonic(), folder.file(trial, "run")
    warnings.filterwarnings("ignore", "Training stopped within the warm-up")
    watch = RegionValues(trial)
    regions = () if trial.fold else range(len(trial.regions))
    bests = [BestCheckpoint(place / f"region-{number}", f"region_{number}") for number in regions]
    training = train(_spec_of(trial, gpu, place, [watch, *bests])).training
    assert training is not None
    record: Record = {"only_warmup": training.model.tpauc_warming_up, "described": run_settings(training.trainer, [])}
    samples = None
    if trial.fold:
        record["val"] = _values(training, trial, training.data.val_dataloader())[1]
    else:
        record["history"] = watch.history  # before a best checkpoint brings its shorter one back
        tested, samples = _test(training, trial, bests)
        record |= tested
    folder.keep(trial, record | {"seconds": time.monotonic() - started}, samples)
    shutil.rmtree(place, ignore_errors=True)
