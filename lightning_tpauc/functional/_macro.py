"""The mean over labels. Its interval resamples whole rows or groups, which keeps how the labels go together."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import torch

from lightning_tpauc.functional._bootstrap import corrected_percentiles, degrees_of_freedom
from lightning_tpauc.functional._bundles import Problem, resample_bundles
from lightning_tpauc.functional._influence import sample_influence
from lightning_tpauc.functional._statistics import Estimate, Interval, possible_values
from lightning_tpauc.functional._units import independent_counts


def macro_estimate(
    labels: Sequence[Problem], values: Sequence[float], confidence: float, resamples: int, seed: int
) -> Estimate:
    """Return the mean of some labels' ``values``, with its BCa interval."""
    estimates = torch.tensor(values, dtype=torch.float64)
    mean = estimates.mean()
    if not labels:
        return Estimate(Interval(mean, mean, mean), estimates, [])
    units = np.arange(max(int(label.units.max()) for label in labels) + 1)
    influence, freedom = estimates.new_zeros(len(units)), 0.0
    for (samples, own_units, region), value in zip(labels, values, strict=True):
        influence.index_add_(0, own_units, sample_influence(samples, region))
        positives, negatives = independent_counts(samples, own_units)
        worst, best = possible_values(samples, region)
        freedom += degrees_of_freedom(positives, negatives, region, float((value - worst) / (best - worst)))
    resampled = resample_bundles(labels, [units], resamples, np.random.default_rng(seed))
    # A resample with too few of a label's samples says nothing of that label.
    draws = torch.where(resampled.isnan(), estimates[:, None], resampled).mean(0)
    ends = corrected_percentiles(draws, mean, influence, NormalDist().inv_cdf((1 + confidence) / 2), freedom)
    return Estimate(Interval(mean, *ends), draws, [])
