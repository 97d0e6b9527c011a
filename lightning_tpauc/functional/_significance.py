"""Tests of differences, and the correction for making many of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._rates import Share

_BINS = 64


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
