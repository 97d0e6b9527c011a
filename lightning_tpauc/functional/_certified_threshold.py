"""The public way to a certified threshold."""

import warnings
from typing import Any

from lightning_tpauc.functional._alignment import check_aligned
from lightning_tpauc.functional._certificate import CertifiedThreshold, Certifier
from lightning_tpauc.functional._checks import check_open_share
from lightning_tpauc.functional._inputs import read_binary
from lightning_tpauc.functional._obstacle import cause_text, obstacle_of
from lightning_tpauc.functional._region import Region
from lightning_tpauc.functional._subgroups import as_one_column, subgroup_names
from lightning_tpauc.functional._units import read_units, spread_groups, warn_if_pooled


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
