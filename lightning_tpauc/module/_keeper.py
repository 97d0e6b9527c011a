"""Giving each checkpoint its threshold, and the record from which a predictor is made."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._ranks import data_group
from lightning_tpauc.data import Inputs, LongTailDataModule, forms_of, gathered_names
from lightning_tpauc.evaluation import AnyEvaluation, EvaluationOptions
from lightning_tpauc.functional import (
    IGNORED,
    MOST_LABELS,
    UNNAMED,
    Regions,
    Samples,
    gather_objects,
    samples_on_first,
    stand_ins_on_first,
)
from lightning_tpauc.metrics import TwoWayPartialAUC
from lightning_tpauc.module._metric_watch import MetricWatch, PixelGroups
from lightning_tpauc.module._packages import OtherCallback, OutsideTheStep
from lightning_tpauc.module._padding import evaluation_loader
from lightning_tpauc.module._record import PredictorRecord
from lightning_tpauc.module._stage_metrics import StageScores
from lightning_tpauc.module._threshold import guarantees_of, threshold_entries
from lightning_tpauc.module._traits import changes_batches, kept_arguments, weight_marks

_MOST_FOR_BOOTSTRAP = 1_000_000
# The samples, and the scores of all labels, that are gathered for a user who has not asked for a threshold.
_MOST_UNASKED, _MOST_UNASKED_OF_LABELS = 1_000_000, 10_000_000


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


class ThresholdKeeper(OutsideTheStep, Callback, OtherCallback):
    """Each validation in training chooses the threshold, and a checkpoint of those weights keeps it.

    The mixin adds one to a Trainer that has none. It stays after training, for a checkpoint that is saved by hand.

    Args:
        column: The one class or label to evaluate, if the metric has several without names. By default all the
            mixin's labels are.
        options: How to evaluate.
        model_options: What the record keeps for building a user's own module.
    """

    def __init__(
        self,
        column: int | None = None,
        options: EvaluationOptions | None = None,
        model_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.column, self._options, self._model_options = column, options or EvaluationOptions(), model_options or {}
        self.watch: MetricWatch | None = None
        self._pixels = PixelGroups()
        self._record: PredictorRecord | None = None
        self._has_seen_batch = False
        self._validation: AnyEvaluation | None = None  # whose threshold is found only when it is needed
        self._entries = threshold_entries(None, None)
        self._weights: tuple[int, int] | None = None  # the module and the step that the threshold is for
        # Of the weights in the validation and just after it, between which a callback may swap an average out.
        self._marks: list[list[float]] = []

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not self._has_seen_batch and hasattr(pl_module, "tpauc_state"):
            self._has_seen_batch, self._record = True, self._record_of(trainer, pl_module, batch)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._has_seen_batch = False

    def _record_of(self, trainer: Trainer, module: Any, batch: Any) -> PredictorRecord:
        # The batch has been through the module's hooks, and inputs come before them.
        inputs, regions = Inputs({} if changes_batches(module) else forms_of(batch)), module.tpauc_state.regions
        data = getattr(trainer, "datamodule", None)
        if isinstance(data, LongTailDataModule):
            record = PredictorRecord.of_data(data, inputs, regions, self._options)
        else:
            record = PredictorRecord(inputs.state(), regions, self._options, has_data_hooks=changes_batches(data))
        return replace(record, model_options=self._model_options, model_attributes=kept_arguments(module))

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.watch, self._pixels = MetricWatch(pl_module), PixelGroups()

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if dataloader_idx == 0 and self.watch and (metric := self.watch.local()) is not None:
            self._pixels.add(metric.latest_batch().scores, batch)
        if batch_idx == 0 and trainer.state.fn == "fit":
            self._marks = [weight_marks(pl_module)]

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            self._marks = [*self._marks[:1], weight_marks(pl_module)]

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        metric = self._metric(trainer)
        if metric is None or (metric.layout.columns > 1 and not self.takes_all_labels(metric)):
            return
        own_samples = sum(len(batch.scores) for batch in metric.batches())
        samples = sum(gather_objects(own_samples, data_group(trainer)))
        if samples <= min(_MOST_UNASKED, _MOST_UNASKED_OF_LABELS / metric.layout.columns):
            self._choose_on(self._evaluate(trainer, metric), trainer)

    def _metric(self, trainer: Trainer) -> TwoWayPartialAUC | None:
        """Return the metric of the evaluation at hand. Every rank must call it."""
        return self.watch.agreed(data_group(trainer)) if self.watch else None

    def takes_all_labels(self, metric: TwoWayPartialAUC) -> bool:
        """Say whether a metric has many labels that are all evaluated."""
        if not isinstance(metric, StageScores) or metric.regions.names is None:
            return False
        return metric.has_names or (self.column is None and metric.layout.columns <= MOST_LABELS)

    def _problem(self, trainer: Trainer, metric: TwoWayPartialAUC, has_pixels: bool) -> tuple[Samples, Regions]:
        """Give rank 0 all ranks' samples of the labels that are evaluated. Also return their regions."""
        span = metric.span()
        samples = metric.samples() if span.distributed else metric.all_samples()
        regions = metric.regions if isinstance(metric, StageScores) else None
        if regions is not None and self.takes_all_labels(metric):
            return samples_on_first(samples, span), regions
        column = self.column or 0
        if not 0 <= column < metric.layout.columns:
            raise ValueError(f"`column` must be from 0 to {metric.layout.columns - 1} here, got {column}.")
        region = metric.region if regions is None else list(regions.by_name.values())[column]
        regions = Regions({UNNAMED: region})
        has_groups = getattr(getattr(evaluation_loader(trainer), "dataset", None), "groups", None) is not None
        needs_rows = has_pixels or has_groups or self._options.by is not None or samples.weights is not None
        size, ranks_needing_rows = span.sum(torch.tensor([len(samples.scores), needs_rows])).tolist()
        if span.distributed and size > _MOST_FOR_BOOTSTRAP and not ranks_needing_rows:
            return stand_ins_on_first(samples.column(column), span, self._deployed_thresholds(trainer)), regions
        own = Samples(samples.scores[:, column, None], samples.labels[:, column, None], samples.weights)
        return samples_on_first(own, span).column(0), regions

    def _deployed_thresholds(self, trainer: Trainer) -> list[float]:
        """Return the threshold that the evaluation will be judged at, if it does not choose one itself."""
        entries = {} if trainer.state.fn == "fit" else self._threshold_entries()
        deployed = guarantees_of(entries, None, self._options.deploy).values()
        return [each.threshold for each in deployed if each.threshold is not None]

    def _evaluate(self, trainer: Trainer, metric: TwoWayPartialAUC) -> AnyEvaluation | None:
        """Return None for too few samples, and on every rank but 0. Every rank must call it."""
        inputs = self._pixels.gathered(data_group(trainer))
        (scores, labels, weights), regions = self._problem(trainer, metric, has_pixels=inputs is not None)
        if not trainer.is_global_zero:
            return None
        groups, by = gathered_names(evaluation_loader(trainer), len(scores), self._options.by)
        groups = inputs if inputs is not None and len(inputs) == len(scores) else groups
        quick = len(scores) > _MOST_FOR_BOOTSTRAP / (1 if groups is None else 10) and regions.first.ties == "polygon"
        evaluation = self._options.evaluate(
            scores,
            labels,
            regions,
            sample_weight=weights,
            groups=groups,
            by=by,
            ignore_index=IGNORED,
            method="analytic" if quick else "bootstrap",
        )
        if evaluation.shortage:
            return None
        data = getattr(trainer, "datamodule", None)
        if isinstance(data, LongTailDataModule):
            if weights is None and data.plan().catalog.weights is not None:
                rank_zero_warn(
                    "The data has sample weights, which the module ignores. Give `sample_weight=batch.weight`."
                )
            evaluation = evaluation.with_flaw(data.flaw(of_folds=data.fold is not None and not trainer.testing))
        return evaluation.of_samples(*_samples_of(trainer))

    def _choose_on(self, validation: AnyEvaluation | None, trainer: Trainer) -> None:
        if validation is not None:
            self._validation, self._weights = validation, (id(trainer.lightning_module), trainer.global_step)

    def _threshold_entries(self) -> dict[str, Any]:
        if self._validation is not None:
            self._entries, self._validation = threshold_entries(self._validation, self._options.deploy), None
        return self._entries

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # Weights that have moved since the validation have no threshold.
        have_moved = self._weights != (id(pl_module), checkpoint["global_step"])
        have_moved |= bool(self._marks) and weight_marks(pl_module) not in self._marks
        checkpoint.update(dict.fromkeys(self._entries) if have_moved else self._threshold_entries())
        if self._record is not None:
            self._record.write_into(checkpoint)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._entries, self._validation = {key: checkpoint.get(key) for key in self._entries}, None
        self._weights, self._marks = (id(pl_module), checkpoint["global_step"]), []
        self._record = PredictorRecord.read_from(checkpoint)
