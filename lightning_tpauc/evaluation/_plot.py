"""The ROC curve, thinned to a bounded number of points, on matplotlib's axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lightning_tpauc._types import Options
from lightning_tpauc.evaluation._findings import Findings
from lightning_tpauc.evaluation._words import printable, region_text, rule_text
from lightning_tpauc.functional._ranking import Tally
from lightning_tpauc.functional._rates import roc_band, roc_points
from lightning_tpauc.functional._region import Region

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_STEPS_OUTSIDE, _STEPS_INSIDE = 200, 800

_REGION_COLOUR, _REGION_ID = "#009e73", "tpauc-region"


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


def plot_label(text: object, longest: int = 48) -> str:
    """Keep text as text: matplotlib reads $...$ as mathematics, and hides legends that start with _."""
    shown = printable(text)
    if len(shown) > longest:
        shown = "…" + shown[1 - longest :]
    return (" " if shown.startswith("_") else "") + shown.replace("$", r"\$")


def _signs(text: str) -> str:
    return text.replace(">=", "≥").replace("<=", "≤")


def _draw_plane(axes: Axes, asked: Region, region: Region, zoom: bool) -> None:
    from matplotlib.patches import Rectangle

    width, height = region.max_fpr - region.min_fpr, 1 - region.min_tpr
    style: Options = {
        "facecolor": (_REGION_COLOUR, 0.1),
        "edgecolor": _REGION_COLOUR,
        "linewidth": 0.8,
        "gid": _REGION_ID,
    }
    axes.add_patch(
        Rectangle((region.min_fpr, region.min_tpr), width, height, label=_signs(region_text(asked)), **style)
    )
    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    axes.set(xlabel="False positive rate", ylabel="True positive rate", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    if zoom:  # with room around the region, for an interval that crosses its edge
        across = max(region.min_fpr - width / 4, 0) - width / 100, min(region.max_fpr + width / 4, 1.01)
        axes.set(xlim=across, ylim=(max(region.min_tpr - height / 4, -0.01), 1 + height / 100))


def draw_roc(result: Findings, axes: Axes, label: str | None, zoom: bool, final: bool, band: bool = True) -> None:
    """Draw one curve, and the region unless it is there. Only a ``final`` model has intervals and a threshold."""
    enough = not result.region.shortage(*result.counts)
    if enough:
        region = result.region.as_scored(*result.counts)
    else:
        region = result.region
    if not any(patch.get_gid() == _REGION_ID for patch in axes.patches):
        _draw_plane(axes, result.region, region, zoom)
    curve = roc_curve(result.tally, region)
    name = "" if label is None else f"{plot_label(label)}: "
    name += f"{'TPAUC ' * (label is None)}{result.tpauc:.3f}" + (
        f" ({result.low:.3f}–{result.high:.3f})" if final else ""
    )
    colour = axes.plot(*curve, label=name, linewidth=1.6, zorder=3)[0].get_color()
    if label is None:  # the areas of several curves would hide each other
        inside = inside_region(curve, region)
        counted = np.maximum(inside.fpr, region.min_fpr)
        axes.fill_between(counted, region.min_tpr, inside.tpr, color=_REGION_COLOUR, alpha=0.3, linewidth=0)
    if final and band:
        across = np.union1d(np.linspace(0, 1, 201), np.linspace(0, region.max_fpr, 201))
        low, high = roc_band(result.tally, across, result.scores.sizes, result.confidence)
        if label is None:
            name = f"{100 * result.confidence:g}% band"
        else:
            name = "_"
        axes.fill_between(across, low, high, color=colour, alpha=0.2, linewidth=0, label=name)
    if final and (rates := result.rates) is not None:
        across, up = (np.abs([[rate.low - rate.value], [rate.high - rate.value]]) for rate in (rates.fpr, rates.tpr))
        axes.errorbar(
            *(rates.fpr.value, rates.tpr.value, up, across, "o"),
            color="black" if label is None else colour,
            label=_signs(rule_text(rates.threshold)) if label is None else "_",
            markersize=5,
            elinewidth=1,
            capsize=2,
            zorder=4,
        )


def plot(result: Findings, axes: Axes | None, label: str | None, zoom: bool, band: bool) -> Axes:
    """Draw an evaluation with its legend."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(figsize=(4.5, 4.5), layout="constrained")[1]
    draw_roc(result, axes, label, zoom, final=True, band=band)
    axes.set_box_aspect(1)
    # The lower right corner is free under a good curve. Elsewhere the legend would cover something.
    if zoom or result.scores.whole_curve.value < 0.7 or result.region.max_fpr > 0.4 > result.region.min_tpr:
        axes.legend(fontsize="small", frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.14))
    else:
        axes.legend(fontsize="small", frameon=False, loc="lower right")
    return axes
