"""What the mixin lets others see."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from lightning_tpauc.functional import Region

if TYPE_CHECKING:
    from lightning_tpauc.module._mixin import TPAUCMixin


@dataclass(frozen=True)
class TPAUCState:
    """A read-only view of the mixin, for callbacks and DataModules."""

    _mixin: "TPAUCMixin"

    @property
    def region(self) -> Region:
        """The region, with ``min_tpr`` and ``max_fpr``."""
        return self._mixin._tpauc_region

    @property
    def ignore_index(self) -> int | None:
        """The label that is left out."""
        return self._mixin._tpauc_ignore_index

    @property
    def batch(self) -> tuple[Tensor, Tensor] | None:
        """The logits and the hard labels of the latest step, flat. Of several labels, the first."""
        if (batch := self._mixin._tpauc_batch) is None:
            return None
        preds, target = ((part if self._mixin._tpauc_labels is None else part[:, 0]).flatten() for part in batch)
        return preds, target

    @property
    def warmup_epochs(self) -> float:
        """The length of the warm-up in the run at hand."""
        return self._mixin._tpauc_warmup.length(self._mixin.trainer)

    @property
    def objective_is_to_come(self) -> bool:
        """Whether training is in a warm-up that will end, so that its checkpoints do not yet count."""
        return self._mixin.tpauc_warming_up and not self._mixin._tpauc_warmup.fills_run(self._mixin.trainer)
