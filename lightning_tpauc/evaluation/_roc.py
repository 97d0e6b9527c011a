"""The ROC curve, thinned to a bounded number of points."""

from typing import NamedTuple

import numpy as np

from lightning_tpauc.functional._ranking import Tally
from lightning_tpauc.functional._rates import roc_points
from lightning_tpauc.functional._region import Region

_STEPS_OUTSIDE, _STEPS_INSIDE = 200, 800


class Curve(NamedTuple):
    """Points of a ROC curve, from (0, 0) to (1, 1)."""

    fpr: np.ndarray
    tpr: np.ndarray


def roc_curve(counts: Tally, region: Region) -> Curve:
    """Return at most about 2,000 points. In the region none moves by over 1/800 of its width plus height."""
    fpr, tpr = roc_points(counts)
    on_a_straight = (fpr[2:] == fpr[:-2]) | (tpr[2:] == tpr[:-2])
    corners = np.concatenate([[True], ~on_a_straight, [True]])
    fpr, tpr = fpr[corners], tpr[corners]
    if len(fpr) <= _STEPS_OUTSIDE + _STEPS_INSIDE:
        return Curve(fpr, tpr)
    travelled = fpr + tpr
    entry, leave = np.interp(region.min_tpr, tpr, travelled), np.interp(region.max_fpr, fpr, travelled)
    marks = np.concatenate([np.linspace(0, 2, _STEPS_OUTSIDE + 1), np.linspace(entry, leave, _STEPS_INSIDE + 1)])
    after = np.searchsorted(travelled, marks)
    # Both ends of the segment under each mark are kept, so a long segment is never bent.
    kept = np.unique(np.clip(np.concatenate([after - 1, after]), 0, len(fpr) - 1))
    return Curve(fpr[kept], tpr[kept])


def inside_region(curve: Curve, region: Region) -> Curve:
    """Return the part of the curve that lies in the region, cut at its edges."""
    travelled = curve.fpr + curve.tpr
    first = max(int(np.searchsorted(curve.tpr, region.min_tpr)), 1)
    last = min(int(np.searchsorted(curve.fpr, region.max_fpr, side="right")), len(travelled) - 1)
    entry = np.interp(region.min_tpr, curve.tpr[first - 1 : first + 1], travelled[first - 1 : first + 1])
    leave = np.interp(region.max_fpr, curve.fpr[last - 1 : last + 1], travelled[last - 1 : last + 1])
    entry, leave = entry * (region.min_tpr > 0), 2 if region.max_fpr == 1 else leave
    if entry > leave:
        return Curve(np.empty(0), np.empty(0))
    marks = np.concatenate([[entry], travelled[(travelled > entry) & (travelled < leave)], [leave]])
    return Curve(np.interp(marks, travelled, curve.fpr), np.interp(marks, travelled, curve.tpr))
