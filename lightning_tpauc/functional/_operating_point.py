"""The thresholds that meet both limits, also of samples that lie on several processes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_tpauc.functional._counting import Counter
from lightning_tpauc.functional._distributed import ALONE, Span
from lightning_tpauc.functional._inputs import Samples, read_binary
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
    if problem.weights is None:
        weights = torch.ones_like(scores, dtype=torch.float64)
    else:
        weights = problem.weights[is_counted]
    is_below, is_above = scores.double() < low, scores.double() > high
    is_near = ~is_below & ~is_above
    if counter.weighted:
        near_weights = span.joined(weights[is_near])
    else:
        near_weights = None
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


class OperatingPoint(NamedTuple):
    """The rates of the rule "positive if score >= threshold"."""

    threshold: float
    tpr: float
    fpr: float
    precision: float


class OperatingPoints(NamedTuple):
    """Every observed score that meets both constraints as a threshold, from the strictest to the most lenient.

    ``safest`` is the one that clears both limits by the widest margin, or None if there is none. With
    ``min_tpr=0`` it has the highest TPR, and with ``max_fpr=1`` the lowest FPR.
    """

    thresholds: Tensor
    tpr: Tensor
    fpr: Tensor
    precision: Tensor
    safest: OperatingPoint | None


def hits_and_alarms(counts: Tally) -> tuple[Tensor, Tensor, Tensor]:
    """Return the falling thresholds, and the true and false positives at each."""
    return counts.scores.flip(0), counts.positives.flip(0).cumsum(0), counts.negatives.flip(0).cumsum(0)


def flagged(scores: Tensor, threshold: float) -> Tensor:
    """Return a mask of the scores at or above a threshold, with no rounding of either."""
    if scores.is_floating_point():
        return scores.double() >= float(threshold)
    if not -(2**63) < threshold < 2**63:
        return torch.full_like(scores, threshold < 0, dtype=torch.bool)
    return scores >= math.ceil(threshold)


def widest_margin(tpr: Tensor, fpr: Tensor, region: Region) -> int:
    """Return the place of the best of some points that meet the limits."""
    margins = tpr - region.min_tpr, region.max_fpr - fpr
    # With one real limit, all that meet it are safe, and the other rate is what is left to gain.
    if sum(region.binds) == 1:
        merit = margins[region.binds.index(False)]
    else:
        merit = torch.minimum(*margins)
    return int((tpr - fpr).masked_fill(merit < merit.max(), -2).argmax())  # of equals, the best on the other side


def find_operating_points(problem: Samples, region: Region, span: Span = ALONE) -> OperatingPoints:
    """Return the operating points of one binary problem, whose samples lie on the processes of ``span``."""
    if span.distributed:
        counts = tally_near_limits(problem, region, span)
    else:
        counts = tally(problem)
    is_weighted = bool(span.max(torch.tensor(int(problem.weights is not None))))
    thresholds, hits, alarms = hits_and_alarms(counts)
    if len(hits) == 0:
        raise ValueError("An operating point needs samples. Lightning resets a metric after `on_validation_epoch_end`.")
    if hits[-1] == 0 or alarms[-1] == 0:
        raise ValueError("An operating point needs both classes, but `target` lacks one.")
    positives, negatives = hits[-1].item(), alarms[-1].item()
    if not is_weighted:
        most_misses = float(math.floor(region.alpha * int(positives)))
        most_alarms = float(math.floor(region.beta * int(negatives)))
    else:  # a sum of weights that is on the limit may be rounded to either side of it
        most_misses, most_alarms = (region.alpha + 1e-12) * positives, (region.beta + 1e-12) * negatives
    meets = (positives - hits <= most_misses) & (alarms <= most_alarms)
    hits, alarms = hits[meets], alarms[meets]
    columns = thresholds[meets], hits / positives, alarms / negatives, hits / (hits + alarms)
    if not meets.any():
        return OperatingPoints(*columns, None)
    safest = widest_margin(columns[1], columns[2], region)
    return OperatingPoints(*columns, OperatingPoint(*(column[safest].item() for column in columns)))


def rates_at(problem: Samples, threshold: float) -> OperatingPoint:
    """Return what a given threshold does. The precision is NaN if it calls nothing positive."""
    counts = tally(problem)
    called = flagged(counts.scores, threshold)
    hits, alarms = counts.positives[called].sum().double(), counts.negatives[called].sum().double()
    rates = hits / counts.positives.sum(), alarms / counts.negatives.sum(), hits / (hits + alarms)
    return OperatingPoint(threshold, *map(float, rates))


def operating_points(
    preds: Any,
    target: Any,
    *,
    min_tpr: float,
    max_fpr: float,
    sample_weight: Any = None,
    ignore_index: int | None = None,
) -> OperatingPoints:
    """Return the thresholds at which "positive if score >= threshold" has TPR >= ``min_tpr`` and FPR <= ``max_fpr``.

    The result holds the ``thresholds`` with their ``tpr``, ``fpr`` and ``precision``. Its ``safest`` is the point that
    meets both limits by the widest margin, or None if there is none. If you limit only the FPR, that is the threshold
    with the highest TPR. If you limit only the TPR, it is the one with the lowest FPR.

    Choose a threshold on validation data, because its rates are optimistic on the samples that were used to choose it.

    Args:
        preds: Scores on any scale.
        target: Labels 0 and 1, -1 and 1, or booleans.
        min_tpr: The lowest true positive rate that counts.
        max_fpr: The highest false positive rate that counts.
        sample_weight: A weight for each sample.
        ignore_index: Samples whose target has this value are left out.

    Examples:
        >>> preds, target = [0.9, 0.8, 0.6, 0.3, 0.7, 0.5, 0.4, 0.2], [1, 1, 1, 1, 0, 0, 0, 0]
        >>> operating_points(preds, target, min_tpr=0.7, max_fpr=0.3).safest
        OperatingPoint(threshold=0.6, tpr=0.75, fpr=0.25, precision=0.75)
    """
    return find_operating_points(read_binary(preds, target, sample_weight, ignore_index), Region(min_tpr, max_fpr))
