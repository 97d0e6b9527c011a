"""Evaluating each validation and test, and choosing the threshold that a checkpoint deploys."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_tpauc._ranks import data_group
from lightning_tpauc.data import LongTailDataModule, gathered_names
from lightning_tpauc.evaluation import Evaluation, evaluate
from lightning_tpauc.functional import IGNORED
from lightning_tpauc.metrics import TwoWayPartialAUC
from lightning_tpauc.module._metric_watch import MetricWatch, PixelGroups
from lightning_tpauc.module._packages import OtherCallback
from lightning_tpauc.module._padding import evaluation_loader
from lightning_tpauc.module._threshold import EvaluationOptions, guarantee_of, threshold_entries

_MOST_FOR_BOOTSTRAP = 1_000_000


def _samples_of(trainer: Trainer) -> tuple[str, bool | None]:
    """Return the name of the samples at hand, and whether they also trained or chose the model."""
    name = "the test samples" if trainer.testing else "the validation samples"
    if trainer.state.fn == "fit":
        return name, True
    data: Any = getattr(trainer, "datamodule", None)
    rows = getattr(getattr(evaluation_loader(trainer), "dataset", None), "rows", None)
    is_its_split = (
        isinstance(data, LongTailDataModule) and rows is data.plan().splits["test" if trainer.testing else "val"]
    )
    relation = data.relation_to_checkpoint if is_its_split else "unknown"
    if relation == "other split":
        return f"{name} of another split, some of which trained the model", True
    return name, not trainer.testing if relation == "same" else None


class Evaluator(Callback, OtherCallback):
    """Evaluates the first ``TwoWayPartialAUC`` that a module updates, on rank 0 and over all ranks.

    A validation in training chooses the threshold, a checkpoint of those weights keeps it, and a test tries it.

    Attributes:
        metric: The metric of the latest validation or test.
        evaluations: The latest of "val" and of "test". A stage has none if its samples were too few.
    """

    def __init__(self, column: int = 0, options: EvaluationOptions | None = None) -> None:
        self.column, self._options = column, options or EvaluationOptions()
        self.metric: TwoWayPartialAUC | None = None
        self.evaluations: dict[str, Evaluation] = {}
        self.watch: MetricWatch | None = None
        self._pixels = PixelGroups()
        self._entries, self._step = threshold_entries(None, None), -1

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.watch, self._pixels = MetricWatch(pl_module), PixelGroups()

    on_test_epoch_start = on_validation_epoch_start

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if dataloader_idx == 0 and self.watch and (metric := self.watch.local()) is not None:
            self._pixels.add(metric.latest_batch().scores, batch)

    on_validation_batch_end = on_test_batch_end

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        stage = "test" if trainer.testing else "val"
        self.evaluations.pop(stage, None)
        metric = self.metric = self.watch.agreed(data_group(trainer)) if self.watch else None
        if metric is None or (evaluation := self._evaluate(trainer, metric)) is None:
            return
        if trainer.state.fn == "fit":
            self._entries, self._step = threshold_entries(evaluation, self._options.deploy), trainer.global_step
        deployed = guarantee_of(self._entries, self._options.deploy, evaluation.region)
        # A validation of weights that have never had a threshold for this region may suggest one. A test may not.
        suggests = stage == "val" and deployed.threshold is None and deployed.shortfall == "unknown"
        self.evaluations[stage] = evaluation if suggests else evaluation.deploying(deployed)

    on_test_epoch_end = on_validation_epoch_end

    def _evaluate(self, trainer: Trainer, metric: TwoWayPartialAUC) -> Evaluation | None:
        """Every rank must call it."""
        if not 0 <= self.column < metric.layout.columns:
            raise ValueError(f"`column` must be from 0 to {metric.layout.columns - 1} here, got {self.column}.")
        scores, labels, weights = metric.all_samples().column(self.column)
        inputs, region = self._pixels.gathered(data_group(trainer)), metric.region
        if not trainer.is_global_zero:
            return None
        groups, by = gathered_names(evaluation_loader(trainer), len(scores), self._options.by)
        groups = inputs if inputs is not None and len(inputs) == len(scores) else groups
        quick = len(scores) > _MOST_FOR_BOOTSTRAP / (1 if groups is None else 10) and region.ties == "polygon"
        evaluation = evaluate(
            scores,
            labels,
            sample_weight=weights,
            groups=groups,
            by=by,
            ignore_index=IGNORED,
            method="analytic" if quick else "bootstrap",
            **vars(region) | self._options.for_evaluate(),
        )
        return None if region.shortage(*evaluation.counts) else evaluation.of_samples(*_samples_of(trainer))

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # Weights that have moved since the validation have no threshold.
        checkpoint.update(self._entries if self._step == checkpoint["global_step"] else dict.fromkeys(self._entries))

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._entries, self._step = {key: checkpoint.get(key) for key in self._entries}, checkpoint["global_step"]
