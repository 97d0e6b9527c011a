"""The objective over a whole evaluation. A mean over its batches would be near 0 for data that is sorted by class.

A small evaluation is one batch. A large one is the mean over parts of that size, which bounds the time of the O(n₊n₋)
surrogates. Each part takes every so-manyth score of the rarer class. The commoner class is never gathered: the means
of its quantiles stand for it. Neither the order of the samples nor the number of processes matters.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from lightning_tpauc.functional._counting import Counter
from lightning_tpauc.functional._distributed import Span
from lightning_tpauc.functional._inputs import IGNORED, Samples, Task
from lightning_tpauc.losses._base import call_options

_PART, _BINS = 4096, 1024


class _Column:
    """One label's rarer class, and the running mass and sum of its commoner class over bins of the scores."""

    def __init__(self, problem: Samples, span: Span) -> None:
        self.counter = counter = Counter([problem], span)
        self.scores, self.weights = counter.rarer
        own_scores, own_weights = zip(*counter.of_class(not counter.gathers_positives), strict=True)
        scores = torch.cat(own_scores).double()
        weights = torch.cat(own_weights).double() if counter.weighted else torch.ones_like(scores)
        places = scores.asinh()  # so that an outlier does not crowd the rest into one bin
        ends = torch.stack([-places.min(), places.max()]) if len(places) else places.new_full((2,), -math.inf)
        below, highest = span.max(ends)
        bins = ((places + below) / (highest + below) * _BINS).nan_to_num(0, 0, 0).long().clamp(0, _BINS - 1)
        sums = places.new_zeros(2, _BINS + 1).index_add_(1, bins + 1, torch.stack([weights, weights * scores]))
        self._mass, self._sum = span.sum(sums).cumsum(1)

    def _quantile_means(self, count: int) -> Tensor:
        cuts = torch.linspace(0, 1, count + 1, dtype=torch.float64, device=self._mass.device) * self._mass[-1]
        above = torch.searchsorted(self._mass, cuts).clamp(1, _BINS)
        means = self._sum.diff() / self._mass.diff().clamp_min(1e-300)
        return (self._sum[above] - (self._mass[above] - cuts) * means[above - 1]).diff() / cuts.diff().clamp_min(1e-300)

    def part(self, number: int, parts: int, rows: int, ignore_index: float | None) -> list[Tensor]:
        """Return the scores, the labels and any weights of one part, padded to ``rows`` with ignored samples."""
        rare, label, commoner = self.scores[number::parts], int(self.counter.gathers_positives), max(self.counter.sizes)
        labels = [1, -1 if ignore_index == 0 else 0][:: 1 if label else -1]
        room = rows - len(rare)
        count = room if ignore_index is None else min(room, round(commoner / parts))
        sizes = torch.tensor([len(rare), count, room - count], device=rare.device)
        scores = torch.cat([rare, self._quantile_means(count).to(rare.dtype), rare.new_zeros(room - count)])
        columns = [scores, torch.tensor([*labels, ignore_index or 0], device=rare.device).repeat_interleave(sizes)]
        if self.weights is not None:
            columns.append(torch.cat([self.weights[number::parts].double(), (self._mass[-1] / commoner).expand(room)]))
        return columns


def stage_loss(samples: Samples, layout: Task, objective: Callable[..., Tensor], span: Span) -> Tensor:
    """Return the loss of what all the processes hold. Each must call it."""

    def loss_of(scores: Tensor, target: Tensor, weights: Tensor | None) -> Tensor:
        if layout.name == "binary":
            scores, target = scores[:, 0], target[:, 0]
        return objective(scores, target, **call_options(None, weights))

    counted = (samples.labels != IGNORED).any(1)
    own_gaps = (samples.labels[counted] == IGNORED).sum()
    own = torch.stack([counted.sum(), counted.any() * (samples.weights is not None), own_gaps])
    size, weighted, gaps = span.sum(own).tolist()
    ignore_index = math.nan if gaps and layout.ignore_index is None else layout.ignore_index
    parts = max(1, math.ceil(size / _PART))
    if size <= _PART or (weighted and layout.columns > 1):  # where all labels of a row must share its weight
        scores, labels = (span.joined(part[counted].flatten()).view(-1, layout.columns) for part in samples[:2])
        own_weights = scores.new_empty(0) if samples.weights is None else samples.weights[counted]
        weights = span.joined(own_weights) if weighted else None
        target = torch.where(labels == IGNORED, ignore_index or 0, labels.long())
        order = scores[:, 0].argsort()
        rows = (order[start::parts] for start in range(parts))
        return torch.stack(
            [loss_of(scores[r], target[r], None if weights is None else weights[r]) for r in rows]
        ).mean()
    columns = [_Column(samples.column(place), span) for place in range(layout.columns)]
    losses = []
    for number in range(parts):
        pieces = (column.part(number, parts, len(range(number, size, parts)), ignore_index) for column in columns)
        scores, target, *more = (torch.stack(side, 1) for side in zip(*pieces, strict=True))
        losses.append(loss_of(scores, target, more[0][:, 0] if more else None))
    return torch.stack(losses).mean()
