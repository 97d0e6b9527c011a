"""How many samples a study needs, and which FPR a use can afford."""

import math
from bisect import bisect_left
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_tpauc.functional._area import binary_value
from lightning_tpauc.functional._bootstrap import degrees_of_freedom
from lightning_tpauc.functional._certificate import most_errors, risk_of_each
from lightning_tpauc.functional._checks import check_open_share, check_positive, check_share
from lightning_tpauc.functional._influence import sample_influence
from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._region import Region

MOST_PLANNED = 10_000_000  # of each class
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
