"""Each label's value with its interval, on matplotlib's axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lightning_tpauc.evaluation._label_findings import LabelFindings
from lightning_tpauc.evaluation._label_tables import worst_first
from lightning_tpauc.evaluation._plot import plot_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INCHES_FOR_A_LABEL, _MOST_NAMED = 0.19, 200
_KINDS = {
    "threshold certified": ("#009e73", "o"),
    "not certified": ("#d55e00", "s"),
    "left out of the mean": ("grey", "x"),
}


def labels_plot_size(result: LabelFindings) -> tuple[float, float]:
    """Return the width and the height, in inches, at which every label's name can be read."""
    return 7.0, 1.7 + _INCHES_FOR_A_LABEL * min(len(result.labels), _MOST_NAMED)


def draw_labels(result: LabelFindings, axes: Axes) -> None:
    """Draw a row for each label, with the worst at the top, and the mean behind them."""
    labels = worst_first(result)
    if not result.shortage:
        axes.axvspan(result.low, result.high, color="grey", alpha=0.2, linewidth=0)
        name = f"mean {result.tpauc:.3f} ({result.low:.3f}–{result.high:.3f})"
        axes.axvline(result.tpauc, color="black", linewidth=1, label=name)
    rows: dict[str, list[tuple[float, ...]]] = {kind: [] for kind in _KINDS}
    for place, (name, each) in enumerate(labels.items()):
        if each.shortage:
            axes.text(0.01, place, "too few samples", va="center", color="grey", fontsize="small")
            continue
        kind = "threshold certified" if each.guarantee.certified else "not certified"
        rows["left out of the mean" if name in result.left_out else kind].append(
            (place, each.tpauc, each.low, each.high)
        )
    for kind, (colour, marker) in _KINDS.items():
        if rows[kind]:
            places, values, lows, highs = zip(*rows[kind], strict=True)
            axes.hlines(places, lows, highs, color=colour, linewidth=1.4)
            axes.plot(values, places, marker, color=colour, markersize=4.5, label=kind)
    if len(labels) <= _MOST_NAMED:
        axes.set_yticks(range(len(labels)), [plot_label(name, 32) for name in labels], fontsize="small")
    else:
        axes.set_ylabel("labels, worst first")
    interval = f"TPAUC with its {100 * result.confidence:g}% interval"
    axes.set(xlabel=interval, xlim=(-0.02, 1.02), ylim=(len(labels) - 0.4, -0.6))
    axes.grid(axis="x", linewidth=0.4)
    axes.legend(fontsize="small", frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
