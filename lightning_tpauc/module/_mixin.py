"""The mixin. It needs no hook, so it works whatever the module overrides, and with both Lightning packages."""

from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torchmetrics.utilities import rank_zero_warn

from lightning_tpauc._internals import attached_trainer
from lightning_tpauc._ranks import data_group, data_parallel_group, each_loader, evaluation_loader
from lightning_tpauc._types import Options, State
from lightning_tpauc.data._copies import Seen
from lightning_tpauc.functional._checks import check_choice, check_positive
from lightning_tpauc.functional._devices import never_compiled
from lightning_tpauc.functional._inputs import comes_from_sigmoid, hardened, one_logit, plain_tensor
from lightning_tpauc.functional._labels import LeftOut, Limit
from lightning_tpauc.functional._region import Edges, Scale, Ties
from lightning_tpauc.losses._band import BandLoss
from lightning_tpauc.losses._base import Objective, call_options, share_readout
from lightning_tpauc.losses._batch import check_tensors
from lightning_tpauc.losses._composition import StepCounter
from lightning_tpauc.losses._named import ObjectiveName, make_objective
from lightning_tpauc.losses._per_label import PerLabel, of_one_label
from lightning_tpauc.losses._pointwise import CrossEntropyLoss
from lightning_tpauc.migrations._checkpoints import KEY, migrate
from lightning_tpauc.module._loaders import BalanceWatch, check_processes, check_training
from lightning_tpauc.module._names import NO_NAMES, MetSamples, Names, RowNames
from lightning_tpauc.module._stage_metrics import StageResult, StageScores
from lightning_tpauc.module._state import LabelAxis, MixinState, named_as_in
from lightning_tpauc.module._warmup import Warmup, is_finding_rate, is_last_step
from lightning_tpauc.reporting._text import LOG_FORMAT, checked_format, logged_name

_Average = Literal["macro", "weighted", "micro"]


@cache
def _logging() -> Any:
    """It loads Lightning, which a module without a Trainer does not need."""
    return import_module("lightning_tpauc.module._logging")


class TPAUCMixin(MixinState):
    """Adds a loss and metrics for the two-way partial AUC (TPAUC) to your own LightningModule.

    List the mixin before ``LightningModule`` in the base classes. Call ``setup_tpauc`` in ``__init__``, and return the
    result of ``tpauc_step`` from ``training_step``, ``validation_step`` and ``test_step``. With several
    validation loaders, the first chooses the checkpoint and the threshold.

    The mixin logs ``train_loss``, ``val_loss``, ``val_tpauc`` and ``val_tpauc_signed``. During a test, the last three
    start with ``test_`` instead. ``val_loss`` is exact up to 4,096 samples and an estimate above that. With several
    labels, the logged values are means over the labels, and each named label also gets ``val_tpauc/NAME``. If your
    module logs one of these names itself, the mixin does not log that name.

    Each validation also chooses the decision thresholds. Checkpoints store them, so that ``Run.load`` can use them.
    A ``Run`` scores by your ``predict_step``, or else your ``forward``. Once in a fit, the mixin checks that this
    method gives the logits that ``tpauc_step`` got.

    Attributes:
        tpauc_objective: The loss that is used after the warm-up. ``val_loss`` always comes from this loss, even during
            the warm-up.
        tpauc_logging: Set this to False to turn off the mixin's logging. For a very small model, that saves a quarter
            of the time of a step.

    Examples:
        >>> from lightning.pytorch import LightningModule
        >>> class Screen(TPAUCMixin, LightningModule):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.net = torch.nn.Linear(20, 1)
        ...         self.setup_tpauc(min_tpr=0.7, max_fpr=0.3)
        ...
        ...     def training_step(self, batch):
        ...         return self.tpauc_step(self.net(batch[0]), batch[1])
        >>> Screen().tpauc_state.region.min_tpr
        0.7
    """

    __jit_ignored_attributes__ = ["tpauc_objective", "_tpauc_warmup_objective", "_tpauc_metrics", "_tpauc_counter"]
    __jit_unused_properties__: list[str]
    tpauc_logging = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__jit_unused_properties__ = [
            *getattr(cls, "__jit_unused_properties__", ()),
            "tpauc_warming_up",
            "tpauc_state",
        ]

    def setup_tpauc(
        self,
        *,
        min_tpr: Limit,
        max_fpr: Limit,
        objective: ObjectiveName | Objective = "band",
        warmup_epochs: float | None = None,
        warmup_share: float | None = None,
        warmup_steps: int | None = None,
        warmup_objective: ObjectiveName | Objective = "bce",
        num_labels: int | None = None,
        ignore_index: int | None = None,
        two_logits: bool = False,
        edges: Edges | None = None,
        scale: Scale = "region",
        ties: Ties = "polygon",
        min_fpr: float = 0.0,
        average: _Average = "macro",
        labels: Sequence[str] | None = None,
        left_out: LeftOut = None,
        aggregate: Literal["max", "mean"] | None = None,
        log_format: str = LOG_FORMAT,
    ) -> None:
        """Set the region of the ROC curve to optimise, the loss and the warm-up. Call this in ``__init__``.

        Args:
            min_tpr: The lowest true positive rate that counts. With several labels, you can give one value for each, as
                a list or as a dict by label.
            max_fpr: The highest false positive rate that counts. It takes the same forms as ``min_tpr``.
            objective: The loss to train with, as a name or an ``Objective``. ``"tpauc"`` is the
                weighted pairwise loss of Yang et al. (ICML 2021), in a form that does not collapse.
            warmup_epochs: The length of the warm-up, in epochs.
            warmup_share: The length of the warm-up, as a share of the whole run. If no length is given,
                ``"band"`` and ``"bce"`` have none, and the other objectives 0.2.
            warmup_steps: The length of the warm-up, in optimiser steps. Only this length works without a Trainer. The
                mixin then counts the calls of ``tpauc_step`` in training mode, and keeps the count in the
                ``state_dict``.
            warmup_objective: The loss that is used during the warm-up.
            num_labels: The number of labels, if logits and targets have the shape (N, num_labels, ...). NaN in a target
                means "not measured".
            ignore_index: Samples whose target has this value are left out.
            two_logits: Set this if the network returns a logit for each of two classes, in the shape (N, 2, ...). The
                second logit must be the positive class.
            edges: How the region is rounded to whole samples; see ``two_way_partial_auc``. By default ``"floor"``, or
                ``"exact"`` if an evaluation has sample weights.
            scale: How the area is scaled; see ``two_way_partial_auc``.
            ties: How tied scores are counted; see ``two_way_partial_auc``.
            min_fpr: The lowest false positive rate that counts. Like ``edges``, ``scale`` and ``ties``, it changes only
                the logged metrics, and not the loss.
            average: How the logged values of several labels are averaged: ``"macro"``, ``"weighted"`` or ``"micro"``.
            labels: The names of the labels, which you can give instead of ``num_labels``. By default the names come
                from ``LongTailDataModule``.
            left_out: Labels that are trained but do not count in the logged mean. Pass ``"rare"`` to allow labels that
                have too few samples for their region.
            aggregate: Score each of ``tpauc_step``'s ``groups`` once, by the ``"max"`` or the ``"mean"`` of its logits.
                The logged TPAUC, the best checkpoint and the threshold are then all by group.
            log_format: How a logged name is made. ``"{stage}/{name}"`` gives ``val/tpauc``.
        """
        if not hasattr(super(), "log"):
            raise TypeError(
                f"Put the mixin before the LightningModule: `class {type(self).__name__}(TPAUCMixin, LightningModule)`."
            )
        if two_logits and (num_labels is not None or labels is not None):
            raise ValueError("`two_logits` is for one label with two classes, so it cannot go with `num_labels`.")
        if num_labels is not None:
            check_positive("num_labels", num_labels)
        check_choice("average", average, _Average)
        check_choice("aggregate", aggregate, Literal["max", "mean", None])
        self._tpauc_aggregate, self._tpauc_log_format = aggregate, checked_format(log_format)
        rules = {"min_fpr": min_fpr, "edges": edges or "floor", "scale": scale, "ties": ties}
        follows_data = self._tpauc_is_classifier and num_labels is None
        axis = LabelAxis(min_tpr, max_fpr, left_out, rules, num_labels, follows_data=follows_data)
        if average == "micro" and (left_out is not None or not axis.named(labels).regions.are_alike):
            raise ValueError('`average="micro"` pools all labels, so they need one region and no `left_out`.')
        self._tpauc_edges, self._tpauc_average, self._tpauc_two_logits = edges, average, two_logits
        if warmup_steps is None:
            self._tpauc_counter = None
        else:
            self._tpauc_counter = StepCounter(warmup_steps)
        self._tpauc_warmup = Warmup(warmup_epochs, warmup_share, warmup_steps)
        self._tpauc_ignore_index = ignore_index
        self._tpauc_equip(axis if labels is None else axis.named(labels), objective, warmup_objective)
        needs_none = type(of_one_label(self.tpauc_objective)) in (BandLoss, CrossEntropyLoss)
        if needs_none and self._tpauc_warmup == Warmup() and warmup_objective == "bce":
            self._tpauc_warmup = Warmup(share=0)
        self._tpauc_has_met_data = self._tpauc_checked_run = self._tpauc_warmed_last = False
        self._tpauc_checked_logits, self._tpauc_met = False, MetSamples()
        self._tpauc_own_names: set[str] = set()  # which the module logs itself
        self._tpauc_unlogged: list[tuple[Any, ...]] = []
        self._tpauc_batch = None
        self._tpauc_unread: set[str] = set()  # the keys of a batch that are no inputs
        self._tpauc_scoring: tuple[str, str | None] | None = None  # the method that was checked, and its fault

    def _tpauc_equip(self, axis: LabelAxis, *objectives: ObjectiveName | Objective) -> None:
        """Build the objective and that of the warm-up for some labels."""
        facts, built = axis.facts(self._tpauc_ignore_index), []
        for objective in map(make_objective, objectives):
            if axis.count is not None and not any(isinstance(part, PerLabel) for part in objective.modules()):
                objective = PerLabel(objective, axis.count).train(objective.training)
            facts.share_with(objective)
            built.append(objective)
        self.tpauc_objective, self._tpauc_warmup_objective = built
        self._tpauc_axis, self._tpauc_metrics = axis, nn.ModuleDict()
        self._tpauc_readout = share_readout(*built, other_notes=1)
        self._tpauc_balance = BalanceWatch(self._tpauc_readout)

    def _tpauc_take_labels(self, labels: Sequence[str] | None) -> None:
        """Take the names that the data or a checkpoint gives, unless the labels have names or the module has one."""
        axis = self._tpauc_axis
        if axis.follows_data or (labels and axis.count and not axis.names):
            self._tpauc_equip(axis.named(labels), self.tpauc_objective, self._tpauc_warmup_objective)

    @never_compiled
    def tpauc_step(
        self,
        preds: Tensor,
        target: Tensor,
        *,
        ids: RowNames | None = None,
        groups: RowNames | None = None,
        by: RowNames | None = None,
        index: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """Return the loss of a batch of logits, and log it. In validation and test, also update the metrics.

        ``ids``, ``groups`` and ``by`` are tensors or lists of strings, with one entry for each sample. Give the first
        two in training as well: a test then leaves out the samples and the groups that shaped the model.

        Args:
            preds: The network's logits, before any sigmoid.
            target: Labels 0 and 1, -1 and 1, or booleans. In training, also soft labels from 0 to 1.
            ids: A name for each sample, such as its path, that no sample of another split has.
            groups: The group of each sample, such as its patient. Samples of one group are not independent.
            by: The subgroup of each sample, such as its site. The threshold is to keep the limits in every one.
            index: Each sample's index in the training set. It is needed only by objectives that keep a state for each
                sample.
            sample_weight: A weight for each sample. The weights apply to both the loss and the logged metrics.
        """
        if not hasattr(self, "_tpauc_axis"):
            raise RuntimeError("Call `self.setup_tpauc(min_tpr=..., max_fpr=...)` in `__init__` before `tpauc_step`.")
        if self._tpauc_two_logits:
            preds, target = one_logit(preds, target)
        check_tensors(preds, target, index)
        if not self._tpauc_checked_logits and preds.requires_grad:
            self._tpauc_check_logits(preds)
        preds, target, extras = plain_tensor(preds), plain_tensor(target), call_options(index, sample_weight)
        trainer = attached_trainer(self)
        if trainer is None or not (trainer.training or trainer.evaluating or trainer.sanity_checking):
            return self._tpauc_objective_without_trainer()(preds, target, **extras)
        if not self._tpauc_has_met_data:
            self._tpauc_meet_data()
        check_processes(trainer)
        names = NO_NAMES
        if ids is not None or groups is not None or by is not None:
            names = Names.checked(len(target), ids=ids, groups=groups, by=by)
            if not trainer.testing:
                self._tpauc_met.note(names, trainer.training)
        if trainer.training:
            if not self._tpauc_checked_run or trainer.global_step == trainer.fit_loop.batch_idx == 0:
                check_training(trainer, self)
            if not self._tpauc_checked_run and not is_finding_rate(trainer):
                self._tpauc_check_run(index)
            # These two are set at every step, and a module's own `__setattr__` is slow.
            vars(self)["_tpauc_warmed_last"] = self._tpauc_warmup.covers(trainer)
            if self._tpauc_counter is not None:
                self._tpauc_counter.done = trainer.global_step + 1
        warming_up = trainer.training and self._tpauc_warmed_last
        if warming_up:
            objective = self._tpauc_warmup_objective
        else:
            objective = self.tpauc_objective
        with data_parallel_group(data_group(trainer)):
            loss = objective(preds, target, **extras)
        hard_target = hardened(target) if trainer.training else target
        vars(self)["_tpauc_batch"] = preds.detach(), hard_target
        if trainer.training:
            self._tpauc_watch_training(loss, hard_target)
        self._tpauc_note_for_logging(
            (loss.detach(), len(target)) if trainer.training else (preds, target, sample_weight, names)
        )
        return loss

    def _tpauc_objective_without_trainer(self) -> Objective:
        if self.training and self._tpauc_counter is not None:
            if self._tpauc_counter.take():
                return self._tpauc_warmup_objective
            return self.tpauc_objective
        skips = attached_trainer(self) is None and not self._tpauc_warmup.is_off() and not self._tpauc_has_one_loss()
        if self.training and skips and not self._tpauc_checked_run:
            self._tpauc_checked_run = True
            rank_zero_warn(
                "Without a Trainer the length of the run is not known, so the warm-up is skipped. Give "
                "`setup_tpauc(warmup_steps=...)`: a fifth of the run's steps, or 0 for none."
            )
        return self.tpauc_objective

    def _tpauc_has_one_loss(self) -> bool:
        objectives = self.tpauc_objective, self._tpauc_warmup_objective
        return all(type(of_one_label(objective)) is CrossEntropyLoss for objective in objectives)

    def _tpauc_meet_data(self) -> None:
        self._tpauc_has_met_data = True
        counts = getattr(getattr(self.trainer, "datamodule", None), "class_counts", None)
        if (
            self._tpauc_axis.count
            and isinstance(counts, dict)
            and all(hasattr(n, "positives") for n in counts.values())
        ):
            self._tpauc_take_labels(list(counts))
        facts = self._tpauc_axis.facts(self._tpauc_ignore_index, counts)
        facts.share_with(self.tpauc_objective)
        facts.share_with(self._tpauc_warmup_objective)

    def _tpauc_check_logits(self, preds: Tensor) -> None:
        parts = self.tpauc_objective.modules()
        if comes_from_sigmoid(preds) and all(getattr(part, "from_logits", True) for part in parts):
            raise ValueError("`tpauc_step` takes logits, and was given the output of a sigmoid. Leave the sigmoid out.")
        self._tpauc_checked_logits = True

    def _tpauc_check_run(self, index: Tensor | None) -> None:
        if self.tpauc_objective.needs_index and index is None:  # now, and not when the warm-up ends
            raise ValueError(
                "This objective keeps a state for each sample, so call `tpauc_step(preds, target, index=index)`. "
                "`LongTailDataModule(return_indices=True)` gives batches of (x, y, index)."
            )
        self._tpauc_checked_run = True
        concern = self._tpauc_warmup.concern(self.trainer)
        if concern and not self._tpauc_has_one_loss() and not getattr(self.trainer, "fast_dev_run", False):
            rank_zero_warn(concern)

    def _tpauc_note_for_logging(self, step: tuple[Any, ...]) -> None:
        if self.tpauc_logging and not is_finding_rate(self.trainer):  # which needs its own callback to be the first
            if self._tpauc_unlogged and not self.trainer.training:
                self._tpauc_unlogged = []
                raise ValueError(
                    "`tpauc_step` was called twice in one validation or test step, which would pool both sets of "
                    "logits in one metric. For another head's loss, call `self.tpauc_objective(logits, target)`."
                )
            self._tpauc_unlogged.append(step)
            _logging().add_callbacks(self.trainer)

    def _tpauc_watch_training(self, loss: Tensor, target: Tensor) -> None:
        if self.tpauc_objective.needs_pairs or isinstance(of_one_label(self.tpauc_objective), BandLoss):
            self._tpauc_balance.observe(
                target, self._tpauc_ignore_index, self.trainer.is_last_batch, data_group(self.trainer)
            )
        if not loss.is_cpu:
            self._tpauc_readout.note(loss.reshape(1), self._tpauc_show_loss, at_once=is_last_step(self.trainer))

    def _tpauc_show_loss(self, loss: list[float]) -> None:
        name = logged_name(self, "train", "loss")
        if name not in self._tpauc_own_names and attached_trainer(self) is not None:
            self.trainer.progress_bar_metrics[name] = loss[0]

    def _tpauc_log_training(self) -> None:
        steps, name = self._tpauc_unlogged[:1], logged_name(self, "train", "loss")
        self._tpauc_unlogged.clear()
        for loss, size in steps if name not in self._tpauc_own_names else ():
            # Lightning waits for the device at every step to fill its progress bar, so there the bar is filled seldom.
            super().log(name, loss, prog_bar=loss.is_cpu, batch_size=size)

    def _tpauc_log_evaluation(self, loader: int, aggregate: str | None, of_loader: Names) -> None:
        """``aggregate`` is that of the run, and ``of_loader`` are the names that this package's DataModule knows."""
        (preds, target, weights, names), self._tpauc_unlogged = self._tpauc_unlogged[0], []
        stage = "test" if self.trainer.testing else "val"
        # Each dataloader has metrics of its own, and Lightning adds its index to their names.
        scores = self._tpauc_scores(f"{stage}_{loader}", weights is not None, preds.device)
        scores.aggregate = aggregate or self._tpauc_aggregate
        if scores.aggregate and names.groups is None:
            names = names._replace(groups=of_loader.groups)
        scores.add(preds, target, weights, names)
        if stage == "test":
            scores.leave_out(*self._tpauc_met.among(names, len(target)))
        if scores.num_batches() > 1:  # a metric need be logged only once
            return
        quantities = ["tpauc", "tpauc_signed", "loss"]
        watched = [getattr(callback, "monitor", None) for callback in self.trainer.callbacks]  # type: ignore[attr-defined]
        if logged_name(self, stage, "tpauc_wide") in watched:
            quantities.append("tpauc_wide")
        results: dict[str, tuple[str, int | None]] = {quantity: (quantity, None) for quantity in quantities}
        if self._tpauc_average != "micro":
            results |= {f"tpauc/{label}": ("tpauc", place) for place, label in enumerate(self._tpauc_axis.names or ())}
        is_first = not any(f"{stage}_{earlier}" in self._tpauc_metrics for earlier in range(loader))
        has_others = len(each_loader(evaluation_loader(self.trainer))) > 1
        for name, (quantity, label) in results.items():
            key = f"{stage}_{quantity}_{loader}" if label is None else f"{stage}_label_{label}_{loader}"
            if key not in self._tpauc_metrics:
                self._tpauc_metrics[key] = StageResult(scores, quantity, label).to(scores.device)
            self._tpauc_log_result(logged_name(self, stage, name), key, is_shown=name == "tpauc")
            if is_first and has_others:  # under the plain name too, which checkpoints and early stopping watch
                self._tpauc_log_result(logged_name(self, stage, name), key, with_index=False)

    def _tpauc_log_result(self, name: str, key: str, *, is_shown: bool = False, with_index: bool = True) -> None:
        if name not in self._tpauc_own_names:
            result: Any = self._tpauc_metrics[key]
            result.update()
            options: Options = {"batch_size": 1, "add_dataloader_idx": with_index, "prog_bar": is_shown}
            super().log(name, result, metric_attribute=f"_tpauc_metrics.{key}", **options)

    def _tpauc_scores(self, key: str, weighted: bool, device: torch.device) -> StageScores:
        if key not in self._tpauc_metrics:
            regions = self._tpauc_axis.regions
            if weighted and not self._tpauc_edges:
                regions = regions.with_exact_edges()
            options = {"average": self._tpauc_average, "ignore_index": self._tpauc_ignore_index}
            has_names = self._tpauc_axis.names is not None
            self._tpauc_metrics[key] = StageScores(regions, has_names, **options).to(device)
        scores: Any = self._tpauc_metrics[key]
        # Through a partial, so that the objective does not become a part of the metric's state_dict too.
        scores.quiet, scores.objective = self.trainer.sanity_checking, partial(self.tpauc_objective)
        scores.process_group = data_group(self.trainer)
        return scores

    def on_save_checkpoint(self, checkpoint: State) -> None:
        super().on_save_checkpoint(checkpoint)
        if "callbacks" not in checkpoint and attached_trainer(self) is not None:
            _logging().keep_predictor(self.trainer, self, checkpoint)

    def on_load_checkpoint(self, checkpoint: State) -> None:
        migrate(checkpoint)  # Lightning's own loader knows nothing of formats
        if checkpoint.keys().isdisjoint({"state_dict", "epoch"}):  # the weights of a sharded one are kept apart
            raise ValueError("The checkpoint is an ensemble of folds, which no Trainer takes. Open it with `Run.load`.")
        if "state_dict" in checkpoint:
            checkpoint["state_dict"] = named_as_in(self, checkpoint["state_dict"])
        predictor = checkpoint.get(KEY, {}).get("predictor")
        if predictor and not predictor["data"]:  # else the DataModule knows the samples
            self._tpauc_met.restore(Seen.from_state(predictor["seen"]))
        super().on_load_checkpoint(checkpoint)

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Log a value as ``LightningModule.log`` does. From then on, the mixin logs nothing under that name."""
        self.__dict__.get("_tpauc_own_names", set()).add(name)
        super().log(name, *args, **kwargs)


def check_mixin(module: object) -> None:
    """Refuse a module that has not set the mixin up."""
    if not isinstance(module, TPAUCMixin) or not hasattr(module, "tpauc_objective"):
        raise ValueError(f"{type(module).__name__} must use `TPAUCMixin`, and call `setup_tpauc` in its `__init__`.")


def name_labels(module: TPAUCMixin, labels: Sequence[str] | None) -> None:
    """Tell a module the labels that its checkpoint was trained for."""
    module._tpauc_take_labels(labels)
