"""The pictures. They use no pyplot, so they need no display and leave the user's figures alone."""

import io
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from lightning_tpauc._outputs import write_output
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import MultilabelEvaluation, draw_labels, labels_plot_size
from lightning_tpauc.evaluation._plot import draw_roc, plot_label
from lightning_tpauc.reporting._snapshot import BinarySnapshot, HardSample, Snapshot

_CLASS_COLOURS = {"positives": "#d55e00", "negatives": "#0072b2"}
_RISK_NAMES = {"weighted": "weighted", "hard": "hardest pairs, square", "zero_one": "hardest pairs, 0-1"}


def _legend_below(axes: Axes, columns: int = 2) -> None:
    """Outside the axes, where it covers nothing."""
    place = offset_copy(axes.transAxes, axes.get_figure(), y=-30, units="points")  # type: ignore[arg-type]
    style = {"fontsize": "small", "frameon": False, "ncols": columns, "columnspacing": 1, "handlelength": 1.5}
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=place, **style)


def _panels(count: int, title: str = "", legend_lines: int = 2) -> tuple[Figure, list[Axes]]:
    """Return a figure with fixed margins, in inches, since a layout engine would draw everything twice."""
    columns = count if count < 4 else (count + 1) // 2
    rows, above, below = -(-count // columns), 0.35 + 0.35 * bool(title), 0.6 + 0.21 * legend_lines
    width, height = 4.5 * columns, above + rows * (3 + below) + (rows - 1) * 0.4
    figure = Figure(figsize=(width, height))
    margins = {"left": 0.75 / width, "right": 1 - 0.2 / width, "top": 1 - above / height, "bottom": below / height}
    grid = figure.add_gridspec(rows, columns, wspace=0.26, hspace=(below + 0.4) / 3, **margins)
    figure.suptitle(title, fontweight="bold", y=1 - 0.1 / height)
    return figure, [figure.add_subplot(grid[place]) for place in range(count)]


def _draw_curves(whole: Axes, zoom: Axes, results: Mapping[str, Evaluation], final: bool) -> None:
    for name, result in results.items():
        for axes in (whole, zoom):
            draw_roc(result, axes, name if len(results) > 1 else None, axes is zoom, final, band=len(results) < 4)
    whole.set_title("ROC curve")
    zoom.set_title("Around the region")
    if all(
        result.signed < -0.25 * max(1 - result.region.min_tpr, result.region.max_fpr) for result in results.values()
    ):
        zoom.text(0.5, 0.5, "the curve misses the region", ha="center", transform=zoom.transAxes)
    _legend_below(whole, 2 if len(results) == 1 else 1)


def roc_figure(results: Mapping[str, Evaluation]) -> Figure:
    """Draw models' ROC curves with their bands and thresholds, beside a zoom on the region."""
    figure, (whole, zoom) = _panels(2, legend_lines=len(results) + 1)
    _draw_curves(whole, zoom, results, final=True)
    return figure


def labels_figure(result: MultilabelEvaluation) -> Figure:
    """Draw each label's value with its interval."""
    figure = Figure(figsize=labels_plot_size(result), layout="constrained")
    draw_labels(result, figure.subplots())
    return figure


def _draw_scores(axes: Axes, snapshot: BinarySnapshot) -> None:
    sides = ("below", "above")
    for (name, colour), shares, threshold, side in zip(
        _CLASS_COLOURS.items(), snapshot.shares, snapshot.thresholds, sides, strict=True
    ):
        axes.stairs(shares, snapshot.bin_edges, fill=True, color=colour, alpha=0.45, label=name)
        if np.isfinite(threshold):
            axes.axvline(threshold, color=colour, linestyle="--", label=f"hardest: {side} {threshold:.3g}")
    axes.set(title="Scores of both classes", xlabel="score", ylabel="share of the class")


def _draw_weights(axes: Axes, snapshot: BinarySnapshot) -> None:
    for (name, colour), (scores, weights) in zip(_CLASS_COLOURS.items(), snapshot.weights, strict=True):
        axes.plot(scores, weights, color=colour, label=name)
    axes.set(title="Weights that the objective gives", xlabel="score", ylabel="weight", ylim=(0, None))


def _draw_risks(axes: Axes, history: Sequence[Mapping[str, float]], stage: str = "Validation") -> None:
    for key, name in _RISK_NAMES.items():
        points = [(row["epoch"], row[key]) for row in history if key in row]
        axes.plot(*zip(*points, strict=True), label=name, marker="." if len(points) < 20 else None)
    axes.set(title=f"{stage} risks (mean loss of a pair)", xlabel="epoch")
    if any(row.get(key, 0) > 0 for row in history for key in _RISK_NAMES):
        axes.set_yscale("log")
        # Plain labels and few ticks, since typesetting powers of ten would take a third of the picture's time.
        low, high = axes.get_ylim()
        axes.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)), minor_locator=NullLocator()
        )
        axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_progress(axes: Axes, history: Sequence[Mapping[str, float]], shown: int | None) -> None:
    epochs = [row["epoch"] for row in history]
    axes.plot(epochs, [row["signed"] for row in history], color="black", marker="." if len(history) < 20 else None)
    axes.axhline(0, color="grey", linewidth=0.8)
    if warm := [row["epoch"] for row in history if row["warming_up"]]:
        axes.axvspan(epochs[0] - 0.5, warm[-1] + 0.5, color="grey", alpha=0.15, label="warm-up")
    if shown is not None and shown != epochs[-1]:
        axes.axvline(shown, color=_CLASS_COLOURS["positives"], linestyle="--", label=f"chosen epoch, {shown}")
    axes.set(title="Validation TPAUC", xlabel="epoch", ylabel="TPAUC (below 0: outside the region)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def snapshot_figure(snapshot: Snapshot, history: Sequence[Mapping[str, float]], with_roc: bool = True) -> Figure:
    """Draw an evaluation, and the run so far. Many labels show their mean in training, and each label after it."""
    if isinstance(snapshot.whole, MultilabelEvaluation) and not history:
        return labels_figure(snapshot.whole)
    parts: list[tuple[Any, Any]] = []
    if isinstance(snapshot, BinarySnapshot):
        parts += [(_draw_scores, snapshot), *([(_draw_weights, snapshot)] if snapshot.weights else [])]
    parts += [(_draw_risks, history)] if any("weighted" in row for row in history) else []
    parts += [(partial(_draw_progress, shown=snapshot.epoch), history)] if history else []
    if with_roc and isinstance(snapshot, BinarySnapshot):
        figure, axes = _panels(len(parts) + 2, snapshot.title)
        _draw_curves(axes.pop(0), axes.pop(0), {"": snapshot.whole}, snapshot.is_final)
    else:
        figure, axes = _panels(len(parts))
    for panel, (draw, subject) in zip(axes, parts, strict=True):
        draw(panel, subject)
        if panel.get_legend_handles_labels()[0]:
            _legend_below(panel)
    return figure


def risks_figure(history: Sequence[Mapping[str, float]]) -> Figure:
    """Draw the three training risks."""
    figure, (axes,) = _panels(1)
    _draw_risks(axes, history, "Training")
    _legend_below(axes)
    return figure


def hardest_figure(samples: Sequence[HardSample]) -> Figure:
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
        if places:
            axes.bar(places, train, color=colour, label=f"{name}, training")
            axes.bar(places, held_out, bottom=train, color=colour, alpha=0.4, label=f"{name}, held out")
    if len(classes) <= 40:
        axes.set_xticks(range(len(classes)), [plot_label(row["name"], 24) for row in classes], rotation=45, ha="right")
    axes.set(title="Samples in each class", xlabel="class", ylabel="samples")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def label_counts_figure(labels: Sequence[Mapping[str, Any]]) -> Figure:
    """Draw the positives of each label, with the part of them that is trained on."""
    rows = [
        {split: row[split]["positives"] for split in ("train", "val", "test")} | {"name": row["name"], "positive": True}
        for row in labels
    ]
    rows.sort(key=lambda row: -row["train"])
    figure = long_tail_figure(rows)
    if 40 < len(rows) <= 200:
        figure.set_figwidth(3 + 0.14 * len(rows))
        names = [plot_label(row["name"], 24) for row in rows]
        figure.axes[0].set_xticks(range(len(rows)), names, rotation=90, fontsize="small")
    figure.axes[0].set(title="Positives of each label, with the rarest last", xlabel="label")
    return figure


def render(figure: Figure, image_format: str = "png", dpi: int = 100) -> bytes:
    """Return the figure as the bytes of a file."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # a name in a script that the font lacks
        figure.savefig(buffer, format=image_format, dpi=dpi)
    return buffer.getvalue()


def format_of_picture(path: str | Path) -> str:
    """Return the format that a file's name asks for, or refuse the name."""
    image_format = Path(path).suffix[1:].lower() or "png"
    if image_format not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"Cannot draw {path}. End its name with .png, .svg or .pdf.")
    return image_format


def save_figure(figure: Figure, path: str | Path, writer: str) -> None:
    """Write the figure as an output of the command ``writer``, in the format that the file's name asks for."""
    write_output(path, render(figure, format_of_picture(path), dpi=200), writer)
