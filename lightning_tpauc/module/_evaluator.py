"""Evaluating each validation and test, and choosing the threshold that a checkpoint deploys."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_tpauc.data import gathered_groups
from lightning_tpauc.evaluation import Evaluation, evaluate
from lightning_tpauc.functional import IGNORED, Region
from lightning_tpauc.metrics import TwoWayPartialAUC
from lightning_tpauc.module._metric_watch import MetricWatch, PixelGroups
from lightning_tpauc.module._packages import OtherCallback
from lightning_tpauc.module._padding import evaluation_loader

THRESHOLD_KEY = "tpauc_operating_point"
_MOST_FOR_BOOTSTRAP = 1_000_000


def _limits(region: Region) -> dict[str, float]:
    return {"min_tpr": float(region.min_tpr), "max_fpr": float(region.max_fpr)}


def stored_threshold(evaluation: Evaluation) -> dict[str, float] | None:
    """Return the threshold that an evaluation chooses, as a checkpoint keeps it."""
    point = evaluation.operating_point
    return None if point is None else point._asdict() | _limits(evaluation.region)


def threshold_of(checkpoint: dict[str, Any]) -> float | None:
    """Return the threshold that a checkpoint deploys, if it has one."""
    return (checkpoint.get(THRESHOLD_KEY) or {}).get("threshold")


class Evaluator(Callback, OtherCallback):
    """Evaluates the first ``TwoWayPartialAUC`` that a module updates, on rank 0 and over all ranks.

    A validation in training chooses the threshold, a checkpoint of those weights keeps it, and a test tries it.

    Attributes:
        metric: The metric of the latest validation or test.
        evaluations: The latest of "val" and of "test". A stage has none if its samples were too few.
    """

    def __init__(self, column: int = 0) -> None:
        self.column = column
        self.metric: TwoWayPartialAUC | None = None
        self.evaluations: dict[str, Evaluation] = {}
        self.watch: MetricWatch | None = None
        self._pixels = PixelGroups()
        self._chosen: dict[str, float] | None = None
        self._step = -1

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.watch, self._pixels = MetricWatch(pl_module), PixelGroups()

    on_test_epoch_start = on_validation_epoch_start

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if (
            trainer.state.fn != "fit"
            and dataloader_idx == 0
            and self.watch
            and (metric := self.watch.local()) is not None
        ):
            self._pixels.add(metric.latest_batch().scores, batch)

    on_validation_batch_end = on_test_batch_end

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        stage, fitting = "test" if trainer.testing else "val", trainer.state.fn == "fit"
        self.evaluations.pop(stage, None)
        metric = self.metric = self.watch.agreed() if self.watch else None
        if metric is None:
            return
        if not 0 <= self.column < metric.layout.columns:
            raise ValueError(f"`column` must be from 0 to {metric.layout.columns - 1} here, got {self.column}.")
        scores, labels, weights = metric.all_samples().column(self.column)
        groups = None if fitting else self._pixels.gathered()
        if not trainer.is_global_zero:
            return
        if groups is None and not fitting:
            groups = gathered_groups(evaluation_loader(trainer), len(scores))
        region = metric.region
        tried = self._chosen if stage == "test" and _limits(region).items() <= (self._chosen or {}).items() else None
        quick = len(scores) > _MOST_FOR_BOOTSTRAP / (1 if groups is None else 10) and region.ties == "polygon"
        evaluation = evaluate(
            scores,
            labels,
            sample_weight=weights,
            groups=groups if groups is not None and len(groups) == len(scores) else None,
            threshold=tried["threshold"] if tried else None,
            ignore_index=IGNORED,
            method="analytic" if quick else "bootstrap",
            **vars(region),
        )
        if not region.shortage(*evaluation.counts):
            self.evaluations[stage] = evaluation
            if fitting:
                self._chosen, self._step = stored_threshold(evaluation), trainer.global_step

    on_test_epoch_end = on_validation_epoch_end

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # Weights that have moved since the validation have no threshold.
        checkpoint[THRESHOLD_KEY] = self._chosen if self._step == checkpoint["global_step"] else None

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._chosen, self._step = checkpoint.get(THRESHOLD_KEY), checkpoint["global_step"]
