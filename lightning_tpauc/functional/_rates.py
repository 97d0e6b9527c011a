"""What a threshold does, with an interval for each rate, and the tests of differences."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._operating_point import flagged, hits_and_alarms
from lightning_tpauc.functional._ranking import Tally
from lightning_tpauc.functional._units import kish_size

_BINS = 64


class Rate(NamedTuple):
    """An estimate and its confidence interval. All three are NaN if there is nothing to estimate it from."""

    value: float
    low: float
    high: float


class Share(NamedTuple):
    """An observed share, and the number of independent samples that it is worth."""

    value: float
    size: float

    def rate(self, confidence: float) -> Rate:
        """Return it with its Clopper-Pearson interval."""
        if not self.size:
            return Rate(math.nan, math.nan, math.nan)
        return Rate(self.value, *map(float, exact_bounds(self.value, self.size, (1 - confidence) / 2)))


class Shares(NamedTuple):
    """The three shares of a threshold."""

    tpr: Share
    fpr: Share
    precision: Share


class Screening(NamedTuple):
    """What a threshold does in a population with the given share of positives."""

    prevalence: float
    precision: Rate
    alarms_per_thousand: Rate


def exact_bounds(share: Any, size: float, risk: float) -> tuple[Any, Any]:
    """Return the Clopper-Pearson bounds of a share, each of which is wrong with a chance of ``risk`` at most."""
    from scipy.special import betaincinv

    events, others = np.multiply(share, size), np.subtract(1, share) * size
    low, high = betaincinv(events, others + 1, risk), betaincinv(events + 1, others, 1 - risk)
    return np.where(events > 0, low, 0.0), np.where(others > 0, high, 1.0)


def _share(events: Tensor, members: Tensor, problem: Samples, units: Tensor) -> Share:
    """Groups and weights lower the size by their design effect, as in Korn and Graubard (1998)."""
    if not members.any():
        return Share(math.nan, 0)
    events, units = events[members], units[members]
    if problem.weights is None:
        weights = torch.ones(len(units)).double()
    else:
        weights = problem.weights[members].double()
    weights = weights / weights.max()
    totals, value = torch.bincount(units, weights), (weights[events].sum() / weights.sum()).item()
    count, fewest, most = int(totals.count_nonzero()), kish_size(totals), kish_size(weights)
    if (problem.weights is None and count == len(units)) or count == 1 or not 0 < value < 1:
        return Share(value, fewest)
    errors = torch.bincount(units, weights * (events.double() - value)) / weights.sum()
    variance = errors.square().sum().item() * count / (count - 1)
    return Share(value, min(most, value * (1 - value) / max(variance, 1e-300)))


def shares_at(problem: Samples, units: Tensor, threshold: float) -> Shares:
    """Return the shares of counted samples at a threshold."""
    called, positive = flagged(problem.scores, threshold), problem.labels == 1
    pairs = (called, positive), (called, ~positive), (positive, called)
    return Shares(*(_share(events, members, problem, units) for events, members in pairs))


def screening(shares: Shares, prevalence: float, confidence: float) -> Screening:
    """Carry the rates over to another prevalence. The intervals hold whenever those of both rates do."""
    hits = prevalence * np.array(shares.tpr.rate((1 + confidence) / 2))
    alarms = (1 - prevalence) * np.array(shares.fpr.rate((1 + confidence) / 2))
    with np.errstate(invalid="ignore"):  # where nothing is flagged
        precision = hits / (hits + alarms[[0, 2, 1]])
    return Screening(prevalence, Rate(*precision.tolist()), Rate(*(1000 * (hits + alarms)).tolist()))


def effective_sizes(problem: Samples, units: Tensor) -> tuple[float, float]:
    """Return what each class is worth in independent samples, at its median, where groups cost the most."""
    positives, negatives = (
        _share(problem.scores >= problem.scores[members].double().median(), members, problem, units).size
        for members in (problem.labels == 1, problem.labels != 1)
    )
    return positives, negatives


def _height_bounds(height: Any, places: Any, sizes: tuple[float, float], confidence: float) -> tuple[Any, Any, Any]:
    """Return a rising curve's height at ``places``, with its interval.

    The height is a share of one class and the place a share of the other. Their two errors are added in squares, as
    in the MOVER of Zou and Donner (2008).
    """
    value, risk = height(places), (1 - confidence) / 2
    own, moved = exact_bounds(value, sizes[0], risk), map(height, exact_bounds(places, sizes[1], risk))
    below, above = (np.hypot(bound - value, other - value) for bound, other in zip(own, moved, strict=True))
    return value, (value - below).clip(0, 1), (value + above).clip(0, 1)


def roc_points(counts: Tally) -> tuple[np.ndarray, np.ndarray]:
    """Return the FPR and the TPR of every threshold, from (0, 0) to (1, 1)."""
    _, hits, alarms = hits_and_alarms(counts)
    fpr, tpr = (np.concatenate([[0], (totals / totals[-1]).numpy()]) for totals in (alarms, hits))
    return fpr, tpr


def _best(across: np.ndarray, up: np.ndarray, limit: float, sizes: tuple[float, float], confidence: float) -> Rate:
    def height(places: Any) -> Any:
        return up[np.searchsorted(across, places + 1e-12, side="right") - 1]  # a point on the limit meets it

    return Rate(*map(float, _height_bounds(height, np.float64(limit), sizes, confidence)))


def best_tpr(counts: Tally, max_fpr: float, sizes: tuple[float, float], confidence: float) -> Rate:
    """Return the highest TPR of a threshold whose FPR is at most ``max_fpr``."""
    return _best(*roc_points(counts), max_fpr, sizes, confidence)


def best_fpr(counts: Tally, min_tpr: float, sizes: tuple[float, float], confidence: float) -> Rate:
    """Return the lowest FPR of a threshold whose TPR is at least ``min_tpr``."""
    fpr, tpr = roc_points(counts)
    value, low, high = _best(1 - tpr[::-1], 1 - fpr[::-1], 1 - min_tpr, sizes[::-1], confidence)
    return Rate(1 - value, 1 - high, 1 - low)


def roc_band(counts: Tally, fpr: np.ndarray, sizes: tuple[float, float], confidence: float) -> tuple[Any, Any]:
    """Return the ends of the interval of the curve's height, at each of these false positive rates on its own."""
    points = roc_points(counts)
    return _height_bounds(lambda places: np.interp(places, *points), fpr, sizes, confidence)[1:]


class Difference(NamedTuple):
    """A difference, its interval, its two-sided p-value, and that p-value after Holm's correction."""

    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan
    p_holm: float = math.nan


def resampled_test(differences: Tensor, confidence: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the percentile interval of resampled differences, and twice the share on the rarer side of zero."""
    rarer = torch.minimum((differences <= 0).sum(), (differences >= 0).sum()).double()
    low, high = differences.quantile(differences.new_tensor([1 - confidence, 1 + confidence]) / 2)
    return low, high, (2 * (rarer + 1) / (len(differences) + 1)).clamp_max(1)


def exchange_test(influence: Tensor, strata: Tensor, members: Tensor, resamples: int, seed: int) -> tuple[float, float]:
    """Return the one-sided p-values of some units being worse, and better, than units that are drawn at random.

    Each stratum gives as many as ``members`` has of it. The influences are binned, so the cost does not grow with them.
    """
    random, seen, drawn = np.random.default_rng(seed), 0.0, np.zeros(resamples)
    for stratum in (strata, ~strata):
        values, inside = influence[stratum].numpy(), members[stratum].numpy()
        size, taken = len(values), int(inside.sum())
        if taken in (0, size):
            continue
        bins = ((values - values.min()) / (np.ptp(values) or 1) * (_BINS - 1)).round().astype(np.int64)
        counts = np.bincount(bins)
        means = np.bincount(bins, values) / counts.clip(1) * size**2 / (taken * (size - taken))
        seen += means[bins[inside]].sum()
        drawn += random.multivariate_hypergeometric(counts, taken, resamples) @ means
    ties = np.isclose(drawn, seen, rtol=1e-9, atol=1e-12)
    worse, better = (float(((side | ties).sum() + 1) / (resamples + 1)) for side in (drawn < seen, drawn > seen))
    return worse, better


def unpaired_shares(first: Share, second: Share, confidence: float) -> Difference:
    """Compare two independent shares, by Newcombe's interval and Fisher's exact test on their effective counts."""
    from scipy.stats import fisher_exact

    if not first.size or not second.size:
        return Difference()
    a, b = first.rate(confidence), second.rate(confidence)
    below, above = math.hypot(a.value - a.low, b.high - b.value), math.hypot(a.high - a.value, b.value - b.low)
    table = [[round(size * value), round(size * (1 - value))] for value, size in (first, second)]
    difference = a.value - b.value
    return Difference(difference, difference - below, difference + above, float(fisher_exact(table).pvalue))


def holm(p_values: Sequence[float], tests: int | None = None) -> list[float]:
    """Return Holm's (1979) p-values, which bound the chance of any false finding. NaN is no test, and stays NaN."""
    values = np.array(p_values, dtype=np.float64)
    order = values.argsort()[: np.count_nonzero(~np.isnan(values))]
    factors = ((len(order) if tests is None else tests) - np.arange(len(order))).clip(1)
    values[order] = np.maximum.accumulate(values[order] * factors).clip(max=1)
    return values.tolist()
