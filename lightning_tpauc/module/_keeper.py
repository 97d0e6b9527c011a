"""Building the predictor of a fit, choosing its decisions at each validation, and giving it to each checkpoint."""

import inspect
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from lightning_tpauc._ranks import data_group, each_loader, evaluation_loader, rank
from lightning_tpauc._types import Group, Options, State
from lightning_tpauc.data._batches import AnyBatch, tensors_of
from lightning_tpauc.data._copies import Identity, Seen, any_positive, array_contents
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data._loader import gathered_names
from lightning_tpauc.data.inputs._base import Inputs, as_array, forms_of, tensor_of
from lightning_tpauc.evaluation._evaluate import EvaluationOptions
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.functional._inputs import IGNORED, Samples
from lightning_tpauc.functional._labels import MOST_LABELS, UNNAMED, Regions
from lightning_tpauc.functional._operating_point import samples_on_first, stand_ins_on_first
from lightning_tpauc.metrics._exact import TwoWayPartialAUC
from lightning_tpauc.migrations._checkpoints import migrate
from lightning_tpauc.models._fitted import NETWORK
from lightning_tpauc.module._names import NamedBatch, Names, names_of_scores
from lightning_tpauc.module._packages import OtherCallback, OutsideTheStep
from lightning_tpauc.module._stage_metrics import StageScores
from lightning_tpauc.module._state import MixinState
from lightning_tpauc.serving._decision import Decision, Decisions, decide, deploying
from lightning_tpauc.serving._ensemble import OWN_MODULE, Ensemble, Member, Recipe, changes_batches
from lightning_tpauc.serving._predictor import Predictor, stored_predictor

_MOST_FOR_BOOTSTRAP = 1_000_000
_MOST_TO_CHOOSE_ON = 1_000_000  # scores of each label, beyond which a random share of them chooses the threshold
_BATCHES_FOR_FORMS = 20  # of training, in which inputs are watched for axes that vary


def scores_per_input(scores: Tensor, batch: AnyBatch) -> int:
    """Return the pixels of a mask, or 1."""
    inputs = next(map(len, tensors_of(batch)), 0)
    if 0 < inputs < len(scores) and len(scores) % inputs == 0:
        return len(scores) // inputs
    return 1


class Fed(NamedTuple):
    """The metric that one loader has fed, and the batches that it got on all ranks, rank after rank."""

    metric: TwoWayPartialAUC
    batches: list[NamedBatch]


class MetricWatch:
    """Notes which metric each loader of one evaluation feeds: the mixin's, or else a module's first."""

    def __init__(self, module: LightningModule) -> None:
        self._module = module
        metrics = {name: part for name, part in module.named_modules() if isinstance(part, TwoWayPartialAUC)}
        self._plain = {name: metric for name, metric in metrics.items() if not isinstance(metric, StageScores)}
        self._sizes = {name: metric.num_batches() for name, metric in self._plain.items()}
        self._fed: dict[int, tuple[str, list[NamedBatch]]] = {}

    def note(self, stage: str, loader: int, batch: AnyBatch) -> None:
        """Call it after each step."""
        before, self._sizes = self._sizes, {name: metric.num_batches() for name, metric in self._plain.items()}
        updated = [name for name in self._plain if self._sizes[name] > before[name]]
        own = getattr(self._module, "_tpauc_metrics", {})
        if f"{stage}_{loader}" in own and own[f"{stage}_{loader}"].named:
            name, latest = f"_tpauc_metrics.{stage}_{loader}", own[f"{stage}_{loader}"].named[-1]
            if len(self._fed.get(loader, ("", []))[1]) == len(own[f"{stage}_{loader}"].named):
                return
        elif updated:
            name = updated[0]
            latest = NamedBatch(len(self._plain[name].latest_batch().scores), 1, Names())
        else:
            return
        if latest.pixels == 1 and latest.names == Names():  # masks may have been flattened
            pixels = scores_per_input(torch.empty(latest.rows, 0), batch)
            latest = NamedBatch(latest.rows // pixels, pixels, latest.names)
        self._fed.setdefault(loader, (name, []))[1].append(latest._replace(names=latest.names._replace(ids=None)))

    def first(self, loader: int) -> Any:
        """Return the metric that a loader feeds on this rank, if no earlier loader feeds one."""
        if min(self._fed, default=None) != loader:
            return None
        return self._module.get_submodule(self._fed[loader][0])

    def agreed(self, group: Group) -> dict[int, Fed]:
        """Return what each loader has fed, in their order. Every rank must call it."""
        of_ranks, found = gather_objects(self._fed, group), {}
        for loader in sorted(set().union(*of_ranks)):
            parts = [fed[loader] for fed in of_ranks if loader in fed]
            metric: Any = self._module.get_submodule(parts[0][0])
            found[loader] = Fed(metric, [batch for _, batches in parts for batch in batches])
        if len({id(fed.metric) for fed in found.values()}) < len(found):
            rank_zero_warn("One `TwoWayPartialAUC` pools several loaders, so it is not reported. Give each its own.")
            return {}
        return found


def _thinned(fed: Fed, samples: Samples) -> tuple[Samples, Tensor]:
    """Return a random share of this rank's samples with and without a positive, weighted to stand for all.

    Each mask keeps a pixel of either kind that it has. The places of the samples that are kept are returned too.
    """
    span, random = fed.metric.span(), torch.Generator().manual_seed(0)
    kinds = torch.where((samples.labels == IGNORED).all(1), 2, (samples.labels == 1).any(1).to(torch.int8)).cpu()
    totals = span.sum(torch.stack([(kinds == kind).sum() for kind in range(2)]))
    shares = torch.cat([(_MOST_TO_CHOOSE_ON / 2 / totals).clamp_max(1), torch.zeros(1)])
    of_ranks = gather_objects(len(kinds), span.group)
    ends = np.cumsum([batch.rows * batch.pixels for batch in fed.batches])
    start, kept = sum(of_ranks[: rank(span.group)]), []
    for batch, end in zip(fed.batches, ends.tolist(), strict=True):
        if start < end <= start + len(kinds) and batch.rows:
            own = kinds[end - start - batch.rows * batch.pixels : end - start].view(batch.rows, -1).long()
            draws = torch.rand(own.shape, generator=random)
            is_kept = draws < shares[own]
            for kind in (0, 1) if batch.pixels > 1 else ():
                is_kept |= (own == kind) & (draws == draws.where(own == kind, 2).amin(1, keepdim=True))
            kept.append(is_kept.flatten())
    places = torch.cat([kinds.new_zeros(0, dtype=torch.bool), *kept]).nonzero()[:, 0]
    weights = shares[kinds[places].long()].double().reciprocal()
    scores, labels, given = (None if part is None else part[places.to(part.device)] for part in samples)
    weights = weights.to(samples.scores.device) * (1 if given is None else given)
    return Samples(scores, labels, weights), span.joined(start + places)  # type: ignore[arg-type]


def _samples_of(trainer: Trainer, metric: TwoWayPartialAUC, loader: Any) -> tuple[str, bool | None, int]:
    """Return the samples' name, whether they shaped the model, and how many were left out. Every rank must call it."""
    if not trainer.testing:
        return "the validation samples", True, 0
    data, rows = getattr(trainer, "datamodule", None), getattr(getattr(loader, "dataset", None), "rows", None)
    if isinstance(data, LongTailDataModule) and rows is not None and np.array_equal(rows, data.tested().rows):
        _, seen, shaped = data.tested()
        if shaped:
            return "the test samples of another split, some of which trained the model", True, 0
        return "the test samples", shaped, seen
    own = getattr(metric, "left_out", 0), getattr(metric, "is_checked", False)
    left_out, are_checked = zip(*gather_objects(own, data_group(trainer)), strict=True)
    return "the test samples", False if all(are_checked) else None, sum(left_out)


def _seen_in_tensors(trainer: Trainer, earlier: Seen | None) -> Seen | None:
    """Know a user's samples by their inputs too, where all loaders of a fit hold them as one tensor."""
    loaders = each_loader([trainer.train_dataloader, trainer.val_dataloaders or []])
    datasets = [getattr(loader, "dataset", None) for loader in loaders]
    pairs = [(tensor_of(dataset), tensor_of(dataset, 1)) for dataset in datasets]
    if any(inputs is None or target is None for inputs, target in pairs):
        return earlier
    for inputs, target in pairs:
        positive = any_positive(as_array(target))  # type: ignore[arg-type]
        earlier = Seen.of(Identity(len(positive), array_contents(as_array(inputs)), positive), earlier)  # type: ignore[arg-type]
    return earlier


def _first_given(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    if first is None:
        return second
    return first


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
    evaluation = EvaluationOptions(aggregate=module.tpauc_state.aggregate)
    return Predictor(Inputs(), model, decisions, regions.left_out, evaluation)


def trained_on(predictor: Predictor, data: LongTailDataModule) -> Predictor:
    """Tell a predictor what its DataModule knows of the inputs."""
    if data.source.input_reader.forms:
        predictor = replace(predictor, inputs=data.source.input_reader)
    catalog = data.plan().catalog
    grouped, weighted = catalog.groups is not None, catalog.weights is not None
    return replace(predictor, grouped=grouped, weighted=weighted, batch_size=data.batch_size)


class PredictorKeeper(OutsideTheStep, Callback, OtherCallback):
    """Each validation chooses the decisions, and a checkpoint of those weights keeps them.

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
        self.column, self.options, self._model_options = column, options or EvaluationOptions(), model_options
        self.watch: MetricWatch | None = None
        self._roles: Options = {}  # what the validation's samples have beside their labels
        self._predictor: Predictor | None = None
        self._batches_seen = 0
        self._decisions: Decisions = {}
        self._validation: AnyEvaluation | None = None  # which is decided on only when that is needed
        self._lone_label = UNNAMED  # the module's name for the one `column` that is evaluated
        self._weights: tuple[int, int] | None = None  # the module and the step that the decisions are for
        # Of the weights in the validation and just after it, between which a callback may swap an average out.
        self._marks: list[list[float]] = []
        self._has_just_chosen = False

    def adopt(self, predictor: Predictor) -> None:
        """Evaluate at the decisions of a trained model."""
        self._predictor, self._decisions, self._validation = predictor, predictor.decisions, None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: object, batch: AnyBatch, batch_idx: int
    ) -> None:
        self._meet(trainer, pl_module, batch)
        self._batches_seen += 1
        if self._batches_seen == _BATCHES_FOR_FORMS:  # Lightning then spares every step this call
            self.on_train_batch_end = None  # type: ignore[assignment, method-assign]

    def _meet(self, trainer: Trainer, module: LightningModule, batch: AnyBatch) -> None:
        """Build the predictor at the first batch, and learn from later ones which axes of the inputs vary."""
        data = getattr(trainer, "datamodule", None)
        # The batch has been through the module's transfer hooks, and inputs come before them.
        forms = {} if changes_batches(module) else forms_of(batch)
        if self._predictor is not None and (self._batches_seen or not trainer.training):
            if type(self._predictor.inputs) is Inputs and not isinstance(data, LongTailDataModule):
                self._predictor = replace(self._predictor, inputs=self._predictor.inputs.also_taking(forms))
            return
        predictor = untrained_predictor(module, self._model_options)
        if self._predictor is not None:  # a run that was resumed may save before it validates
            earlier = self._predictor.model.recipe
            predictor.model.recipe = replace(predictor.model.recipe, checked=earlier.checked, fault=earlier.fault)
        predictor = replace(predictor, inputs=Inputs(forms), has_data_hooks=changes_batches(data))
        if isinstance(data, LongTailDataModule):
            predictor = trained_on(predictor, data)
        elif trainer.training and isinstance(module, MixinState) and forms.keys() == {""} and not changes_batches(data):
            module._tpauc_met.seen = _seen_in_tensors(trainer, module._tpauc_met.seen)
        self._predictor = predictor

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if isinstance(pl_module, MixinState):
            pl_module._tpauc_met.settle(data_group(trainer))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._batches_seen = 0
        self.__dict__.pop("on_train_batch_end", None)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.watch = MetricWatch(pl_module)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: object,
        batch: AnyBatch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self.watch = self.watch or MetricWatch(pl_module)  # the mixin adds this callback during a step
        self.watch.note("test" if trainer.testing else "val", dataloader_idx, batch)
        if trainer.validating:
            self._meet(trainer, pl_module, batch)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._has_just_chosen:
            self._marks, self._has_just_chosen = [*self._marks, _weight_marks(pl_module)], False

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loaders = {} if trainer.sanity_checking else self._loaders(trainer)
        for loader, fed in list(loaders.items())[:1]:
            if fed.metric.layout.columns == 1 or self.takes_all_labels(fed.metric):
                self._choose_on(self._evaluate(trainer, loader, fed, may_thin=True), fed, trainer)

    def _loaders(self, trainer: Trainer) -> dict[int, Fed]:
        """Return what the evaluation at hand has fed. Every rank must call it."""
        if not trainer.testing:
            PredictorKeeper.on_train_epoch_end(self, trainer, trainer.lightning_module)
        if not self.watch:
            return {}
        return self.watch.agreed(data_group(trainer))

    def _options_for(self, module: LightningModule) -> EvaluationOptions:
        if self.options.aggregate or not isinstance(module, MixinState):
            return self.options
        return replace(self.options, aggregate=module.tpauc_state.aggregate)

    def takes_all_labels(self, metric: TwoWayPartialAUC) -> bool:
        """Say whether a metric has many labels that are all evaluated."""
        if not isinstance(metric, StageScores) or metric.regions.names is None:
            return False
        return metric.has_names or (self.column is None and metric.layout.columns <= MOST_LABELS)

    def _problem(
        self, trainer: Trainer, metric: TwoWayPartialAUC, samples: Samples, needs_rows: bool
    ) -> tuple[Samples, Regions]:
        """Give rank 0 all ranks' samples of the labels that are evaluated. Also return their regions."""
        span = metric.span()
        if self.takes_all_labels(metric):
            return samples_on_first(samples, span), metric.regions
        column = self.column or 0
        if not 0 <= column < metric.layout.columns:
            raise ValueError(f"`column` must be from 0 to {metric.layout.columns - 1} here, got {column}.")
        if isinstance(metric, StageScores):
            self._lone_label = list(metric.regions.by_name)[column]
        regions, needs_rows = Regions({UNNAMED: metric.region_of(column)}), needs_rows or samples.weights is not None
        size, ranks_needing_rows = span.sum(torch.tensor([len(samples.scores), needs_rows])).tolist()
        if span.distributed and size > _MOST_FOR_BOOTSTRAP and not ranks_needing_rows:
            if trainer.state.fn == "fit":
                threshold = None
            else:
                threshold = self._deployed(regions)[UNNAMED].threshold
            return stand_ins_on_first(samples.column(column), span, [] if threshold is None else [threshold]), regions
        own = Samples(samples.scores[:, column, None], samples.labels[:, column, None], samples.weights)
        return samples_on_first(own, span).column(0), regions

    def _evaluate(self, trainer: Trainer, number: int, fed: Fed, may_thin: bool = False) -> AnyEvaluation | None:
        """Evaluate one loader. Return None for too few samples, and on every rank but 0. Every rank must call it."""
        metric, options = fed.metric, self._options_for(trainer.lightning_module)
        loader, span = each_loader(evaluation_loader(trainer))[number], metric.span()
        samples = metric.samples() if span.distributed else metric.all_samples()
        size = int(span.sum(torch.tensor(len(samples.scores))))
        groups, by = gathered_names(loader, size, options.by, bool(options.aggregate))
        kept: Any = slice(None)
        if sum(batch.rows * batch.pixels for batch in fed.batches) == size:
            groups = _first_given(names_of_scores(fed.batches, "groups"), groups)
            by = _first_given(by, names_of_scores(fed.batches, "by"))
            is_plain = groups is None and by is None and metric.layout.columns == 1  # which needs no thinning
            if may_thin and size > _MOST_TO_CHOOSE_ON and not is_plain and not options.aggregate:
                samples, places = _thinned(fed, samples)
                kept = places.numpy()
        is_weighted, origin = metric.samples().weights is not None, _samples_of(trainer, metric, loader)
        (scores, labels, weights), regions = self._problem(
            trainer, metric, samples, groups is not None or by is not None
        )
        if not trainer.is_global_zero:
            return None
        quick = len(scores) > _MOST_FOR_BOOTSTRAP / (1 if groups is None else 10) and regions.first.ties == "polygon"
        evaluation = options.evaluate(
            scores,
            labels,
            regions,
            sample_weight=weights,
            groups=None if groups is None else groups[kept],
            by=None if by is None else by[kept],
            ignore_index=IGNORED,
            method="analytic" if quick else "bootstrap",
        )
        if evaluation.shortage:
            return None
        data = getattr(trainer, "datamodule", None)
        if isinstance(data, LongTailDataModule) and not is_weighted and data.plan().catalog.weights is not None:
            raise ValueError(
                "The data has sample weights, which the module ignores. Give `sample_weight=batch.weight`."
            )
        return evaluation.of_samples(*origin)

    def _choose_on(self, validation: AnyEvaluation | None, fed: Fed, trainer: Trainer) -> None:
        if validation is None:
            return
        module, names = trainer.lightning_module, fed.batches[0].names
        self._validation, self._weights = validation, (id(module), trainer.global_step)
        self._marks, self._has_just_chosen = [_weight_marks(module)], True
        given = {"grouped": names.groups, "has_subgroups": names.by, "weighted": fed.metric.samples().weights}
        self._roles = {role: True for role, values in given.items() if values is not None}

    def _has_moved(self, module: LightningModule, step: int) -> bool:
        """Say whether the weights are no longer those that the decisions are for."""
        return self._weights != (id(module), step) or (bool(self._marks) and _weight_marks(module) not in self._marks)

    def _chosen(self) -> Decisions:
        if self._validation is not None:
            decisions, self._validation = decide(self._validation, self.options.deploy), None
            self._decisions = {label or self._lone_label: decision for label, decision in decisions.items()}
        return self._decisions

    def _deployed(self, regions: Regions) -> Decisions:
        """Return the decisions that an evaluation in some regions is judged at."""
        chosen, decisions = self._chosen(), {}
        for label, region in regions.by_name.items():
            decisions[label] = chosen.get(label or self._lone_label, Decision(region)).in_region(region)
        return deploying(decisions, self.options.deploy)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: State) -> None:
        if self._predictor is None:
            return
        decisions = {} if self._has_moved(pl_module, checkpoint["global_step"]) else dict(self._chosen())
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
        if not data_state and isinstance(pl_module, MixinState):
            seen = pl_module._tpauc_met.seen
        predictor = replace(self._predictor, decisions=decisions, data=data_state, seen=seen, **self._roles)
        if unread := getattr(pl_module, "_tpauc_unread", None):
            forms = {key: form for key, form in predictor.inputs.forms.items() if key not in unread}
            predictor = replace(predictor, inputs=Inputs(forms))
        replace(predictor, evaluation=self._options_for(pl_module)).write_into(checkpoint)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: State) -> None:
        migrate(checkpoint)
        self._predictor, self._decisions, self._validation = None, {}, None
        step = checkpoint["global_step"] if trainer.state.fn == "fit" else trainer.global_step
        self._weights, self._marks = (id(pl_module), step), []
        if state := stored_predictor(checkpoint):
            self.adopt(Predictor.from_state(state, lambda *_: pl_module))
