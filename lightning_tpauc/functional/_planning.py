"""The public way to a certified threshold, what prevents one, and how many samples a study needs."""

import math
import warnings
from bisect import bisect_left
from contextlib import suppress
from functools import lru_cache
from numbers import Integral
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._area import binary_value
from lightning_tpauc.functional._bootstrap import degrees_of_freedom
from lightning_tpauc.functional._certificate import CertifiedThreshold, Certifier, Population, most_errors, risk_of_each
from lightning_tpauc.functional._checks import check_open_share, check_positive, check_share
from lightning_tpauc.functional._evidence import Bets, LimitName, gains_of
from lightning_tpauc.functional._inputs import Samples, check_aligned, read_binary
from lightning_tpauc.functional._region import Region
from lightning_tpauc.functional._statistics import sample_influence
from lightning_tpauc.functional._units import as_one_column, read_units, spread_groups, subgroup_names, warn_if_pooled

MOST_PLANNED = 10_000_000  # of each class
_CLEAR_MISS = 0.025  # the chance that a model which meets the limits is said to fall short
_QUANTILES = 200_000  # that stand in for each class's distribution


class RequiredSamples(NamedTuple):
    """The independent samples of each class that a study needs."""

    positives: int
    negatives: int


class StudyTooLargeError(ValueError):
    """No study of a size that can be planned would do."""

    def __init__(self, advice: str) -> None:
        super().__init__(f"That needs over {MOST_PLANNED:,} samples of one class. {advice}")


@lru_cache(maxsize=16)  # a validation asks again for each of its thresholds
def _size_to_certify(limit: float, expected: float, risk: float, power: float) -> int:
    """Return the size from which on every larger one also shows a share of errors within ``limit``."""
    from scipy.stats import binom

    def suffices(size: Any) -> Any:
        return binom.cdf(most_errors(size, limit, risk), size, expected) >= power

    first = bisect_left(range(MOST_PLANNED + 1), True, lo=1, key=suffices)
    if first > MOST_PLANNED:
        raise StudyTooLargeError("The expected rates are too near the limits.")
    # The power rises in a sawtooth, so a few sizes above the first that suffices may fall short again.
    sizes = np.arange(first, first + 50 + int(10 * math.sqrt(first / min(limit, 1 - limit))))
    return int(sizes[~suffices(sizes)].max(initial=first - 1)) + 1


def _to_certify(region: Region, tpr: float | None, fpr: float | None, confidence: float, power: float) -> list[int]:
    if not any(region.binds):
        raise ValueError("`min_tpr=0` and `max_fpr=1` leave nothing to certify. Set a limit.")
    if region.binds[0] and (tpr is None or tpr <= region.min_tpr):
        raise ValueError(f"`expected_tpr` must be above `min_tpr`, {region.min_tpr:g}, to certify it; got {tpr}.")
    if region.binds[1] and (fpr is None or fpr >= region.max_fpr):
        raise ValueError(f"`expected_fpr` must be below `max_fpr`, {region.max_fpr:g}, to certify it; got {fpr}.")
    risk, power_of_each = risk_of_each(region, confidence), power ** (1 / sum(region.binds))
    sides = zip((region.alpha, region.beta), (1 - (tpr or 0), fpr or 0), region.binds, strict=True)
    return [
        _size_to_certify(float(limit), errors, risk, power_of_each) if binds else 1 for limit, errors, binds in sides
    ]


def _for_width(
    region: Region, tpr: float | None, fpr: float | None, confidence: float, width: float, prevalence: float | None
) -> list[int]:
    from scipy.special import ndtri, stdtrit

    if tpr is None or fpr is None or not 0 < fpr < tpr < 1:
        raise ValueError(f"A width needs a curve with 0 < `expected_fpr` < `expected_tpr` < 1, got {fpr} and {tpr}.")
    normal = torch.from_numpy(ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES))
    labels = torch.tensor([1, 0], dtype=torch.int8).repeat_interleave(_QUANTILES)
    population = Samples(torch.cat([normal + ndtri(tpr) - ndtri(fpr), normal]), labels)
    if (value := binary_value(population, region).item()) == 0:
        raise ValueError("A curve through the expected rates misses the region, so its TPAUC is 0. Widen the region.")
    variances = sample_influence(population, region).square().view(2, -1).sum(1).numpy() * _QUANTILES
    shares = np.sqrt(variances) if prevalence is None else np.array([prevalence, 1 - prevalence])  # the fewest in all

    def sizes(larger: int) -> np.ndarray:
        return np.ceil(larger * shares / shares.max())

    def suffices(larger: int) -> bool:
        positives, negatives = sizes(larger)
        student = stdtrit(degrees_of_freedom(positives, negatives, region, value), (1 + confidence) / 2)
        return 2 * student * math.sqrt((variances / sizes(larger)).sum()) <= width

    if (larger := bisect_left(range(MOST_PLANNED + 1), True, lo=1, key=suffices)) > MOST_PLANNED:
        raise StudyTooLargeError("Allow a wider interval.")
    return sizes(larger).astype(int).tolist()


def required_samples(
    *,
    min_tpr: float,
    max_fpr: float,
    expected_tpr: float | None = None,
    expected_fpr: float | None = None,
    confidence: float = 0.95,
    power: float = 0.8,
    width: float | None = None,
    prevalence: float | None = None,
    subgroups: int = 1,
) -> RequiredSamples:
    """Return how many positives and negatives a study needs to certify a threshold's TPR and FPR limits.

    These counts come from an exact binomial calculation, and any larger counts are also enough.

    If you pass ``width``, the function instead returns the counts that give a confidence interval of that width for the
    two-way partial AUC (TPAUC). This assumes that both classes have normally distributed scores with equal spread, and
    that the ROC curve passes through the expected rates.

    Args:
        min_tpr: The lowest true positive rate allowed, or 0 for no limit.
        max_fpr: The highest false positive rate allowed, or 1 for no limit.
        expected_tpr: The true positive rate that you expect at a good threshold.
        expected_fpr: The false positive rate that you expect at the same threshold.
        confidence: The confidence level of the guarantee or of the interval.
        power: The chance that the study certifies a threshold, if the expected rates are true.
        width: Plan for a TPAUC interval of this width on average, from its low end to its high end.
        prevalence: The share of positives among the study's samples, if you cannot choose it.
        subgroups: How many subgroups one threshold is to be certified for. The counts are then for each of them.

    Examples:
        >>> required_samples(min_tpr=0.9, max_fpr=1, expected_tpr=0.95).positives
        203
    """
    region = Region(min_tpr, max_fpr, edges="exact")
    for name, rate in (("expected_tpr", expected_tpr), ("expected_fpr", expected_fpr)):
        check_share(name, 0 if rate is None else rate)
    shares = {"confidence": (confidence, 0.95), "power": (power, 0.8), "width": (width, 0.1)}
    for name, (share, example) in (shares | {"prevalence": (prevalence, 0.01)}).items():
        check_open_share(name, example if share is None else share, example)
    if not isinstance(subgroups, Integral) or subgroups < 1:
        raise ValueError(f"`subgroups` is their number, from 1 on; got {subgroups!r}.")
    if width is not None:
        return RequiredSamples(*_for_width(region, expected_tpr, expected_fpr, confidence, width, prevalence))
    positives, negatives = _to_certify(region, expected_tpr, expected_fpr, confidence, power ** (1 / subgroups))
    if prevalence is None:
        return RequiredSamples(positives, negatives)
    odds = prevalence / (1 - prevalence)
    return RequiredSamples(max(positives, round(negatives * odds)), max(negatives, round(positives / odds)))


def fpr_for_precision(min_precision: float, min_tpr: float, prevalence: float) -> float:
    """Return the highest FPR at which every TPR from ``min_tpr`` on gives that precision."""
    check_open_share("min_precision", min_precision, 0.2)
    check_open_share("prevalence", prevalence, 0.01)
    if not min_tpr:
        raise ValueError("No FPR can promise a precision if no positive need be caught. Set `min_tpr` above 0.")
    return min(1.0, prevalence * min_tpr * (1 - min_precision) / (min_precision * (1 - prevalence)))


def fpr_for_reviews(reviews: float, cases: float, prevalence: float) -> float:
    """Return the highest FPR at which no more than ``reviews`` of ``cases`` are flagged, even with every positive."""
    check_open_share("prevalence", prevalence, 0.01)
    if check_positive("max_reviews", reviews) <= prevalence * check_positive("daily_cases", cases):
        raise ValueError(
            f"The {prevalence * cases:g} positives of a day would alone take up the {reviews:g} reviews. Allow more."
        )
    return min(1.0, (reviews / cases - prevalence) / (1 - prevalence))


class Obstacle(NamedTuple):
    """What falls short.

    Attributes:
        subgroup: The one that is furthest from a certificate, if there are subgroups.
        sizes: Its independent positives and negatives, or those of all samples.
        is_the_model: Whether every threshold misses a limit by more than the samples' error.
        needed: Otherwise the positives and negatives that would do, if the rates seen allow a plan.
    """

    subgroup: str | None
    sizes: tuple[int, int]
    is_the_model: bool
    needed: tuple[int, int] | None = None


def cause_text(is_the_model: bool, needed: tuple[int, int] | None, grouped: bool, has_subgroups: bool) -> str:
    """Put an obstacle into words."""
    if is_the_model:
        where = " in every subgroup" if has_subgroups else ""
        return (
            f"The model falls short: no threshold comes near the limits{where}, so more samples are unlikely to help."
        )
    if needed is None:
        return "These samples leave it open: the rates lie on the limits, within their error."
    where = (" in separate groups" if grouped else "") + (" of that subgroup" if has_subgroups else "")
    return (
        f"The sample size falls short: about {needed[0]:,} positives and {needed[1]:,} negatives{where} would do, if "
        "the rates seen here are the true ones."
    )


def _margins(part: Population, thresholds: Tensor, region: Region) -> Tensor:
    """Return by how many standard errors each threshold clears both limits. A class that is absent says nothing."""
    margins = torch.full((len(thresholds),), math.inf, dtype=torch.float64)
    for errors, size, limit in zip(part.errors_at(thresholds), part.sizes, (region.alpha, region.beta), strict=True):
        if size:
            scale = math.sqrt(size / (limit * (1 - limit) or 1))
            margins = margins.minimum((float(limit) - errors.double() / size) * scale)
    return margins


def _needed(part: Population, errors: list[float], region: Region, confidence: float) -> tuple[int, int] | None:
    if not any(region.binds):
        return 1, 1
    limits = {"min_tpr": region.min_tpr, "max_fpr": region.max_fpr, "confidence": confidence}
    with suppress(StudyTooLargeError):
        positives, negatives = required_samples(**limits, expected_tpr=1 - errors[0], expected_fpr=errors[1])  # type: ignore[arg-type]
        return max(positives, part.sizes[0]), max(negatives, part.sizes[1])
    return None


def obstacle_of(certifier: Certifier, confidence: float) -> Obstacle:
    """Say why a certifier has no threshold, at the one that comes nearest."""
    region, parts = certifier.region, certifier.parts
    if not all(region.binds) or 0 in certifier.sizes:  # one limit alone is always met by going far enough
        name = min(parts, key=lambda name: parts[name].sizes[0 if region.binds[0] else 1])
        return Obstacle(name, parts[name].sizes, False, _needed(parts[name], [0.0, 0.0], region, confidence))
    thresholds = certifier.whole.counts.scores.flip(0)
    lowest = torch.full((len(thresholds),), math.inf, dtype=torch.float64)
    for part in parts.values():
        lowest = lowest.minimum(_margins(part, thresholds, region))
    nearest = thresholds[lowest.argmax()][None]
    if lowest.max() <= 0:
        names = list(parts)
    else:
        names = certifier.failing(nearest.item())
    name = min(names, key=lambda name: _margins(parts[name], nearest, region).item())
    if lowest.max() <= 0:
        is_clear = lowest.max() < NormalDist().inv_cdf(_CLEAR_MISS / len(parts))
        return Obstacle(name, parts[name].sizes, bool(is_clear))
    pairs = zip(parts[name].errors(nearest.item()), parts[name].sizes, strict=True)
    shares = [errors / max(size, 1) for errors, size in pairs]
    return Obstacle(name, parts[name].sizes, False, _needed(parts[name], shares, region, confidence))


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
    by: Any = None,
) -> CertifiedThreshold | None:
    """Return a threshold whose true TPR and FPR meet both limits with the given confidence, or None.

    The true rates are those in the population, not just on these samples. The chance that the function returns a
    threshold which misses a limit is at most ``1 - confidence``, for any distribution of scores, ties included (Tong,
    Feng and Li, 2018). The samples must be drawn from the population that the model will meet, and must not have been
    used to train or select the model. Weighted samples have no such guarantee.

    Args:
        preds: Scores on any scale. A sample is called positive if its score is at or above the threshold.
        target: Labels 0 and 1, -1 and 1, or booleans.
        min_tpr: The lowest true positive rate allowed. Pass 0 to limit only the FPR, and get the certified threshold
            with the highest TPR.
        max_fpr: The highest false positive rate allowed. Pass 1 to limit only the TPR, and get the certified threshold
            with the lowest FPR.
        confidence: The confidence level of the guarantee.
        groups: The group of each sample, such as its patient. One sample of each class is drawn from each group, so the
            guarantee is for rates in which every group counts equally.
        seed: Seeds the draw from the groups. Choose the seed before you see the result.
        ignore_index: Samples whose target has this value are left out.
        by: A subgroup for each sample, such as its site, or several such columns. The threshold then meets the limits
            in every subgroup. If there is no such threshold, a warning names the subgroup that prevents it.

    Examples:
        >>> preds, target = list(range(200)), [0] * 100 + [1] * 100
        >>> threshold, tpr_low, fpr_high = certified_threshold(preds, target, min_tpr=0.9, max_fpr=1)
        >>> threshold, round(tpr_low, 3)
        (104.0, 0.911)
    """
    region = Region(min_tpr, max_fpr)
    check_open_share("confidence", confidence, 0.95)
    check_aligned(preds=preds, target=target, groups=groups, by=by)
    problem = read_binary(preds, target, None, ignore_index)
    if by is not None:
        by = spread_groups(as_one_column(by, target), len(target), len(problem.scores), "by")
        by = subgroup_names(by[problem.counts_mask().numpy()])
    certifier = Certifier(problem.counted(), read_units(groups, problem, len(target)), region, confidence, seed, by)
    if 0 in certifier.sizes:
        raise ValueError("A certified threshold needs both classes, but `target` lacks one.")
    if warn_if_pooled(target, groups):
        return None
    if by is not None and certifier.best is None:
        subgroup, sizes, is_the_model, needed = obstacle_of(certifier, confidence)
        warnings.warn(
            f"No threshold is certified for every subgroup, because of {subgroup!r} ({sizes[0]:,} positives and "
            f"{sizes[1]:,} negatives). {cause_text(is_the_model, needed, certifier.grouped, True)}",
            stacklevel=2,
        )
    return certifier.best


_AUDIT_RATES = (0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0)
_SERVICES, _MOST_OUTCOMES = 200, 20_000  # that are simulated, and of one class in each


class Break(NamedTuple):
    """A rate that leaves its limit after ``before`` cases, and should be caught ``within`` so many more."""

    limit: LimitName
    allowed: float
    errors: float  # their share from then on
    prevalence: float
    before: int
    within: int


def _share_caught(broken: Break, audit_rate: float, risk: float) -> float:
    """Simulate the monitor's bets from the break on. Those that started earlier could only add to the evidence."""
    random, is_of_tpr, caught = np.random.default_rng(0), broken.limit == "tpr", 0
    share = broken.prevalence if is_of_tpr else 1 - broken.prevalence
    for _ in range(_SERVICES):
        arrivals = random.geometric(share, min(_MOST_OUTCOMES, 50 + round(2 * share * broken.within))).cumsum()
        moments = broken.before - 1 + arrivals[arrivals <= broken.within]
        flags = (random.random(len(moments)) < broken.errors) != is_of_tpr
        chances = np.where(flags, 1, audit_rate)
        outcomes = np.where(random.random(len(moments)) < chances, float(is_of_tpr), np.nan)
        gains = gains_of(broken.limit, broken.allowed, flags, outcomes, chances)
        bets = Bets(gains, moments, broken.allowed * audit_rate if is_of_tpr else broken.allowed)
        caught += bool((bets.log_evidence(broken.before) >= -math.log(risk)).any())
    return caught / _SERVICES


def lowest_audit_rate(broken: Break, risk: float, power: float) -> float | None:
    """Return the lowest rate of audits at which the monitor catches a break with some chance, if any does."""
    check_open_share("prevalence", broken.prevalence, 0.01)
    check_open_share("power", power, 0.8)
    if not broken.allowed < broken.errors <= 1 or broken.within < 1 or broken.before < 0:
        raise ValueError(f"--broken_{broken.limit} must lie beyond its limit, and --within must be at least 1.")
    place = bisect_left(_AUDIT_RATES, True, key=lambda rate: _share_caught(broken, rate, risk) >= power)
    return next(iter(_AUDIT_RATES[place:]), None)
