"""The metric for streams, whose state has a fixed size."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics.utilities import rank_zero_warn

from lightning_tpauc._ranks import data_group
from lightning_tpauc._types import Group
from lightning_tpauc.functional._area import warn_if_too_few
from lightning_tpauc.functional._distributed import gather_as_sum
from lightning_tpauc.functional._histogram import Bounds, bin_of, histogram_bounds, num_bins
from lightning_tpauc.functional._inputs import IGNORED, TaskName, check_binary_labels
from lightning_tpauc.functional._labels import Limit
from lightning_tpauc.metrics._base import RegionMetric

_MOST_BYTES = 8 << 30
_WIDE_GAP = 0.01
_CHUNK = 1 << 17  # scores binned at a time, so that the temporaries stay in the cache


def _add_up(tensor: Tensor, group: Group = None) -> list[Tensor]:
    return gather_as_sum(tensor, group or data_group())


class BinnedTwoWayPartialAUC(RegionMetric):
    """A TorchMetrics metric that estimates the two-way partial AUC in fixed memory, from a histogram of the scores.

    ``bounds`` gives a lower and an upper bound that always contain the exact value. You can pass logits or
    probabilities, and need not say which. The metric accepts the same options as ``TwoWayPartialAUC``.

    Args:
        task: "binary", "multiclass" or "multilabel".
        min_tpr: The lowest true positive rate that counts.
        max_fpr: The highest false positive rate that counts.
        bits: The resolution of the histogram, which has ``2 ** bits`` bins between consecutive powers of two. Each
            extra bit halves the gap between the bounds and doubles the memory. The default takes 10 MB for each class
            or label.

    Examples:
        >>> metric = BinnedTwoWayPartialAUC(min_tpr=0.5, max_fpr=0.5)
        >>> metric.update(torch.tensor([0.9, 0.5, 0.5, 0.1]), torch.tensor([1, 1, 0, 0]))
        >>> [bound.item() for bound in metric.bounds()]
        [0.5, 0.0, 1.0]
    """

    minus_ones: Tensor
    zeros: Tensor

    def __init__(
        self, task: TaskName = "binary", *, min_tpr: Limit, max_fpr: Limit, bits: int = 10, **kwargs: Any
    ) -> None:
        super().__init__(task, min_tpr=min_tpr, max_fpr=max_fpr, **kwargs)
        if not isinstance(bits, int) or not 0 <= bits <= 16:
            raise ValueError(f"`bits` must be an integer from 0 to 16, got {bits!r}.")
        if self.region.ties != "polygon":
            raise ValueError('Bins cannot tell ties from near scores, so they support only `ties="polygon"`.')
        shape = (self.layout.columns, 2, num_bins(bits))
        if (size := 8 * shape[0] * shape[1] * shape[2]) > _MOST_BYTES:
            raise ValueError(f"The state would take {size / 2**30:.0f} GiB, over the limit of 8. Lower `bits`.")
        self._precision = bits
        # torchmetrics would gather every rank's histogram on every rank before it adds them.
        self.dist_sync_fn = self.dist_sync_fn or _add_up
        self.add_state(self._state_name("counts"), torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("minus_ones", torch.zeros(self.layout.columns, dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("zeros", torch.zeros(self.layout.columns, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> None:
        """Add one batch to the histogram."""
        scores, labels, weights = self._read(preds, target, sample_weight)
        if not torch.is_inference_mode_enabled():  # a reset in `Trainer.validate` leaves states that are read-only
            for name, state in self.metric_state.items():
                if isinstance(state, Tensor) and state.is_inference():
                    setattr(self, name, state.clone())
        counts = getattr(self, self._state_name("counts"))
        columns, _, bins = counts.shape
        offsets = torch.arange(columns, device=counts.device) * (2 * bins)
        step = max(1, _CHUNK // columns)
        for start in range(0, len(scores), step):
            rows = slice(start, start + step)
            slots = (bin_of(scores[rows], self._precision) + offsets).add_(labels[rows] == 1, alpha=bins)
            amounts = (labels[rows] != IGNORED).double()
            if weights is not None:
                amounts *= weights[rows, None]
            counts.view(-1).index_add_(0, slots.flatten(), amounts.flatten())
        if self.layout.validate_args:  # to notice 0 in one batch and -1 in another
            self.minus_ones += (labels == -1).any(0)
            self.zeros += (labels == 0).any(0)

    def _bounds(self) -> Bounds:
        if (self.minus_ones * self.zeros).any():
            check_binary_labels(torch.tensor([-1, 0, 1]))
        counts = getattr(self, self._state_name("counts"))
        if self.layout.average == "micro":
            counts = counts.sum(0, keepdim=True)
        totals = counts.sum(2)
        rows = []
        for column, (negatives, positives) in enumerate(totals.tolist()):
            region = self.region_of(column)
            undefined = warn_if_too_few(region, positives, negatives, column if len(counts) > 1 else None)
            rows.append(
                counts.new_full((3,), torch.nan)
                if undefined
                else histogram_bounds(counts[column], region, self._signed)
            )
        return Bounds(*(self.layout.reduce(values, totals[:, 1]) for values in torch.stack(rows).T))

    def compute(self) -> Tensor:
        """Return the estimated two-way partial AUC, and warn if its bounds are far apart.

        The estimate treats scores that fall into the same bin as tied.
        """
        estimate, low, high = self._bounds()
        if (gap := (high - low).nan_to_num().max().item()) > _WIDE_GAP:
            rank_zero_warn(
                f"The binned estimate may be off by {gap:.2g}, because many scores share a bin. Unless they are truly "
                "tied, raise `bits`, or pass logits that are centred on 0."
            )
        return estimate

    def bounds(self) -> Bounds:
        """Return the estimate with its ``low`` and ``high`` bounds. Every process must call this method."""
        with self._synced():
            return self._bounds()
