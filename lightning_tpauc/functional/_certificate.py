"""A threshold whose true rates meet both limits with a stated confidence, from order statistics.

Fewer than k of n positives fall below the true α quantile with the chance BinomialCDF(k − 1; n, α). So a threshold at
or below the k-th lowest positive keeps the true TPR at 1 − α, but for that chance; ties only make it smaller. The
negatives bound the threshold from the other side (Tong, Feng and Li, 2018).
"""

import math
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_tpauc.functional._inputs import Samples, joined
from lightning_tpauc.functional._operating_point import flagged, hits_and_alarms, widest_margin
from lightning_tpauc.functional._ranking import Tally, tally
from lightning_tpauc.functional._rates import exact_bounds
from lightning_tpauc.functional._region import Region
from lightning_tpauc.functional._units import are_grouped, members_of, one_of_each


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


class Population:
    """The independent samples of one population, and the errors of each class that a certificate allows in them."""

    def __init__(self, drawn: Samples, region: Region, risk: float) -> None:
        self.counts: Tally = tally(drawn)
        self.sizes = int(self.counts.positives.sum()), int(self.counts.negatives.sum())
        self._region, self._risk = region, risk
        limits = zip(self.sizes, (region.alpha, region.beta), region.binds, strict=True)
        self._allowed = [int(most_errors(n, float(limit), risk)) if binds else n for n, limit, binds in limits]
        self.is_too_small = min(self._allowed) < 0 or any(
            binds and not size for binds, size in zip(region.binds, self.sizes, strict=True)
        )

    def errors(self, threshold: float) -> tuple[int, int]:
        """Return the missed positives and the flagged negatives."""
        called = flagged(self.counts.scores, threshold)
        return int(self.counts.positives[~called].sum()), int(self.counts.negatives[called].sum())

    def errors_at(self, thresholds: Tensor) -> tuple[Tensor, Tensor]:
        """Return the same for many thresholds, which have the scores' type."""
        below = torch.searchsorted(self.counts.scores, thresholds)
        positives, negatives = (pad(side.cumsum(0), (1, 0))[below] for side in self.counts[1:])
        return positives, self.sizes[1] - negatives

    def allows(self, misses: Any, alarms: Any) -> Any:
        """Say whether so many errors still certify."""
        return (misses <= self._allowed[0]) & (alarms <= self._allowed[1]) & (not self.is_too_small)

    def bounds(self, threshold: float) -> list[float]:
        """Return the highest true share of each kind of error, for a threshold that is certified."""
        # A limit's bound is that of the most errors allowed, since fewer may be owed to the choice of the threshold.
        counted = np.where(self._region.binds, self._allowed, self.errors(threshold))
        pairs = zip(counted, self.sizes, strict=True)
        return [float(exact_bounds(errors / size, size, self._risk)[1]) if size else 1.0 for errors, size in pairs]


class Certifier:
    """Certifies thresholds on the counted samples of one unweighted binary problem, or on each subgroup of ``by``.

    Subgroups need no correction for their number. A threshold can miss a limit in any of them only if it misses that
    limit in the truly worst one, whose own bound fails with no more than the stated chance.

    Attributes:
        whole: All samples that were drawn.
        parts: Those of each subgroup by its name, or else the whole under None.
    """

    def __init__(
        self, problem: Samples, units: Tensor, region: Region, confidence: float, seed: int, by: Any = None
    ) -> None:
        self.grouped, self.region, self._dtype = are_grouped(units), region, problem.scores.dtype
        risk = risk_of_each(region, confidence)
        drawn: dict[str | None, Samples] = {}
        for name, places in {None: slice(None)}.items() if by is None or not len(by) else members_of(by).items():
            own = Samples(problem.scores[places], problem.labels[places])
            if self.grouped:
                drawn[name] = one_of_each(own, units[places], seed)
            else:
                drawn[name] = own
        self.parts = {name: Population(own, region, risk) for name, own in drawn.items()}
        if None in drawn:
            self.whole = self.parts[None]
        else:
            self.whole = Population(joined(list(drawn.values())), region, risk)
        self.sizes = self.whole.sizes

    def is_idle(self, threshold: float) -> bool:
        """Say whether a threshold catches no positive or spares no negative. One limit alone allows that."""
        return any(errors == size for errors, size in zip(self.whole.errors(threshold), self.sizes, strict=True))

    def failing(self, threshold: float) -> list[str | None]:
        """Return the parts that do not certify a threshold."""
        return [name for name, part in self.parts.items() if not part.allows(*part.errors(threshold))]

    def judge(self, threshold: float) -> CertifiedThreshold | None:
        """Certify a threshold if it can be. It may have been chosen on these samples."""
        if 0 in self.sizes or self.failing(threshold):
            return None
        missed, raised = np.max([part.bounds(threshold) for part in self.parts.values()], 0).tolist()
        limits = float(self.region.min_tpr), float(self.region.max_fpr)
        return CertifiedThreshold(threshold, max(1 - missed, limits[0]), min(raised, limits[1]))

    @cached_property
    def best(self) -> CertifiedThreshold | None:
        """The certified threshold with the widest margin or, with one real limit, the best other rate."""
        if 0 in self.sizes or any(part.is_too_small for part in self.parts.values()):
            return None
        thresholds, hits, alarms = hits_and_alarms(self.whole.counts)
        room = reduce(torch.logical_and, (part.allows(*part.errors_at(thresholds)) for part in self.parts.values()))
        if self.region.binds == (False, True):
            spared = int(room.sum())  # the place of the highest score that must not be flagged
            lowest = _just_above(thresholds[spared], self._dtype)
            return self.judge(min(lowest, thresholds[spared - 1].item()) if spared else lowest)
        if not room.any():
            return None
        if self.region.binds == (True, False):
            return self.judge(thresholds[room][0].item())
        place = widest_margin(hits[room] / self.sizes[0], alarms[room] / self.sizes[1], self.region)
        return self.judge(thresholds[room][place].item())
