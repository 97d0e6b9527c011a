"""The pictures. They use no pyplot, so they need no display and leave the user's figures alone."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from lightning_tpauc._files import atomic_write
from lightning_tpauc.functional import Region
from lightning_tpauc.reporting._roc import Curve, inside_region
from lightning_tpauc.reporting._text import printable, region_text

if TYPE_CHECKING:
    from lightning_tpauc.reporting._snapshot import HardSample, Snapshot

_CLASS_COLOURS = {"positives": "#d55e00", "negatives": "#0072b2"}
_REGION_COLOUR = "#009e73"
_RISK_NAMES = {"weighted": "weighted", "hard": "hardest pairs, square", "zero_one": "hardest pairs, 0-1"}


def plot_label(text: object, longest: int = 48) -> str:
    """Keep text as text: matplotlib reads $...$ as mathematics, and hides legends that start with _."""
    shown = printable(text)
    shown = shown if len(shown) <= longest else "…" + shown[1 - longest :]
    return (" " if shown.startswith("_") else "") + shown.replace("$", r"\$")


def _draw_roc(whole: Axes, zoom: Axes, curves: Mapping[str, Curve], asked: Region, counts: Sequence[float]) -> None:
    region = asked.as_scored(*counts)
    width, height = region.max_fpr - region.min_fpr, 1 - region.min_tpr
    for axes in (whole, zoom):
        axes.add_patch(Rectangle((region.min_fpr, region.min_tpr), width, height, color=_REGION_COLOUR, alpha=0.12))
        axes.set(xlabel="false positive rate", ylabel="true positive rate")
    whole.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    entered = False
    for name, curve in curves.items():
        (line,) = whole.plot(*curve, label=plot_label(name), color="black" if len(curves) == 1 else None)
        zoom.plot(*curve, color=line.get_color())
        inside = inside_region(curve, region)
        entered |= len(inside.fpr) > 0
        if len(curves) == 1:
            counted = np.maximum(inside.fpr, region.min_fpr)
            for axes in (whole, zoom):
                axes.fill_between(counted, region.min_tpr, inside.tpr, color=_REGION_COLOUR, alpha=0.5, linewidth=0)
    if not entered:
        zoom.text(0.5, 0.5, "the curve misses the region", ha="center", transform=zoom.transAxes)
    whole.set(title="ROC curve", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    zoom.set(title=region_text(asked), xlim=(region.min_fpr, region.max_fpr), ylim=(region.min_tpr, 1 + height / 100))
    if any(curves):
        whole.legend(loc="lower right")


def roc_figure(curves: Mapping[str, Curve], region: Region, counts: Sequence[float]) -> Figure:
    """Draw ROC curves with the region shaded, beside a zoom on it."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    whole, zoom = figure.subplots(1, 2)
    _draw_roc(whole, zoom, curves, region, counts)
    return figure


def _draw_scores(axes: Axes, snapshot: "Snapshot") -> None:
    sides = ("below", "above")
    for (name, colour), shares, threshold, side in zip(
        _CLASS_COLOURS.items(), snapshot.shares, snapshot.thresholds, sides, strict=True
    ):
        axes.stairs(shares, snapshot.bin_edges, fill=True, color=colour, alpha=0.45, label=name)
        if np.isfinite(threshold):
            axes.axvline(threshold, color=colour, linestyle="--", label=f"in the region {side} {threshold:.3g}")
    axes.set(title="Scores", xlabel="score", ylabel="share of the class", ylim=(0, 1.45 * np.max(snapshot.shares)))
    axes.legend(fontsize="small", loc="upper left", framealpha=0.95)


def _draw_weights(axes: Axes, snapshot: "Snapshot") -> None:
    for (name, colour), (scores, weights) in zip(_CLASS_COLOURS.items(), snapshot.weights, strict=True):
        axes.plot(scores, weights, color=colour, label=name)
    axes.set(title="Weights that the objective gives", xlabel="score", ylabel="weight", ylim=(0, None))
    axes.legend(fontsize="small")


def _draw_risks(axes: Axes, history: Sequence[Mapping[str, float]]) -> None:
    for key, name in _RISK_NAMES.items():
        points = [(row["epoch"], row[key]) for row in history if key in row]
        axes.plot(*zip(*points, strict=True), label=name, marker="." if len(points) < 20 else None)
    axes.set(title="Validation risks, over all pairs", xlabel="epoch")
    if any(row.get(key, 0) > 0 for row in history for key in _RISK_NAMES):
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(fontsize="small")


def _draw_progress(axes: Axes, history: Sequence[Mapping[str, float]]) -> None:
    epochs = [row["epoch"] for row in history]
    axes.plot(epochs, [row["signed"] for row in history], color="black", marker="." if len(history) < 20 else None)
    axes.axhline(0, color="grey", linewidth=0.8)
    if warm := [row["epoch"] for row in history if row["warming_up"]]:
        axes.axvspan(epochs[0] - 0.5, warm[-1] + 0.5, color="grey", alpha=0.15, label="warm-up")
        axes.legend(fontsize="small", loc="lower right")
    axes.set(title="Validation TPAUC", xlabel="epoch", ylabel="TPAUC (below 0: outside the region)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def snapshot_figure(snapshot: "Snapshot", history: Sequence[Mapping[str, float]]) -> Figure:
    """Draw an evaluation, and the run so far."""
    extras: list[tuple[Any, Any]] = [(_draw_scores, snapshot)]
    extras += [(_draw_weights, snapshot)] if snapshot.weights else []
    extras += [(_draw_risks, history)] if any("weighted" in row for row in history) else []
    extras += [(_draw_progress, history)] if history else []
    panels = 2 + len(extras)
    rows, columns = (1, 3) if panels == 3 else (2, (panels + 1) // 2)
    # Fixed margins, since a layout engine would draw everything twice.
    figure = Figure(figsize=(4.4 * columns, 3.7 * rows + 0.4))
    margins = {"left": 0.18 / columns, "right": 1 - 0.06 / columns, "top": 1 - 0.19 / rows, "bottom": 0.14 / rows}
    grid = figure.add_gridspec(rows, columns, wspace=0.25, hspace=0.34, **margins)
    axes = [figure.add_subplot(grid[place]) for place in range(panels)]
    _draw_roc(axes[0], axes[1], {"": snapshot.curve}, snapshot.evaluation.region, snapshot.evaluation.counts)
    if snapshot.is_final and (point := snapshot.evaluation.operating_point) is not None:
        axes[1].plot(
            point.fpr, point.tpr, "o", color=_CLASS_COLOURS["positives"], label="operating point", clip_on=False
        )
        axes[1].legend(fontsize="small", loc="best", markerscale=0.6)
    for panel, (draw, subject) in zip(axes[2:], extras, strict=True):
        draw(panel, subject)
    figure.suptitle(snapshot.title, fontweight="bold")
    return figure


def hardest_figure(samples: Sequence["HardSample"]) -> Figure:
    """Draw the hardest positives above the hardest negatives, with their images."""
    rows = [[sample for sample in samples if sample.positive == positive] for positive in (True, False)]
    columns = max(map(len, rows))
    figure = Figure(figsize=(max(1.7 * columns, 4), 4.6), layout="constrained")
    titles = ("Positives with the lowest scores", "Negatives with the highest scores")
    for part, title, row in zip(np.ravel(figure.subfigures(2, 1)), titles, rows, strict=True):  # type: ignore[arg-type]
        part.suptitle(title)
        for place, sample in enumerate(row):
            axes = part.add_subplot(1, columns, place + 1)
            axes.set_title(f"{plot_label(sample.name, 18)}\nscore {sample.score:.3g}", fontsize="small")
            axes.axis("off")
            if sample.image is not None:
                axes.imshow(sample.image)
    return figure


def long_tail_figure(classes: Sequence[Mapping[str, Any]]) -> Figure:
    """Draw the size of each class, with the part of it that is trained on."""
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    for (name, colour), positive in zip(_CLASS_COLOURS.items(), (True, False), strict=True):
        places = [place for place, row in enumerate(classes) if row["positive"] == positive]
        train = [classes[place]["train"] for place in places]
        held_out = [classes[place]["val"] + classes[place]["test"] for place in places]
        axes.bar(places, train, color=colour, label=f"{name}, training")
        axes.bar(places, held_out, bottom=train, color=colour, alpha=0.4, label=f"{name}, held out")
    if len(classes) <= 40:
        axes.set_xticks(range(len(classes)), [plot_label(row["name"], 24) for row in classes], rotation=45, ha="right")
    axes.set(title="Samples in each class", xlabel="class", ylabel="samples")
    axes.legend()
    return figure


def render(figure: Figure, image_format: str = "png") -> bytes:
    """Return the figure as the bytes of a file."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # a name in a script that the font lacks
        figure.savefig(buffer, format=image_format, dpi=100)
    return buffer.getvalue()


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write the figure atomically, in the format that the file's name asks for."""
    image_format = Path(path).suffix[1:].lower() or "png"
    if image_format not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"Cannot draw {path}. End its name with .png, .svg or .pdf.")
    content = render(figure, image_format)
    with atomic_write(path) as file:
        file.write(content)
