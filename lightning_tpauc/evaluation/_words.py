"""Names, regions, rates and thresholds as they are written."""

import math
from decimal import ROUND_FLOOR, Context, Decimal

import numpy as np

from lightning_tpauc.functional._rates import Rate
from lightning_tpauc.functional._region import Region

_LARGEST_FLOAT32 = 3.4e38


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


def threshold_text(threshold: float) -> str:
    """Write a threshold with the fewest digits at which it flags the same scores, in float32 and in float64."""
    with np.errstate(over="ignore"):
        is_narrow = (
            isinstance(threshold, float) and math.isfinite(threshold) and float(np.float32(threshold)) == threshold
        )
    for digits in range(1, 12) if is_narrow else ():
        short = float(Context(digits, ROUND_FLOOR).create_decimal(Decimal(threshold)))
        if abs(short) < _LARGEST_FLOAT32 and float(np.float32(short)) == threshold:
            return repr(short).removesuffix(".0")
    return str(threshold).removesuffix(".0")


def rule_text(threshold: float) -> str:
    """Give a threshold as the rule that it stands for."""
    return f"score >= {threshold_text(threshold)}"
