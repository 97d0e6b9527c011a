"""The metrics and the loss that the mixin logs in validation and test. They all read one copy of the scores.

A small evaluation is one batch. A large one is the mean over parts of that size, which bounds the time of the O(n₊n₋)
surrogates. Each part takes every so-manyth score of the rarer class. The commoner class is never gathered: the means
of its quantiles stand for it. Neither the order of the samples nor the number of processes matters.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_tpauc._internals import MovesWithoutCasting
from lightning_tpauc._ranks import data_parallel_group, world_size
from lightning_tpauc.functional._area import TooFewSamplesWarning, problem_values
from lightning_tpauc.functional._counting import Counter
from lightning_tpauc.functional._devices import float64_device
from lightning_tpauc.functional._distributed import ALONE, Span, gather_objects
from lightning_tpauc.functional._inputs import IGNORED, Samples, Task
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.functional._units import aggregated
from lightning_tpauc.losses._base import call_options
from lightning_tpauc.metrics._exact import TwoWayPartialAUC
from lightning_tpauc.module._names import NamedBatch, Names, names_of_scores

_PART, _BINS = 4096, 1024


class _Column:
    """One label's rarer class, and the running mass and sum of its commoner class over bins of the scores."""

    def __init__(self, problem: Samples, span: Span) -> None:
        self.counter = counter = Counter([problem], span)
        self.scores, self.weights = counter.rarer
        own_scores, own_weights = zip(*counter.of_class(not counter.gathers_positives), strict=True)
        scores = torch.cat(own_scores).double()
        if counter.weighted:
            weights = torch.cat(own_weights).double()
        else:
            weights = torch.ones_like(scores)
        places = scores.asinh()  # so that an outlier does not crowd the rest into one bin
        if len(places):
            ends = torch.stack([-places.min(), places.max()])
        else:
            ends = places.new_full((2,), -math.inf)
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
        negative = -1 if ignore_index == 0 else 0
        labels = [1, negative] if label else [negative, 1]
        room = rows - len(rare)
        if ignore_index is None:
            count = room
        else:
            count = min(room, round(commoner / parts))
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


class StageScores(TwoWayPartialAUC):
    """The scores of one evaluation.

    It is quiet in the sanity check, whose two batches are often too few for the region through no fault of the user.
    """

    quiet = False
    has_names = False  # of its labels, which are otherwise numbered
    aggregate: str | None = None
    objective: Callable[..., Tensor]
    _known: dict[bool, Tensor]  # the labels' values, by whether they are of the wide regions

    def __init__(self, regions: Regions, has_names: bool, **options: Any) -> None:
        task: Any = {} if regions.names is None else {"task": "multilabel", "num_labels": len(regions.names)}
        super().__init__(**vars(regions.first), **task, **options)
        self.regions, self.has_names = regions, has_names
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._known = {}
        self.named: list[NamedBatch] = []
        self.left_out, self.is_checked = 0, True  # of a test's samples, against those that shaped the model

    def add(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None, names: Names) -> None:
        """Keep a batch with its names."""
        self.update(preds, target, sample_weight)
        pixels = len(self.latest_batch().scores) // max(len(target), 1)
        self.named.append(NamedBatch(len(target), pixels, names.as_lists()))
        self._known = {}

    def leave_out(self, is_seen: np.ndarray, is_checked: bool) -> None:
        """Ignore some rows of the latest batch, since they shaped the model."""
        self.is_checked &= is_checked
        if is_seen.any():
            labels = self.latest_batch().labels
            labels[torch.from_numpy(is_seen.repeat(len(labels) // len(is_seen))).to(labels.device)] = IGNORED
            self.left_out += int(is_seen.sum())

    def result(self, quantity: str, label: int | None = None) -> Tensor:
        """Return "tpauc", "tpauc_signed", "tpauc_wide" or "loss", of one label or of all. Every rank must call it."""
        span = Span(world_size(self.process_group) > 1, self.process_group)
        if quantity == "loss":
            with data_parallel_group(self.process_group):
                return stage_loss(self.samples(), self.layout, self.objective, span)
        is_wide = quantity == "tpauc_wide"
        if is_wide not in self._known:
            self._known[is_wide] = self._values(is_wide, span)
            self._mention_left_out(span)
        plain, signed, positives = self._known[is_wide].unbind(1)
        values = plain if quantity == "tpauc" else signed
        if label is not None:
            return values[label]
        if self.regions.left_out:
            counts = torch.tensor(list(map(self.regions.counts_in_mean, self.regions.by_name)), device=values.device)
            values = values.masked_fill(~counts, torch.nan)
        return self.layout.reduce(values, positives)

    def _mention_left_out(self, span: Span) -> None:
        left_out = int(span.sum(torch.tensor(self.left_out)))
        if left_out and span.is_first:
            warnings.warn(
                f"{left_out:,} test samples are left out, since they or their groups shaped the model.", stacklevel=1
            )

    def _values(self, is_wide: bool, span: Span) -> Tensor:
        regions = [region.doubled() if is_wide else region for region in self.regions.by_name.values()]
        with warnings.catch_warnings():
            if self.quiet or self.regions.left_out == "rare":
                warnings.simplefilter("ignore", TooFewSamplesWarning)
            for place, name in enumerate(self.regions.by_name):
                if not self.regions.counts_in_mean(name):
                    warnings.filterwarnings("ignore", f".* of column {place},", TooFewSamplesWarning)
            if self.aggregate:
                return problem_values([self._of_groups(span)], self.layout, regions, True, ALONE).to(self.device)
            return problem_values(self.batches(), self.layout, regions, True, span)

    def _of_groups(self, span: Span) -> Samples:
        """Return one sample for each group. A group's rows may lie on several ranks, so each rank takes all."""
        own = self.samples()
        scores, labels = (span.joined(part.flatten()).view(-1, self.layout.columns).cpu() for part in own[:2])
        weights = span.joined(own.scores.new_empty(0) if own.weights is None else own.weights).cpu()
        named = [batch._replace(names=Names(groups=batch.names.groups)) for batch in self.named]
        groups = names_of_scores(sum(gather_objects(named, span.group), []), "groups")
        if groups is None:
            raise ValueError("`aggregate` joins the samples of each group, so call `tpauc_step(..., groups=...)`.")
        units, shape = torch.from_numpy(groups), (groups.max() + 1, self.layout.columns)
        joined = Samples(torch.zeros(shape, dtype=torch.float64), torch.full(shape, IGNORED, dtype=torch.int8))
        if len(weights):
            joined = joined._replace(weights=torch.zeros(shape[0], dtype=weights.dtype).scatter_(0, units, weights))
        for column, counts in enumerate((labels != IGNORED).T):
            present, places = units[counts].unique(return_inverse=True)
            found = aggregated(Samples(scores[counts, column], labels[counts, column]), places, str(self.aggregate))
            joined.scores[present, column], joined.labels[present, column] = found.scores.double(), found.labels
        return joined


class StageResult(MovesWithoutCasting, Metric):
    """One quantity of those scores, as the metric that Lightning logs and resets."""

    full_state_update = False

    def __init__(self, scores: StageScores, quantity: str, label: int | None = None) -> None:
        super().__init__(sync_on_compute=False)
        # Through partials, so that the scores do not become a part of each result too.
        self._result = partial(StageScores.result, scores, quantity, label)
        self._forget = partial(StageScores.reset, scores)

    def update(self) -> None:
        """Note that there are new scores."""

    def compute(self) -> Tensor:
        return self._result()

    def reset(self) -> None:
        super().reset()
        self._forget()

    def move(self, device: torch.device) -> torch.device:
        return float64_device(device)  # to which Lightning moves the result
