"""Confidence intervals for one model, and the paired comparison of two."""

import warnings
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._area import binary_value
from lightning_tpauc.functional._bootstrap import corrected_percentiles, resample_counts, resample_units
from lightning_tpauc.functional._checks import check_choice, check_share
from lightning_tpauc.functional._influence import sample_influence
from lightning_tpauc.functional._inputs import IGNORED, Samples, plain_tensor, read_binary
from lightning_tpauc.functional._polygon import value_range
from lightning_tpauc.functional._ranking import tally
from lightning_tpauc.functional._region import Edges, Region, Scale, Ties

Method = Literal["bootstrap", "analytic"]

# Where the simulations of docs/statistics.md stop covering.
_FEWEST_UNITS = {"bootstrap": 100, "analytic": 300}
_FEWEST_HARD_UNITS = {"bootstrap": 10, "analytic": 50}
_RELIABLE_SHARES = {"bootstrap": (0.02, 0.9), "analytic": (0.1, 0.8)}
_MOST_RESAMPLES = 1_000_000


class UnreliableIntervalWarning(UserWarning):
    """The interval may cover the true value less often than it says."""


class Interval(NamedTuple):
    """An estimate and its confidence interval."""

    estimate: Tensor
    low: Tensor
    high: Tensor


class Comparison(NamedTuple):
    """The first model's value minus the second's, its confidence interval, and the two-sided p-value of zero."""

    difference: Tensor
    low: Tensor
    high: Tensor
    p_value: Tensor


def check_resampling(confidence: float, resamples: int) -> None:
    """Refuse a confidence or a number of resamples that gives no interval."""
    check_share("confidence", confidence)
    if confidence in (0, 1):
        raise ValueError(f"`confidence` must lie strictly between 0 and 1, such as 0.95, got {confidence}.")
    fewest = round(2 / (1 - confidence))
    if not isinstance(resamples, int) or not fewest <= resamples <= _MOST_RESAMPLES:
        raise ValueError(f"`resamples` must be from {fewest} to {_MOST_RESAMPLES:,} here, got {resamples!r}.")


def spread_groups(groups: Any, rows: int, size: int) -> np.ndarray:
    """Return a group for each of ``size`` samples. One group may serve all the pixels of each of ``rows`` images."""
    names = plain_tensor(groups).cpu().numpy() if isinstance(groups, Tensor) else np.asarray(groups)
    if names.ndim == 1 and 0 < len(names) == rows:
        names = names.repeat(size // rows)
    if names.size != size:
        raise ValueError(f"`groups` must name a group for each of the {size} samples, got {names.size}.")
    return names.reshape(-1)


def _read_units(groups: Any, problem: Samples, target: Any) -> Tensor:
    """Return the number of the independent unit that each counted sample belongs to."""
    counted = problem.labels != IGNORED
    if problem.weights is not None:
        counted &= problem.weights > 0
    if groups is None:
        return torch.arange(int(counted.sum()))
    names = spread_groups(groups, len(target), len(counted))[counted.numpy()]
    if names.dtype.kind in "fO" and any(name is None or str(name) in ("nan", "<NA>") for name in names.tolist()):
        raise ValueError("`groups` has missing values. Give each such sample a group of its own.")
    return torch.from_numpy(np.unique(names.astype(str) if names.dtype == object else names, return_inverse=True)[1])


def _value_range(problem: Samples, region: Region) -> tuple[Tensor, Tensor]:
    _, positives, negatives = tally(problem)
    return value_range(positives.sum(), negatives.sum(), region)


def _independent_counts(problem: Samples, units: Tensor) -> list[float]:
    """Return how many independent units have positives, and negatives. With weights, Kish's effective number."""
    counts = []
    for members in (problem.labels == 1, problem.labels != 1):
        if problem.weights is None:
            counts.append(float(torch.bincount(units[members]).count_nonzero()))
        else:
            sums = torch.bincount(units[members], problem.weights[members].double())
            counts.append((sums.sum().square() / sums.square().sum()).item())
    return counts


def _warn_if_unreliable(problem: Samples, units: Tensor, region: Region, values: Tensor, method: Method) -> None:
    reasons = []
    kind = ("" if problem.weights is None else "effective ") + ("groups with " if len(units) > units.max() + 1 else "")
    counts = _independent_counts(problem, units)
    for name, count, share in zip(("positives", "negatives"), counts, (region.alpha, region.beta), strict=True):
        if round(count) < _FEWEST_UNITS[method]:
            reasons.append(f"there are {count:.0f} {kind}{name}, fewer than {_FEWEST_UNITS[method]}")
        elif (hard := int(round(count) * share)) < _FEWEST_HARD_UNITS[method]:
            reasons.append(f"the region holds {hard} {kind}{name}, fewer than {_FEWEST_HARD_UNITS[method]}")
    worst, best = _value_range(problem, region)
    shares, (lowest, highest) = (values - worst) / (best - worst), _RELIABLE_SHARES[method]
    if shares.min() < lowest:
        reasons.append(f"the curve covers less than {lowest:.0%} of the region, so a wider region would say more")
    if shares.max() > highest:
        reasons.append(f"the curve covers more than {highest:.0%} of the region")
    if reasons:
        message = f"The interval may be too narrow or too wide: {'; '.join(reasons)}."
        warnings.warn(message, UnreliableIntervalWarning, stacklevel=3)


def _defined(values: Tensor) -> Tensor:
    if values.isnan().any():
        warnings.warn(
            f"{int(values.isnan().sum())} of {len(values)} resamples had too few samples for the region and were "
            "left out. More groups or a larger region would avoid that.",
            UnreliableIntervalWarning,
            stacklevel=3,
        )
    return values[~values.isnan()]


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
    """Return the binary two-way partial AUC with a confidence interval, and warn where that is not reliable.

    Options that are not listed here are those of :func:`two_way_partial_auc`.

    Args:
        confidence: The share of such intervals that should hold the true value.
        method: ``"bootstrap"`` is the BCa interval of resamples that keep the size of each class.
            ``"analytic"`` is the normal interval from the influence function; it is quicker and needs more samples.
        resamples: The number of bootstrap resamples.
        seed: Seeds a private generator. Global random state is neither read nor changed.
        groups: A name for each sample, such as its patient. Samples of one group are resampled together.

    Example:
        >>> target = torch.arange(1000) % 5 == 0
        >>> preds = torch.randn(1000, generator=torch.Generator().manual_seed(0)) + 2 * target
        >>> estimate, low, high = two_way_partial_auc_interval(preds, target, min_tpr=0.7, max_fpr=0.3)
        >>> bool(low < estimate < high)
        True
    """
    region = Region(min_tpr, max_fpr, min_fpr, edges, scale, ties)
    check_choice("method", method, Method)
    check_resampling(confidence, resamples)
    if sample_weight is not None:
        region.require_exact_edges()
    if method == "analytic" and ties != "polygon":
        raise ValueError('The analytic interval is derived for `ties="polygon"`. Use `method="bootstrap"`.')
    problem = read_binary(preds, target, sample_weight, ignore_index)
    units, problem = _read_units(groups, problem, target), problem.counted()
    estimate = binary_value(problem, region)
    if estimate.isnan():
        return Interval(estimate, estimate, estimate)
    _warn_if_unreliable(problem, units, region, estimate, method)
    influence = torch.bincount(units, sample_influence(problem, region))
    normal = NormalDist().inv_cdf((1 + confidence) / 2)
    if method == "analytic":
        ends = estimate + normal * influence.norm() * estimate.new_tensor([-1, 1])
        return Interval(estimate, *ends.clamp(*_value_range(problem, region)))
    random = np.random.default_rng(seed)
    if groups is None and sample_weight is None:
        values = resample_counts(problem, region, resamples, random)
    else:
        values = resample_units([problem], units, region, resamples, random)[0]
    positives, negatives = _independent_counts(problem, units)
    worst, best = _value_range(problem, region)
    # As the curve fills the region, ever fewer of the samples in it carry the error.
    carrying = min(1.0, 2 * float((best - estimate) / (best - worst)))
    hard_units = min(positives * region.alpha, negatives * region.beta) * carrying
    return Interval(estimate, *corrected_percentiles(_defined(values), estimate, influence, normal, hard_units))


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
    """Compare two models on the same samples, by scoring both on each stratified resample.

    The p-value is twice the share of resamples on the rarer side of zero, so it agrees with the interval, and it
    is never below ``2 / (resamples + 1)``. The options are those of :func:`two_way_partial_auc_interval`.

    Example:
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
    problems = [read_binary(preds, target, sample_weight, ignore_index) for preds in (preds_a, preds_b)]
    units, problems = _read_units(groups, problems[0], target), [problem.counted() for problem in problems]
    first = binary_value(problems[0], region)
    if first.isnan():
        return Comparison(first, first, first, first)
    second = binary_value(problems[1], region)
    _warn_if_unreliable(problems[0], units, region, torch.stack([first, second]), "bootstrap")
    values = resample_units(problems, units, region, resamples, np.random.default_rng(seed))
    differences = _defined(values[0] - values[1])
    rarer = torch.minimum((differences <= 0).sum(), (differences >= 0).sum()).double()
    p_value = (2 * (rarer + 1) / (len(differences) + 1)).clamp_max(1)
    low, high = differences.quantile(first.new_tensor([1 - confidence, 1 + confidence]) / 2)
    return Comparison(first - second, low, high, p_value)
