"""What the mixin knows of its labels and of a run, and the view of it that others get."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from lightning_tpauc._internals import attached_trainer
from lightning_tpauc._types import State
from lightning_tpauc.functional._devices import never_compiled
from lightning_tpauc.functional._labels import Regions, by_label, checked_names, is_for_each
from lightning_tpauc.functional._region import Region
from lightning_tpauc.losses._base import RunFacts
from lightning_tpauc.losses._composition import StepCounter
from lightning_tpauc.module._names import MetSamples
from lightning_tpauc.module._warmup import Warmup, is_on_a_batch

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule as _Host
else:
    _Host = object


_COMPILED = "_orig_mod."  # which torch.compile puts into the names of the weights


def named_as_in(module: nn.Module, weights: State) -> State:
    """Return a state_dict with the names that a module has, whichever of the two was compiled."""
    tensors = chain(module.named_parameters(remove_duplicate=False), module.named_buffers(remove_duplicate=False))
    own = {name.replace(_COMPILED, ""): name for name, _ in tensors if _COMPILED in name}
    if not own and not any(_COMPILED in name for name in weights):
        return weights
    bare = {name.replace(_COMPILED, ""): value for name, value in weights.items()}
    return {own.get(name, name): value for name, value in bare.items()}


def _any_one(limit: Any) -> Any:
    if not is_for_each(limit) or not len(limit):
        return limit
    return next(iter(limit.values() if hasattr(limit, "values") else limit))


@dataclass(frozen=True)
class LabelAxis:
    """The options of ``setup_tpauc`` that say what is measured.

    Attributes:
        rules: The other fields of a ``Region``.
        count: The number of labels, or None for a binary problem.
        names: Their names. Without names they are numbered.
        follows_data: Whether the data is yet to say how many labels there are, as it does for the classifier.
    """

    min_tpr: Any
    max_fpr: Any
    left_out: Any
    rules: State
    count: int | None = None
    names: list[str] | None = None
    follows_data: bool = False

    def named(self, labels: Any) -> "LabelAxis":
        """Return the axis of these labels. None stands for a binary problem."""
        if labels is None:
            return replace(self, follows_data=False)
        names = checked_names(labels)
        if self.count not in (None, len(names)):
            raise ValueError(f"The model has {self.count} labels, but there are {len(names)}: {names}.")
        return replace(self, count=len(names), names=names, follows_data=False)

    @cached_property
    def regions(self) -> Regions:
        """The region of each label. Until the data has named the labels, one region stands in for them."""
        if self.follows_data:
            return Regions(dict(by_label(Region(_any_one(self.min_tpr), _any_one(self.max_fpr), **self.rules))))
        if self.count is None:
            numbers = None
        else:
            numbers = map(str, range(self.count))
        return Regions.of(self.min_tpr, self.max_fpr, self.names or numbers, self.left_out, **self.rules)

    def regions_for(self, labels: list[str] | None) -> Regions:
        """Return the regions that the module will have once it has met data with these labels."""
        if self.follows_data or (labels and self.count and not self.names):
            return self.named(labels).regions
        if labels is None and self.count == 1 and not self.names:
            return Regions(dict(by_label(self.regions.first)))
        return self.regions

    def facts(self, ignore_index: int | None, class_counts: Any = None) -> RunFacts:
        """Return what the objectives are told. ``class_counts`` are those of a DataModule."""
        counts = by_label(class_counts)
        of_labels = []
        for name, region in self.regions.by_name.items():
            own: Any = counts.get(name)
            # Only named counts are trusted: a user's own `class_counts` is likelier to list the negatives first.
            if hasattr(own, "positives"):
                sizes = (max(own.positives, 1), max(own.negatives, 1))
            else:
                sizes = None
            of_labels.append(RunFacts(region.min_tpr, region.max_fpr, ignore_index, sizes))
        if self.count is None:
            return of_labels[0]
        return replace(of_labels[0], class_counts=None, of_labels=tuple(of_labels))


class MixinState(_Host):
    """The base of the mixin: the fields that ``setup_tpauc`` and ``tpauc_step`` write, and what is read from them."""

    _tpauc_is_classifier = False  # whose data decides how many labels it has
    _tpauc_axis: LabelAxis
    _tpauc_ignore_index: int | None
    _tpauc_aggregate: Any
    _tpauc_met: MetSamples
    _tpauc_warmup: Warmup
    _tpauc_counter: StepCounter | None
    _tpauc_warmed_last: bool
    _tpauc_batch: tuple[Tensor, Tensor] | None  # the latest

    @property
    def tpauc_state(self) -> "TPAUCState":
        """A read-only view of the region, the warm-up and the latest batch, for callbacks."""
        return TPAUCState(self)

    @property
    @never_compiled
    def tpauc_warming_up(self) -> bool:
        """Whether the current training step is part of the warm-up. Outside training, whether the last step was."""
        if (trainer := attached_trainer(self)) is not None and is_on_a_batch(trainer):
            return self._tpauc_warmup.covers(trainer)
        if trainer is None and self._tpauc_counter is not None:  # whose next step is the one at hand
            return self._tpauc_counter.done < self._tpauc_counter.steps
        return self._tpauc_warmed_last


@dataclass(frozen=True)
class TPAUCState:
    """A read-only view of the mixin, for callbacks and DataModules."""

    _mixin: MixinState

    @property
    def region(self) -> Region:
        """The region, with ``min_tpr`` and ``max_fpr``. Of several labels, that of the first."""
        return self.regions.first

    @property
    def regions(self) -> Regions:
        """The region of each label."""
        return self._mixin._tpauc_axis.regions

    def regions_for(self, labels: list[str] | None) -> Regions:
        """Return the regions that the module has on data with these labels."""
        return self._mixin._tpauc_axis.regions_for(labels)

    @property
    def labels(self) -> list[str] | None:
        """The labels' names, if there are several and they have been named."""
        return self._mixin._tpauc_axis.names

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of one sample's logits: () for a binary problem, and else (labels,)."""
        count = self._mixin._tpauc_axis.count
        return () if count is None else (count,)

    @property
    def is_classifier(self) -> bool:
        """Whether the module is ``TPAUCClassifier``, and not a user's own."""
        return self._mixin._tpauc_is_classifier

    @property
    def aggregate(self) -> Any:
        """How the logits of each group are joined, if they are."""
        return self._mixin._tpauc_aggregate

    @property
    def ignore_index(self) -> int | None:
        """The label that is left out."""
        return self._mixin._tpauc_ignore_index

    @property
    def batch(self) -> tuple[Tensor, Tensor] | None:
        """The logits and the hard labels of the latest step, flat. Of several labels, the first."""
        if (batch := self._mixin._tpauc_batch) is None:
            return None
        preds, target = ((part[:, 0] if self.label_shape else part).flatten() for part in batch)
        return preds, target

    @property
    def whole_batch(self) -> tuple[Tensor, Tensor] | None:
        """The same with all labels, as they were given."""
        return self._mixin._tpauc_batch

    @property
    def warmup_epochs(self) -> float:
        """The length of the warm-up in the run at hand."""
        return self._mixin._tpauc_warmup.length(self._mixin.trainer)

    @property
    def objective_is_to_come(self) -> bool:
        """Whether training is in a warm-up that will end, so that its checkpoints do not yet count."""
        return self._mixin.tpauc_warming_up and not self._mixin._tpauc_warmup.fills_run(self._mixin.trainer)
