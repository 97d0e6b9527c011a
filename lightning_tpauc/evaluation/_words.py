"""Names, regions, rates and thresholds as they are written."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

import torch
from torch import Tensor

from lightning_tpauc.evaluation._findings import Findings
from lightning_tpauc.functional._operating_point import flagged
from lightning_tpauc.functional._rates import Rate
from lightning_tpauc.functional._region import Region


def printable(text: object) -> str:
    """Replace control characters, which a terminal would obey and a font cannot draw."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def region_text(region: Region) -> str:
    """Describe the region, without a limit that rules nothing out."""
    if region.min_fpr:
        fpr = f"FPR from {region.min_fpr:g} to {region.max_fpr:g}"
    else:
        fpr = f"FPR <= {region.max_fpr:g}"
    limits = []
    if region.binds[0]:
        limits.append(f"TPR >= {region.min_tpr:g}")
    if region.binds[1] or region.min_fpr > 0:
        limits.append(fpr)
    return " and ".join(limits) or "any TPR and FPR"


def rate_text(rate: Rate, digits: int = 3) -> str:
    """Give an estimate with its interval."""
    if math.isnan(rate.value):
        return "not defined"
    return "{:.{d}f} ({:.{d}f} to {:.{d}f})".format(*rate, d=digits)


def threshold_text(threshold: float, scores: Tensor) -> str:
    """Round a threshold to the fewest digits, from four on, at which it flags the same ones of these scores."""
    if isinstance(threshold, int) or not math.isfinite(threshold) or not scores.is_floating_point():
        return str(threshold)
    if not len(scores):
        return f"{threshold:.4g}"
    called = flagged(scores, threshold)
    edges = torch.stack(
        [reduce(side) for reduce, side in ((torch.max, scores[~called]), (torch.min, scores[called])) if len(side)]
    )
    for digits in range(4, 17):
        for rounding in (ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING):
            short = float(Context(digits, rounding).create_decimal(Decimal(threshold)))
            # Also as torch and NumPy compare, which is after rounding the threshold to the scores' type.
            if all(flags.equal(flagged(edges, threshold)) for flags in (flagged(edges, short), edges >= short)):
                return repr(short).removesuffix(".0")
    return repr(threshold)


def rule_text(result: Findings, threshold: float) -> str:
    """Give a threshold as the rule that it stands for."""
    return f"score >= {threshold_text(threshold, result.scores.counted.scores)}"
