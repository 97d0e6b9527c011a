"""Confidence intervals for one model and for the mean over labels, and the paired comparison of two models.

Let F be the distribution of the positives' scores and S the survival function of the negatives'. The raw area is
A = ∫ (β - S(x))₊ dF(x) over F(x) <= α: a trimmed mean. Estimating the trimming point t₊ = F⁻¹(α) turns trimming
into winsorising, so up to a constant a positive at x has the influence clamp(β - S(x), 0, β - S(t₊)). By symmetry
a negative at y has clamp(α - F(y), 0, α - F(t₋)), with t₋ = S⁻¹(β). A tie takes the mean along its segment.
"""

import warnings
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._area import binary_value
from lightning_tpauc.functional._bootstrap import (
    Problem,
    corrected_percentiles,
    degrees_of_freedom,
    resample_bundles,
    resample_counts,
    resample_units,
)
from lightning_tpauc.functional._checks import check_choice, check_open_share
from lightning_tpauc.functional._inputs import Samples, check_aligned, read_binary
from lightning_tpauc.functional._ranking import Tally, rank, tally
from lightning_tpauc.functional._rates import effective_sizes, resampled_test, roc_band
from lightning_tpauc.functional._region import (
    Edges,
    Region,
    Scale,
    Ties,
    chance_value,
    mean_positive_part,
    segments_of,
    value_range,
)
from lightning_tpauc.functional._units import are_grouped, independent_counts, read_units

Method = Literal["bootstrap", "analytic"]

# Where the simulations of docs/explanation/intervals.md stop covering.
_FEWEST_UNITS = {"bootstrap": 100, "analytic": 300}
_FEWEST_HARD_UNITS = {"bootstrap": 10, "analytic": 50}
_RELIABLE_SHARES = {"bootstrap": (0.02, 0.9), "analytic": (0.1, 0.8)}
_MOST_RESAMPLES = 1_000_000
_MOST_BIAS = 0.3  # of a value, in samples of the region


def _winsorised_heights(own: Tensor, other: Tensor, own_limit: float, other_limit: float) -> Tensor:
    """Return the influence at each distinct score of the class ``own``, hardest first; both weights sum to 1."""
    curve = segments_of(own, other)
    start, end = other_limit - curve.alarms_before, other_limit - curve.alarms_after
    passed = ((own_limit - curve.misses_before) / own.clamp_min(1e-300)).clamp(0, 1)
    cap = (other_limit - 1 + (passed * other).sum()).clamp_min(0)
    return mean_positive_part(start, end) - mean_positive_part(start - cap, end - cap)


def sample_influence(problem: Samples, region: Region) -> Tensor:
    """Return each sample's first-order share of the estimate's error. The shares sum to zero in each class."""
    _, positives, negatives = tally(problem)
    totals = positives.sum(), negatives.sum()
    misses, first, last = region.counts(totals[0].item(), totals[1].item())
    alpha, low, high = misses / totals[0].item(), first / totals[1].item(), last / totals[1].item()
    positives, negatives = positives / totals[0], negatives / totals[1]

    def corner(beta: float) -> Tensor:
        of_negatives = _winsorised_heights(negatives.flip(0), positives.flip(0), beta, alpha).flip(0)
        return torch.stack([of_negatives, _winsorised_heights(positives, negatives, alpha, beta)])

    influence = corner(high) - corner(low) if low > 0 else corner(high)
    influence -= (influence * torch.stack([negatives, positives])).sum(1, keepdim=True)
    worst, best = value_range(*totals, region)
    influence *= (best - worst) / (alpha * (high - low)) / torch.stack(totals[::-1])[:, None]
    shares = influence[(problem.labels == 1).long(), rank(problem.scores)[1]]
    if problem.weights is None:
        return shares
    return shares * problem.weights


def unit_influence(problem: Samples, units: Tensor, region: Region) -> Tensor:
    """Return the same for each independent unit, such as a patient."""
    return torch.bincount(units, sample_influence(problem, region))


class UnreliableIntervalWarning(UserWarning):
    """Warns that the samples are too few for the usual interval, so that a wider one is given.

    Examples:
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("ignore", UnreliableIntervalWarning)
        ...     interval = two_way_partial_auc_interval(range(8), [0, 1] * 4, min_tpr=0.5, max_fpr=0.5)
    """


class Interval(NamedTuple):
    """An estimate and its confidence interval."""

    estimate: Tensor
    low: Tensor
    high: Tensor


class Estimate(NamedTuple):
    """An interval, the values that other samples might have given, and why the interval may not be reliable."""

    interval: Interval
    draws: Tensor
    cautions: list[str]


class Comparison(NamedTuple):
    """The first model's value minus the second's, its confidence interval, and the two-sided p-value of zero."""

    difference: Tensor
    low: Tensor
    high: Tensor
    p_value: Tensor


def check_resampling(confidence: float, resamples: int) -> None:
    """Refuse a confidence or a number of resamples that gives no interval."""
    check_open_share("confidence", confidence, 0.95)
    fewest = round(2 / (1 - confidence))
    if not isinstance(resamples, int) or not fewest <= resamples <= _MOST_RESAMPLES:
        raise ValueError(f"`resamples` must be from {fewest} to {_MOST_RESAMPLES:,} here, got {resamples!r}.")


def possible_values(problem: Samples, region: Region) -> tuple[Tensor, Tensor]:
    """Return the worst and the best value that some samples could have."""
    _, positives, negatives = tally(problem)
    return value_range(positives.sum(), negatives.sum(), region)


def _doubts(problem: Samples, units: Tensor, region: Region, values: Tensor, method: Method) -> list[str]:
    reasons = []
    kind = ("" if problem.weights is None else "effective ") + ("groups with " if are_grouped(units) else "")
    counts = independent_counts(problem, units)
    for name, count, share in zip(("positives", "negatives"), counts, (region.alpha, region.beta), strict=True):
        if round(count) < _FEWEST_UNITS[method]:
            reasons.append(f"there are {count:.0f} {kind}{name}, fewer than {_FEWEST_UNITS[method]}")
        elif (hard := int(round(count) * share)) < _FEWEST_HARD_UNITS[method]:
            reasons.append(f"the region holds {hard} {kind}{name}, fewer than {_FEWEST_HARD_UNITS[method]}")
    worst, best = possible_values(problem, region)
    shares, (lowest, highest) = (values - worst) / (best - worst), _RELIABLE_SHARES[method]
    if shares.min() < lowest:
        reasons.append(f"the curve covers less than {lowest:.0%} of the region, so a wider region would say more")
    if shares.max() > highest:
        reasons.append(f"the curve covers more than {highest:.0%} of the region")
    if not reasons:
        return []
    return [f"The TPAUC's interval is made wide, to be safe: {'; '.join(reasons)}."]


def _left_out(values: Tensor) -> list[str]:
    message = (
        f"{int(values.isnan().sum())} of {len(values)} resamples had too few samples for the region and were "
        "left out. More groups or a larger region would avoid that."
    )
    return [message] if values.isnan().any() else []


def _warn(cautions: list[str]) -> None:
    for caution in cautions:
        warnings.warn(caution, UnreliableIntervalWarning, stacklevel=3)


def check_method(method: str, region: Region) -> None:
    """Refuse a method that cannot give this region's interval."""
    check_choice("method", method, Method)
    if method == "analytic" and region.ties != "polygon":
        raise ValueError('The analytic interval is derived for `ties="polygon"`. Use `method="bootstrap"`.')


def _with_band(ends: Tensor, problem: Samples, units: Tensor, region: Region, confidence: float) -> Tensor:
    """Widen an interval to the areas under both edges of the curve's band, which rests on exact binomial bounds."""
    across = np.linspace(region.min_fpr, region.max_fpr, 201)
    edges = np.stack(roc_band(tally(problem), across, effective_sizes(problem, units), confidence))
    shares = torch.from_numpy((edges - region.min_tpr).clip(0).mean(1) / (1 - region.min_tpr)).clamp_max(1)
    worst, best = possible_values(problem, region)
    low, high = worst + shares * (best - worst)
    return torch.stack([ends[0].minimum(low), ends[1].maximum(high)])


def estimate_of(
    problem: Samples, units: Tensor, region: Region, method: Method, confidence: float, resamples: int, seed: int
) -> Estimate:
    """Return the value of counted samples with its uncertainty."""
    estimate = binary_value(problem, region)
    if estimate.isnan():
        return Estimate(Interval(estimate, estimate, estimate), estimate.new_empty(0), [])
    cautions, (worst, best) = _doubts(problem, units, region, estimate, method), possible_values(problem, region)
    influence = unit_influence(problem, units, region)
    normal, random = NormalDist().inv_cdf((1 + confidence) / 2), np.random.default_rng(seed)
    if method == "analytic":
        steps = torch.from_numpy(np.concatenate([[-normal, normal], random.standard_normal(resamples)]))
        values = (estimate + influence.norm() * steps).clamp(worst, best)
        ends, values = values[:2], values[2:]
    else:
        if problem.weights is None and not are_grouped(units):
            values = resample_counts(problem, region, resamples, random)
        else:
            values = resample_units([problem], units, region, resamples, random)[0]
        positives, negatives = independent_counts(problem, units)
        freedom = degrees_of_freedom(positives, negatives, region, float((estimate - worst) / (best - worst)))
        ends = corrected_percentiles(values[~values.isnan()], estimate, influence, normal, freedom)
    if cautions:
        ends = _with_band(ends, problem, units, region, confidence)
    return Estimate(Interval(estimate, *ends), values[~values.isnan()], cautions + _left_out(values))


def p_of_chance(counts: Tally, region: Region, draws: Tensor) -> float:
    """Return the one-sided p-value of being no better than the diagonal: the share of draws that are not above it."""
    chance = chance_value(counts.positives.sum(), counts.negatives.sum(), region)
    return (int((draws <= chance + 1e-12).sum()) + 1) / (len(draws) + 1)


def two_way_partial_auc_interval(
    preds: Any,
    target: Any,
    *,
    min_tpr: float,
    max_fpr: float,
    confidence: float = 0.95,
    method: Method = "bootstrap",
    resamples: int = 2000,
    seed: int = 0,
    groups: Any = None,
    sample_weight: Any = None,
    edges: Edges = "floor",
    scale: Scale = "region",
    ties: Ties = "polygon",
    min_fpr: float = 0.0,
    ignore_index: int | None = None,
) -> Interval:
    """Return the binary two-way partial AUC with a confidence interval, and warn if the interval is unreliable.

    Options that are not listed here are described in ``two_way_partial_auc``.

    Args:
        preds: Scores on any scale.
        target: Labels 0 and 1, -1 and 1, or booleans.
        min_tpr: The lowest true positive rate that counts.
        max_fpr: The highest false positive rate that counts.
        confidence: The share of such intervals that should hold the true value.
        method: ``"bootstrap"`` is the bias-corrected and accelerated (BCa) interval from resamples that keep the size
            of each class. ``"analytic"`` is the normal interval from the influence function; it is quicker and needs
            more samples.
        resamples: The number of bootstrap resamples.
        seed: Seeds a private generator. Global random state is neither read nor changed.
        groups: The group of each sample, such as its patient. Samples of one group are resampled together.

    Examples:
        >>> target = torch.arange(1000) % 5 == 0
        >>> preds = torch.randn(1000, generator=torch.Generator().manual_seed(0)) + 2 * target
        >>> estimate, low, high = two_way_partial_auc_interval(preds, target, min_tpr=0.7, max_fpr=0.3)
        >>> bool(low < estimate < high)
        True
    """
    region = Region(min_tpr, max_fpr, min_fpr, edges, scale, ties)
    check_method(method, region)
    check_resampling(confidence, resamples)
    if sample_weight is not None:
        region.require_exact_edges()
    check_aligned(preds=preds, target=target, groups=groups, sample_weight=sample_weight)
    problem = read_binary(preds, target, sample_weight, ignore_index)
    units = read_units(groups, problem, len(target))
    found = estimate_of(problem.counted(), units, region, method, confidence, resamples, seed)
    _warn(found.cautions)
    return found.interval


def compare_two_way_partial_auc(
    preds_a: Any,
    preds_b: Any,
    target: Any,
    *,
    min_tpr: float,
    max_fpr: float,
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
    groups: Any = None,
    sample_weight: Any = None,
    edges: Edges = "floor",
    scale: Scale = "region",
    ties: Ties = "polygon",
    min_fpr: float = 0.0,
    ignore_index: int | None = None,
) -> Comparison:
    """Test whether two models differ in their two-way partial AUC on the same samples, by a paired bootstrap.

    Both models are scored on each stratified resample. The result holds the ``difference`` (the first model minus the
    second), the ends ``low`` and ``high`` of its confidence interval, and a ``p_value``.

    The p-value is twice the share of resampled differences on the rarer side of zero, so it agrees with the interval.
    It is never below ``2 / (resamples + 1)``. The other options are described in ``two_way_partial_auc_interval``.

    Args:
        preds_a: The first model's scores.
        preds_b: The second model's scores of the same samples.
        target: The true labels of the samples.
        min_tpr: The lowest true positive rate that counts.
        max_fpr: The highest false positive rate that counts.

    Examples:
        >>> target = torch.arange(1000) % 5 == 0
        >>> noise = torch.randn(1000, generator=torch.Generator().manual_seed(0))
        >>> better, worse = noise + 2.5 * target, noise + 2 * target
        >>> result = compare_two_way_partial_auc(better, worse, target, min_tpr=0.7, max_fpr=0.3)
        >>> bool(result.low > 0), bool(result.p_value < 0.05)
        (True, True)
    """
    region = Region(min_tpr, max_fpr, min_fpr, edges, scale, ties)
    check_resampling(confidence, resamples)
    if sample_weight is not None:
        region.require_exact_edges()
    check_aligned(preds_a=preds_a, preds_b=preds_b, target=target, groups=groups, sample_weight=sample_weight)
    problems = [read_binary(preds, target, sample_weight, ignore_index) for preds in (preds_a, preds_b)]
    units, problems = read_units(groups, problems[0], len(target)), [problem.counted() for problem in problems]
    first = binary_value(problems[0], region)
    if first.isnan():
        return Comparison(first, first, first, first)
    second = binary_value(problems[1], region)
    values = resample_units(problems, units, region, resamples, np.random.default_rng(seed))
    differences = values[0] - values[1]
    _warn(_doubts(problems[0], units, region, torch.stack([first, second]), "bootstrap") + _left_out(differences))
    return Comparison(first - second, *resampled_test(differences[~differences.isnan()], confidence))


def macro_estimate(
    labels: Sequence[Problem], intervals: Sequence[Interval], confidence: float, resamples: int, seed: int
) -> Estimate:
    """Return the mean of some labels' values, from their own ``intervals`` and from resamples of whole rows."""
    estimates, lows, highs = torch.tensor(intervals, dtype=torch.float64).reshape(-1, 3).T
    mean = estimates.mean()
    if not labels:
        return Estimate(Interval(mean, mean, mean), estimates, [])
    units = np.arange(max(int(label.units.max()) for label in labels) + 1)
    resampled = resample_bundles(labels, [units], resamples, np.random.default_rng(seed))
    # A resample with too few of a label's samples says nothing of that label.
    draws = torch.where(resampled.isnan(), estimates[:, None], resampled).mean(0)
    if_independent = (torch.stack([lows, highs]) - estimates).norm(dim=1) / len(labels)
    reaches = if_independent.maximum(NormalDist().inv_cdf((1 + confidence) / 2) * draws.std())
    ranges = torch.tensor([possible_values(label.samples, label.region) for label in labels])
    for (samples, own_units, region), (worst, best) in zip(labels, ranges, strict=True):
        # The labels' biases do not cancel, as their errors do.
        positives, negatives = independent_counts(samples, own_units)
        bias = _MOST_BIAS / (positives * region.alpha) + _MOST_BIAS / (negatives * region.beta)
        reaches = reaches + bias * (best - worst) / len(labels)
    ends = (mean + reaches * reaches.new_tensor([-1, 1])).clamp(*ranges.mean(0))
    return Estimate(Interval(mean, *ends), draws, [])
