"""Thresholds and evaluations of samples that lie on several processes, without sending every score to each."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_tpauc.functional._counting import Counter
from lightning_tpauc.functional._distributed import Span
from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._ranking import Tally, tally, widened
from lightning_tpauc.functional._region import Region

_CUTS = 1 << 15  # at which the commoner class is counted besides, so that its histogram keeps its shape
_ROUNDING = 1e-9  # of a sum of weights


def _usable_scores(counter: Counter, region: Region) -> tuple[float, float]:
    """Return a range that holds every score which, as a threshold, meets both limits."""
    positives, negatives = counter.slots
    misses = positives.cumsum(0) - positives  # at best, for a threshold in each slot
    alarms = negatives.sum() - negatives.cumsum(0)
    first = int((alarms > (float(region.beta) + _ROUNDING) * negatives.sum()).sum())
    last = int((misses <= (float(region.alpha) + _ROUNDING) * positives.sum()).sum()) - 1
    # Slot 2k lies between the bounds k and k + 1, and slot 2k + 1 is at the second.
    distinct = counter.rarer[0].unique_consecutive().double()
    bounds = torch.cat([distinct.new_full((1,), -math.inf), distinct, distinct.new_full((1,), math.inf)])
    low, high = bounds[(first + 1) // 2].item(), bounds[last // 2 + 1].item()
    return low, max(low, high)


def tally_near_limits(problem: Samples, region: Region, span: Span) -> Tally:
    """Tally the scores that may meet the limits. All below them are one entry, and all above them another."""
    counter = Counter([problem], span)
    low, high = _usable_scores(counter, region)
    is_counted = problem.counts_mask()
    scores, labels = problem.scores[is_counted], problem.labels[is_counted]
    weights = torch.ones_like(scores, dtype=torch.float64) if problem.weights is None else problem.weights[is_counted]
    is_below, is_above = scores.double() < low, scores.double() > high
    is_near = ~is_below & ~is_above
    near_weights = span.joined(weights[is_near]) if counter.weighted else None
    near = tally(Samples(span.joined(scores[is_near]), span.joined(labels[is_near]), near_weights))
    masses = torch.stack([labels == 1, labels != 1]) * weights.double()
    below, above = span.sum(torch.stack([masses[:, is_below].sum(1), masses[:, is_above].sum(1)]))
    ends = near.scores.new_tensor([-math.inf, math.inf])
    columns = zip((ends[0], *below), near, (ends[1], *above), strict=True)
    whole = Tally(*(torch.cat([first[None], middle, last[None]]) for first, middle, last in columns))
    is_present = whole.positives + whole.negatives > 0
    return Tally(*(column[is_present] for column in whole))


def samples_on_first(samples: Samples, span: Span) -> Samples:
    """Return all processes' samples, which have a column for each label, on the first. The others get none."""
    columns = samples.scores.shape[1]
    scores, labels = (span.joined_on_first(part.flatten()).view(-1, columns) for part in samples[:2])
    weights = span.joined_on_first(samples.scores.new_empty(0) if samples.weights is None else samples.weights)
    return Samples(scores, labels, weights if len(weights) else None)


def stand_ins_on_first(problem: Samples, span: Span, thresholds: Sequence[float] = ()) -> Samples:
    """Rebuild an unweighted binary problem on the first process, from its rarer class and counts of the other.

    Commoner samples between two neighbouring cuts all get the score of the hardest of them. The cuts hold the rarer
    class's scores and the ``thresholds``, so the ROC curve and the rates at those thresholds are exact.
    """
    counter = Counter([problem], span)
    rare, rare_label = counter.rarer[0], int(counter.gathers_positives)
    common = torch.cat([scores for scores, _ in counter.of_class(not counter.gathers_positives)])
    own_cuts = [common[:: max(1, max(counter.sizes) // _CUTS)].double(), common.double().new_tensor(thresholds)]
    cuts = torch.cat([rare.double(), span.joined(torch.cat(own_cuts))]).unique()
    slots = torch.searchsorted(cuts, common.double()) + torch.searchsorted(cuts, common.double(), right=True)
    sizes = span.sum(torch.bincount(slots, minlength=2 * len(cuts) + 1))
    sign = 1 if counter.gathers_positives else -1  # a negative is the harder, the higher it scores
    hardest = cuts.new_full(sizes.shape, -math.inf).scatter_reduce(0, slots, sign * common.double(), "amax")
    hardest = sign * span.max(hardest)
    if not span.is_first:
        return Samples(problem.scores[:0], problem.labels[:0])
    dtype = torch.promote_types(widened(problem.scores[:0]).dtype, rare.dtype)
    scores: Tensor = torch.cat([rare.to(dtype), hardest.to(dtype).repeat_interleave(sizes)])
    labels = torch.full_like(scores, 1 - rare_label, dtype=torch.int8)
    labels[: len(rare)] = rare_label
    return Samples(scores, labels)
