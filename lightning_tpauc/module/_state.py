"""What the mixin knows of a run, and the view of it that others get."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from lightning_tpauc._internals import attached_trainer
from lightning_tpauc.functional._compiler import never_compiled
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.functional._region import Region
from lightning_tpauc.losses._warmup import StepCounter
from lightning_tpauc.module._label_axis import LabelAxis
from lightning_tpauc.module._warmup import Warmup, is_on_a_batch

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule as _Host
else:
    _Host = object


class MixinState(_Host):
    """The base of the mixin: the fields that ``setup_tpauc`` and ``tpauc_step`` write, and what is read from them."""

    _tpauc_is_classifier = False  # whose data decides how many labels it has
    _tpauc_axis: LabelAxis
    _tpauc_ignore_index: int | None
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
