"""Noticing, before any outcome is known, that far more is flagged than a threshold should flag."""

from lightning_tpauc.evaluation import Guarantee
from lightning_tpauc.functional import Region, exact_bounds

_RISK = 1e-4  # of each of the bounds below, since a service predicts very often


def too_many_flags(
    flags: int, samples: int, independent: int, guarantee: Guarantee, region: Region, prevalence: float
) -> str | None:
    """Return a warning if the flags clearly exceed every positive plus ``max_fpr`` of the negatives.

    Args:
        flags: How many of the ``samples`` are flagged.
        samples: The size of the batch.
        independent: How many independent samples it is worth.
        guarantee: That of the threshold, which also says how many samples chose it.
        region: Its limits.
        prevalence: The share of positives that is expected.
    """
    if 0 in guarantee.counts:
        return None
    expected = prevalence + (1 - prevalence) * region.max_fpr
    if flags <= expected * samples:
        return None
    positives = exact_bounds(prevalence, sum(guarantee.counts), _RISK)[1]
    fpr = region.max_fpr if guarantee.certified else exact_bounds(region.max_fpr, guarantee.counts[1], _RISK)[1]
    if exact_bounds(flags / samples, independent, _RISK)[0] <= positives + (1 - positives) * fpr:
        return None
    return (
        f"{flags / samples:.1%} of these {samples:,} samples are flagged. At a prevalence of {100 * prevalence:.3g}%, "
        f"a threshold that keeps FPR <= {region.max_fpr:g} flags at most {expected:.1%}. Either the population or "
        "the prevalence has changed, so the limits may no longer hold. Check the outcomes with `monitor`."
    )
