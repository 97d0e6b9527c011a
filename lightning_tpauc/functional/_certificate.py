"""A threshold whose true rates meet both limits with a stated confidence, from order statistics.

Fewer than k of n positives fall below the true α quantile with the chance BinomialCDF(k − 1; n, α). So a threshold at
or below the k-th lowest positive keeps the true TPR at 1 − α, but for that chance; ties only make it smaller. The
negatives bound the threshold from the other side (Tong, Feng and Li, 2018).
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._alignment import check_aligned
from lightning_tpauc.functional._checks import check_open_share
from lightning_tpauc.functional._inputs import Samples, read_binary
from lightning_tpauc.functional._operating_point import flagged, hits_and_alarms, widest_margin
from lightning_tpauc.functional._ranking import Tally, tally
from lightning_tpauc.functional._rates import exact_bounds
from lightning_tpauc.functional._region import Region
from lightning_tpauc.functional._units import are_grouped, one_of_each, read_units, warn_if_pooled


class CertifiedThreshold(NamedTuple):
    """The rule "positive if score >= threshold", and the bounds that its true rates keep."""

    threshold: float
    tpr_low: float
    fpr_high: float


def risk_of_each(region: Region, confidence: float) -> float:
    """Return the chance of being wrong that each real limit may take."""
    return (1 - confidence) / max(1, sum(region.binds))


def most_errors(size: Any, limit: float, risk: float) -> Any:
    """Return the most errors in ``size`` samples that still show a true share within ``limit``, or -1."""
    from scipy.special import bdtr, bdtrik  # scipy.stats would take a second to import

    errors = np.floor(np.nan_to_num(bdtrik(risk, size, limit)))  # which may be off by one
    errors = errors + (bdtr(errors + 1, size, limit) <= risk)
    return errors - (bdtr(errors, size, limit) > risk)


def _just_above(score: Tensor, dtype: torch.dtype) -> float:
    """Return a threshold that spares ``score`` also when it is compared in the scores' own type or in float32."""
    if not dtype.is_floating_point:
        return int(score) + 1
    narrow = score.to(torch.float32 if dtype == torch.float64 else dtype)
    return (narrow.nextafter(narrow.new_tensor(math.inf)).item() if narrow else torch.finfo(narrow.dtype).tiny) + 0.0


class Certifier:
    """Certifies thresholds on the counted samples of one unweighted binary problem."""

    def __init__(self, problem: Samples, units: Tensor, region: Region, confidence: float, seed: int) -> None:
        self.grouped = are_grouped(units)
        self.counts: Tally = tally(one_of_each(problem, units, seed) if self.grouped else problem)
        self.sizes = int(self.counts.positives.sum()), int(self.counts.negatives.sum())
        self._region, self._risk, self._dtype = region, risk_of_each(region, confidence), problem.scores.dtype
        limits = zip(self.sizes, (region.alpha, region.beta), region.binds, strict=True)
        self._allowed = [int(most_errors(n, float(limit), self._risk)) if binds else n for n, limit, binds in limits]

    def _errors(self, threshold: float) -> tuple[int, int]:
        called = flagged(self.counts.scores, threshold)
        return int(self.counts.positives[~called].sum()), int(self.counts.negatives[called].sum())

    def is_idle(self, threshold: float) -> bool:
        """Say whether a threshold catches no positive or spares no negative. One limit alone allows that."""
        return any(errors == size for errors, size in zip(self._errors(threshold), self.sizes, strict=True))

    def judge(self, threshold: float) -> CertifiedThreshold | None:
        """Certify a threshold if it can be. It may have been chosen on these samples."""
        seen = self._errors(threshold)
        if 0 in self.sizes or any(errors > allowed for errors, allowed in zip(seen, self._allowed, strict=True)):
            return None
        # A limit's bound is that of the most errors allowed, since fewer may be owed to the choice of the threshold.
        counted = np.where(self._region.binds, self._allowed, seen)
        missed, raised = (
            float(exact_bounds(k / n, n, self._risk)[1]) for k, n in zip(counted, self.sizes, strict=True)
        )
        limits = float(self._region.min_tpr), float(self._region.max_fpr)
        return CertifiedThreshold(threshold, max(1 - missed, limits[0]), min(raised, limits[1]))

    @cached_property
    def best(self) -> CertifiedThreshold | None:
        """The certified threshold with the widest margin or, with one real limit, the best other rate."""
        if 0 in self.sizes or min(self._allowed) < 0:
            return None
        thresholds, hits, alarms = hits_and_alarms(self.counts)
        room = (self.sizes[0] - hits <= self._allowed[0]) & (alarms <= self._allowed[1])
        if self._region.binds == (False, True):
            spared = int(room.sum())  # the place of the highest score that must not be flagged
            lowest = _just_above(thresholds[spared], self._dtype)
            return self.judge(min(lowest, thresholds[spared - 1].item()) if spared else lowest)
        if not room.any():
            return None
        if self._region.binds == (True, False):
            return self.judge(thresholds[room][0].item())
        place = widest_margin(hits[room] / self.sizes[0], alarms[room] / self.sizes[1], self._region)
        return self.judge(thresholds[room][place].item())

    def clearest_rates(self) -> tuple[float, float] | None:
        """Return the TPR and FPR that clear the limits by the most standard errors, or None if none clear them."""
        if self._region.binds != (True, True) or 0 in self.sizes:
            return 1.0, 0.0  # one limit alone is always met by going far enough
        _, hits, alarms = hits_and_alarms(self.counts)
        tpr, fpr, region = hits / self.sizes[0], alarms / self.sizes[1], self._region
        margins = torch.minimum(
            (tpr - region.min_tpr) * math.sqrt(self.sizes[0] / (region.alpha * (1 - region.alpha))),
            (region.max_fpr - fpr) * math.sqrt(self.sizes[1] / (region.beta * (1 - region.beta))),
        )
        return (tpr[margins.argmax()].item(), fpr[margins.argmax()].item()) if margins.max() > 0 else None


def certified_threshold(
    preds: Any,
    target: Any,
    *,
    min_tpr: float,
    max_fpr: float,
    confidence: float = 0.95,
    groups: Any = None,
    seed: int = 0,
    ignore_index: int | None = None,
) -> CertifiedThreshold | None:
    """Return a threshold whose true TPR and FPR meet both limits with the given confidence, or None.

    The chance that it returns a threshold which misses a limit is at most ``1 - confidence``, for any distribution
    of scores, ties included (Tong, Feng and Li, 2018). The samples must be drawn from the population that the model
    will meet, and must not have trained or chosen it. Weighted samples have no such guarantee.

    Args:
        preds: Scores on any scale. A sample is called positive if its score is at or above the threshold.
        target: Labels 0 and 1, -1 and 1, or booleans.
        min_tpr: The lowest true positive rate allowed. With 0, the threshold has the highest TPR that can be had.
        max_fpr: The highest false positive rate allowed. With 1, the threshold has the lowest FPR that can be had.
        confidence: How sure the guarantee is.
        groups: A name for each sample, such as its patient. One sample of each class is drawn from each group, so
            the guarantee is for rates in which every group counts equally.
        seed: Seeds that draw. Choose it before you see the result.
        ignore_index: A label whose samples are left out.

    Examples:
        >>> preds, target = list(range(200)), [0] * 100 + [1] * 100
        >>> threshold, tpr_low, fpr_high = certified_threshold(preds, target, min_tpr=0.9, max_fpr=1)
        >>> threshold, round(tpr_low, 3)
        (104.0, 0.911)
    """
    region = Region(min_tpr, max_fpr)
    check_open_share("confidence", confidence, 0.95)
    check_aligned(preds=preds, target=target, groups=groups)
    problem = read_binary(preds, target, None, ignore_index)
    certifier = Certifier(problem.counted(), read_units(groups, problem, len(target)), region, confidence, seed)
    if 0 in certifier.sizes:
        raise ValueError("A certified threshold needs both classes, but `target` lacks one.")
    return None if warn_if_pooled(target, groups) else certifier.best
