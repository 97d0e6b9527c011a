"""The exact metric, which keeps every score."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc._internals import SpansInCompute
from lightning_tpauc._ranks import data_group, is_distributed
from lightning_tpauc._types import Group
from lightning_tpauc.functional._area import exact_values
from lightning_tpauc.functional._distributed import Span, gather_uneven
from lightning_tpauc.functional._inputs import Samples, TaskName, concatenated
from lightning_tpauc.functional._labels import Limit
from lightning_tpauc.functional._operating_point import OperatingPoints, find_operating_points
from lightning_tpauc.metrics._base import RegionMetric

_STATES = ("scores", "labels", "weights")
_LARGE = 1 << 20


def _gather(tensor: Tensor, group: Group = None) -> list[Tensor]:
    return gather_uneven(tensor, group or data_group())


def _copy_of(scores: Tensor) -> Tensor:
    if scores.is_cpu and scores.dtype == torch.float32 and scores.numel() > _LARGE:
        # NumPy asks the system for huge pages, which are filled in half the time.
        return torch.from_numpy(np.empty(scores.shape, np.float32)).copy_(scores)
    return scores.clone(memory_format=torch.contiguous_format)


class TwoWayPartialAUC(SpansInCompute, RegionMetric):
    """A TorchMetrics metric for the exact area under the ROC curve where TPR >= ``min_tpr`` and FPR <= ``max_fpr``.

    This area is the two-way partial AUC (TPAUC). The metric accepts the options of ``two_way_partial_auc`` and of
    ``torchmetrics.Metric``.

    The metric stores every score in its original dtype, plus one byte for the label. With several processes,
    ``compute`` gathers only the scores of the rarer class. If you pass your own ``dist_sync_fn``, that function
    receives every score. Under a Trainer it leaves out the samples that ``DistributedSampler`` repeats.

    Args:
        task: "binary", "multiclass" or "multilabel".
        min_tpr: The lowest true positive rate that counts.
        max_fpr: The highest false positive rate that counts.

    Examples:
        >>> metric = TwoWayPartialAUC(min_tpr=0.5, max_fpr=0.5)
        >>> metric.update(torch.tensor([0.9, 0.8, 0.5, 0.3]), torch.ones(4))
        >>> metric.update(torch.tensor([0.7, 0.5, 0.4, 0.2, 0.1, 0.0]), torch.zeros(6))
        >>> metric.compute()
        tensor(0.2500, dtype=torch.float64)
    """

    def __init__(self, task: TaskName = "binary", *, min_tpr: Limit, max_fpr: Limit, **kwargs: Any) -> None:
        super().__init__(task, min_tpr=min_tpr, max_fpr=max_fpr, **kwargs)
        for stem in _STATES:
            self.add_state(self._state_name(stem), default=[], dist_reduce_fx="cat")
        # torchmetrics' own gather garbles the data when an empty rank cannot know the others' dtype.
        self.dist_sync_fn = self.dist_sync_fn or _gather

    def update(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> None:
        """Store a copy of one batch's scores, labels and optional sample weights."""
        scores, labels, weights = self._read(preds, target, sample_weight)
        scores = _copy_of(scores)  # callers reuse their buffers
        for stem, values in zip(_STATES, (scores, labels, weights), strict=True):
            if values is not None:
                getattr(self, self._state_name(stem)).append(values.flatten())

    def _joined(self, stem: str) -> Tensor:
        state = getattr(self, self._state_name(stem))
        if isinstance(state, Tensor):
            return state
        state = [part for part in state if len(part)]  # an empty batch must not decide the dtype
        return concatenated(state or [torch.empty(0, device=self.device)])

    def samples(self) -> Samples:
        scores, labels, weights = (self._joined(stem) for stem in _STATES)
        shape = (-1, self.layout.columns)
        if len(weights) and len(weights) * self.layout.columns != len(scores):
            raise ValueError("Some batches had a `sample_weight` and others had none. Give it to all or to none.")
        return Samples(scores.reshape(shape), labels.to(torch.int8).reshape(shape), weights if len(weights) else None)

    def all_samples(self) -> Samples:
        """Return the samples of all processes together. Every process must call this method."""
        with self._synced():
            return self.samples()

    def num_batches(self) -> int:
        return len(getattr(self, self._state_name("scores")))

    def latest_batch(self) -> Samples:
        scores, labels = (getattr(self, self._state_name(stem))[-1] for stem in ("scores", "labels"))
        return Samples(scores.reshape(-1, self.layout.columns), labels.reshape(-1, self.layout.columns))

    def can_span(self) -> bool:
        return self.dist_sync_fn is _gather and is_distributed() and bool(self.distributed_available_fn())

    def span(self) -> Span:
        """Return the processes whose counts can be added up. Otherwise only ``all_samples`` reaches the others."""
        spans = (
            self.can_span()
            and self.sync_on_compute
            and not isinstance(getattr(self, self._state_name("scores")), Tensor)
        )
        return Span(spans, self.process_group or data_group())

    def batches(self) -> list[Samples]:
        """Return what this process holds, with no joined copy where that can be avoided."""
        scores, labels, weights = (getattr(self, self._state_name(stem)) for stem in _STATES)
        if not isinstance(scores, list) or not scores or not scores[0].is_cpu or weights or self.layout.columns > 1:
            return [self.samples()]
        return [Samples(own[:, None], marks[:, None]) for own, marks in zip(scores, labels, strict=True)]

    def compute(self) -> Tensor:
        """Return the two-way partial AUC of all samples that any process has seen since the last reset."""
        span = Span(self.is_spanning, self.process_group or data_group())
        return exact_values(self.batches(), self.layout, self.regions, self._signed, span)[1]

    def operating_points(self, column: int = 0) -> OperatingPoints:
        """Return the thresholds at which TPR >= ``min_tpr`` and FPR <= ``max_fpr``.

        With several classes or labels, ``column`` selects one. In a distributed run, every process must call this
        method.
        """
        if self.layout.softmax:
            raise ValueError("Thresholds apply to scores as they were given. Pass probabilities with `softmax=False`.")
        span = self.span()
        samples = self.samples() if span.distributed else self.all_samples()
        return find_operating_points(samples.column(column), self.region_of(column), span)
