"""Building the predictor of a fit, choosing its decisions at each validation, and giving it to each checkpoint."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from lightning_tpauc._ranks import data_group
from lightning_tpauc._types import Group, Options, State
from lightning_tpauc.data._batches import AnyBatch, tensors_of
from lightning_tpauc.data._copies import Seen
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data._loader import gathered_names
from lightning_tpauc.data.inputs._base import Inputs, forms_of
from lightning_tpauc.evaluation._evaluate import EvaluationOptions
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.functional._inputs import IGNORED, Samples
from lightning_tpauc.functional._labels import MOST_LABELS, UNNAMED, Regions
from lightning_tpauc.functional._operating_point import samples_on_first, stand_ins_on_first
from lightning_tpauc.metrics._exact import TwoWayPartialAUC
from lightning_tpauc.migrations._checkpoints import migrate
from lightning_tpauc.models._fitted import NETWORK
from lightning_tpauc.module._loaders import evaluation_loader
from lightning_tpauc.module._packages import OtherCallback, OutsideTheStep
from lightning_tpauc.module._stage_metrics import StageScores
from lightning_tpauc.serving._decision import Decision, Decisions, decide, deploying
from lightning_tpauc.serving._ensemble import OWN_MODULE, Ensemble, Member, Recipe, changes_batches
from lightning_tpauc.serving._predictor import Predictor, stored_predictor

_MOST_FOR_BOOTSTRAP = 1_000_000
# The samples, and the scores of all labels, that are gathered for a user who has not asked for a threshold.
_MOST_UNASKED, _MOST_UNASKED_OF_LABELS = 1_000_000, 10_000_000


class MetricWatch:
    """Picks the first ``TwoWayPartialAUC`` of a module that gains scores during one evaluation.

    The mixin's own goes first, since a threshold must be on the scale of its logits.
    """

    def __init__(self, module: LightningModule) -> None:
        self._module = module
        self._before = {name: metric.num_batches() for name, metric in self._metrics().items()}

    def _metrics(self) -> dict[str, TwoWayPartialAUC]:
        found = [(name, part) for name, part in self._module.named_modules() if isinstance(part, TwoWayPartialAUC)]
        return dict(sorted(found, key=lambda item: not isinstance(item[1], StageScores)))

    def updated(self) -> list[str]:
        """Return the names of the metrics that this rank has updated."""
        return [name for name, metric in self._metrics().items() if metric.num_batches() > self._before.get(name, 0)]

    def agreed(self, group: Group) -> TwoWayPartialAUC | None:
        """Return the same metric on every rank. Every rank must call it."""
        names = [name for names in gather_objects(self.updated(), group) for name in names]
        if not names:
            return None
        return self._metrics().get(names[0])

    def local(self) -> TwoWayPartialAUC | None:
        """Return the metric that this rank has updated."""
        return next((self._metrics()[name] for name in self.updated()), None)


def scores_per_input(scores: Tensor, batch: AnyBatch) -> int:
    """Return the pixels of a mask, or 1."""
    inputs = next(map(len, tensors_of(batch)), 0)
    if 0 < inputs < len(scores) and len(scores) % inputs == 0:
        return len(scores) // inputs
    return 1


class PixelGroups:
    """Notes which scores come from one input. The pixels of a mask are not independent samples."""

    def __init__(self) -> None:
        self._batches: list[tuple[int, int]] = []

    def add(self, scores: Tensor, batch: AnyBatch) -> None:
        """Note one batch."""
        pixels = scores_per_input(scores, batch)
        self._batches.append((len(scores) // pixels, pixels))

    def gathered(self, group: Group) -> np.ndarray | None:
        """Return the input of each score of all ranks, unless each has only one. Every rank must call it."""
        batches = [batch for batches in gather_objects(self._batches, group) for batch in batches]
        if all(pixels == 1 for _, pixels in batches):
            return None
        inputs, pixels = zip(*batches, strict=True)
        return np.repeat(np.arange(sum(inputs)), np.repeat(pixels, inputs))


def _samples_of(trainer: Trainer) -> tuple[str, bool | None, int]:
    """Return the name of the samples at hand, whether they shaped the model, and how many were left out for that."""
    if not trainer.testing:
        return "the validation samples", True, 0
    data = getattr(trainer, "datamodule", None)
    rows = getattr(getattr(evaluation_loader(trainer), "dataset", None), "rows", None)
    if not isinstance(data, LongTailDataModule) or rows is None or not np.array_equal(rows, data.tested().rows):
        return "the test samples", None, 0
    _, seen, shaped = data.tested()
    if shaped:
        return "the test samples of another split, some of which trained the model", True, 0
    return "the test samples", shaped, seen


def _weight_marks(module: nn.Module) -> list[float]:
    """Return a few values of each parameter. They tell weights apart, and unlike sums are the same on any device."""
    local = (weights.to_local() if hasattr(weights, "to_local") else weights for weights in module.parameters())
    marks = [weights.detach().flatten()[:4].float() for weights in local if not nn.parameter.is_lazy(weights)]
    if not marks:
        return []
    return torch.cat([mark.to(marks[0].device) for mark in marks]).tolist()


def _kept_arguments(module: nn.Module) -> Options:
    """Return the plain attributes that are named after arguments of the module's class."""
    names = inspect.signature(type(module).__init__).parameters
    return {
        name: value for name, value in vars(module).items() if name in names and type(value) in (bool, int, float, str)
    }


def untrained_predictor(module: Any, options: Options | None = None) -> Predictor:
    """Return a module's predictor before any threshold is chosen. ``options`` are those that built it."""
    if not hasattr(module, "tpauc_state"):  # whose own metric still gives it a threshold to be tested at
        return Predictor(Inputs(), Ensemble([Member(OWN_MODULE, module)], ()), {})
    regions = module.tpauc_state.regions
    if module.tpauc_state.is_classifier:
        shape, recipe = module.hparams["input_shape"], Recipe(checked="predict_step")
        model = Ensemble([Member(NETWORK, module)], regions.label_shape, input_shape=shape, recipe=recipe)
    else:
        recipe = Recipe(options or {}, _kept_arguments(module))
        model = Ensemble([Member(OWN_MODULE, module)], regions.label_shape, recipe=recipe)
    decisions = {label: Decision(region) for label, region in regions.by_name.items()}
    return Predictor(Inputs(), model, decisions, regions.left_out)


def trained_on(predictor: Predictor, data: LongTailDataModule) -> Predictor:
    """Tell a predictor what its DataModule knows of the inputs."""
    if data.source.input_reader.forms:
        predictor = replace(predictor, inputs=data.source.input_reader)
    catalog = data.plan().catalog
    grouped, weighted = catalog.groups is not None, catalog.weights is not None
    return replace(predictor, grouped=grouped, weighted=weighted, batch_size=data.batch_size)


class PredictorKeeper(OutsideTheStep, Callback, OtherCallback):
    """Each validation in training chooses the decisions, and a checkpoint of those weights keeps them.

    The mixin adds one to a Trainer that has none. It stays after training, for a checkpoint that is saved by hand.

    Args:
        column: The one class or label to evaluate, if the metric has several without names. By default all the
            mixin's labels are.
        options: How to evaluate.
        model_options: What built a user's own module.
    """

    def __init__(
        self, column: int | None = None, options: EvaluationOptions | None = None, model_options: Options | None = None
    ) -> None:
        self.column, self._options, self._model_options = column, options or EvaluationOptions(), model_options
        self.watch: MetricWatch | None = None
        self._pixels = PixelGroups()
        self._predictor: Predictor | None = None
        self._has_seen_batch = False
        self._decisions: Decisions = {}
        self._validation: AnyEvaluation | None = None  # which is decided on only when that is needed
        self._lone_label = UNNAMED  # the module's name for the one `column` that is evaluated
        self._weights: tuple[int, int] | None = None  # the module and the step that the decisions are for
        # Of the weights in the validation and just after it, between which a callback may swap an average out.
        self._marks: list[list[float]] = []

    def adopt(self, predictor: Predictor) -> None:
        """Evaluate at the decisions of a trained model."""
        self._predictor, self._decisions, self._validation = predictor, predictor.decisions, None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: object, batch: AnyBatch, batch_idx: int
    ) -> None:
        if self._has_seen_batch:
            return
        predictor = replace(untrained_predictor(pl_module, self._model_options), evaluation=self._options)
        if self._predictor is not None:  # a run that was resumed may save before it validates
            earlier = self._predictor.model.recipe
            predictor.model.recipe = replace(predictor.model.recipe, checked=earlier.checked, fault=earlier.fault)
        if not changes_batches(pl_module):  # the batch has been through those hooks, and inputs come before them
            predictor = replace(predictor, inputs=Inputs(forms_of(batch)))
        data = getattr(trainer, "datamodule", None)
        if isinstance(data, LongTailDataModule):
            predictor = trained_on(predictor, data)
        self._has_seen_batch, self._predictor = True, replace(predictor, has_data_hooks=changes_batches(data))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._has_seen_batch = False

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.watch, self._pixels = MetricWatch(pl_module), PixelGroups()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: object,
        batch: AnyBatch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if dataloader_idx == 0 and self.watch and (metric := self.watch.local()) is not None:
            self._pixels.add(metric.latest_batch().scores, batch)
        if batch_idx == 0 and trainer.state.fn == "fit":
            self._marks = [_weight_marks(pl_module)]

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            self._marks = [*self._marks[:1], _weight_marks(pl_module)]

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
        if not self.watch:
            return None
        return self.watch.agreed(data_group(trainer))

    def takes_all_labels(self, metric: TwoWayPartialAUC) -> bool:
        """Say whether a metric has many labels that are all evaluated."""
        if not isinstance(metric, StageScores) or metric.regions.names is None:
            return False
        return metric.has_names or (self.column is None and metric.layout.columns <= MOST_LABELS)

    def _problem(self, trainer: Trainer, metric: TwoWayPartialAUC, has_pixels: bool) -> tuple[Samples, Regions]:
        """Give rank 0 all ranks' samples of the labels that are evaluated. Also return their regions."""
        span = metric.span()
        if span.distributed:
            samples = metric.samples()
        else:
            samples = metric.all_samples()
        if isinstance(metric, StageScores) and self.takes_all_labels(metric):
            return samples_on_first(samples, span), metric.regions
        column = self.column or 0
        if not 0 <= column < metric.layout.columns:
            raise ValueError(f"`column` must be from 0 to {metric.layout.columns - 1} here, got {column}.")
        region = metric.region
        if isinstance(metric, StageScores):
            self._lone_label, region = list(metric.regions.by_name.items())[column]
        regions = Regions({UNNAMED: region})
        has_groups = getattr(getattr(evaluation_loader(trainer), "dataset", None), "dependent", None) is not None
        needs_rows = has_pixels or has_groups or self._options.by is not None or samples.weights is not None
        size, ranks_needing_rows = span.sum(torch.tensor([len(samples.scores), needs_rows])).tolist()
        if span.distributed and size > _MOST_FOR_BOOTSTRAP and not ranks_needing_rows:
            if trainer.state.fn == "fit":
                threshold = None
            else:
                threshold = self._deployed(regions)[UNNAMED].threshold
            return stand_ins_on_first(samples.column(column), span, [] if threshold is None else [threshold]), regions
        own = Samples(samples.scores[:, column, None], samples.labels[:, column, None], samples.weights)
        return samples_on_first(own, span).column(0), regions

    def _evaluate(self, trainer: Trainer, metric: TwoWayPartialAUC) -> AnyEvaluation | None:
        """Return None for too few samples, and on every rank but 0. Every rank must call it."""
        inputs = self._pixels.gathered(data_group(trainer))
        (scores, labels, weights), regions = self._problem(trainer, metric, has_pixels=inputs is not None)
        if not trainer.is_global_zero:
            return None
        groups, by = gathered_names(
            evaluation_loader(trainer), len(scores), self._options.by, bool(self._options.aggregate)
        )
        if inputs is not None and len(inputs) == len(scores):
            groups = inputs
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
        if isinstance(data, LongTailDataModule) and weights is None and data.plan().catalog.weights is not None:
            raise ValueError(
                "The data has sample weights, which the module ignores. Give `sample_weight=batch.weight`."
            )
        return evaluation.of_samples(*_samples_of(trainer))

    def _choose_on(self, validation: AnyEvaluation | None, trainer: Trainer) -> None:
        if validation is not None:
            self._validation, self._weights = validation, (id(trainer.lightning_module), trainer.global_step)

    def _chosen(self) -> Decisions:
        if self._validation is not None:
            decisions, self._validation = decide(self._validation, self._options.deploy), None
            self._decisions = {label or self._lone_label: decision for label, decision in decisions.items()}
        return self._decisions

    def _deployed(self, regions: Regions) -> Decisions:
        """Return the decisions that an evaluation in some regions is judged at."""
        chosen, decisions = self._chosen(), {}
        for label, region in regions.by_name.items():
            decisions[label] = chosen.get(label or self._lone_label, Decision(region)).in_region(region)
        return deploying(decisions, self._options.deploy)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: State) -> None:
        if self._predictor is None:
            return
        # Weights that have moved since the validation have no threshold.
        have_moved = self._weights != (id(pl_module), checkpoint["global_step"])
        have_moved |= bool(self._marks) and _weight_marks(pl_module) not in self._marks
        decisions = {} if have_moved else dict(self._chosen())
        if hasattr(pl_module, "tpauc_state"):
            regions = pl_module.tpauc_state.regions.by_name.items()
            decisions = {label: decisions.get(label, Decision(region)).in_region(region) for label, region in regions}
        model = self._predictor.model
        if scoring := getattr(pl_module, "_tpauc_scoring", None):
            model.recipe = replace(model.recipe, checked=scoring[0], fault=scoring[1])
        data, data_state = getattr(trainer, "datamodule", None), {}
        if isinstance(data, LongTailDataModule):
            data_state = checkpoint.get(type(data).__qualname__, {})
        seen = Seen.from_state(data_state.get("seen"))
        replace(self._predictor, decisions=decisions, data=data_state, seen=seen).write_into(checkpoint)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: State) -> None:
        migrate(checkpoint)
        self._predictor, self._decisions, self._validation = None, {}, None
        self._weights, self._marks = (id(pl_module), checkpoint["global_step"]), []
        if state := stored_predictor(checkpoint):
            self.adopt(Predictor.from_state(state, lambda *_: pl_module))
