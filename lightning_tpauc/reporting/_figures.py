"""The pictures of a run, of a model and of its service."""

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
from lightning_tpauc.evaluation._monitoring import Monitoring
from lightning_tpauc.evaluation._multilabel import MultilabelEvaluation, draw_labels, labels_plot_size
from lightning_tpauc.evaluation._plot import draw_roc, plot_label
from lightning_tpauc.functional._rates import exact_bounds
from lightning_tpauc.reporting._snapshot import BinarySnapshot, HardSample, Snapshot

_CLASS_COLOURS = {"positives": "#d55e00", "negatives": "#0072b2"}
_RISK_NAMES = {"weighted": "weighted", "hard": "hardest pairs, square", "zero_one": "hardest pairs, 0-1"}

_BINS, _MOST_COLUMNS = 10, 30

_MOST_CURVES, _MOST_BARS, _MOST_BARS_OF_A_COLUMN, _MOST_LABELS = 60, 120, 12, 10
_ACROSS = 4
_WIDTH, _PANEL_HEIGHT, _BAR_HEIGHT = 9.2, 1.75, 0.17  # in inches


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


def reliability_points(result: Evaluation) -> np.ndarray:
    """Return the mean probability, the share of positives and its interval, in bins that expect equally many."""
    samples, calibration = result.rows.scores.counted, result.calibration
    assert calibration is not None
    order = samples.scores.argsort()
    chances, positive = calibration.probabilities(samples.scores[order].double().numpy()), samples.labels[order] == 1
    if samples.weights is None:
        weights = np.ones(len(order))
    else:
        weights = samples.weights[order].double().numpy()
    # Equal bins of rows would put nearly all the positives of a rare class into the last one.
    reached = np.cumsum(weights * np.sqrt(chances))
    bins = (_BINS * reached / (reached[-1] or 1)).astype(int).clip(max=_BINS - 1)[chances.searchsorted(chances)]
    points = []
    for members in (bins == number for number in np.unique(bins)):
        mean, share = (np.average(values[members], weights=weights[members]) for values in (chances, positive.numpy()))
        size = weights[members].sum() ** 2 / np.square(weights[members]).sum()
        points.append([mean, share, *exact_bounds(share, size, (1 - result.confidence) / 2)])
    return np.array(points)


def reliability_figure(result: Evaluation) -> Figure:
    """Draw how often samples with a given probability were positive."""
    figure = Figure(figsize=(4.5, 4))
    axes = figure.add_axes((0.16, 0.13, 0.8, 0.78))
    mean, share, low, high = reliability_points(result).T
    top = min(1, 1.1 * max(high.max(), mean.max()))
    axes.plot([0, top], [0, top], ":", color="grey", linewidth=1)
    axes.vlines(mean, low, high, linewidth=1)
    axes.plot(mean, share, "o", markersize=4)
    axes.set(
        title="Are the probabilities right?",
        xlabel="probability that the model gives",
        ylabel="share that was positive",
    )
    return figure


def _draw_importance(table: Any, axes: Axes) -> None:
    shown = table[:_MOST_COLUMNS]
    places = np.arange(len(shown))
    axes.barh(places, shown.importance, 0.6, color="#0072b2", alpha=0.6)
    axes.hlines(places, shown.low, shown.high, color="black", linewidth=1)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set_yticks(places, [plot_label(name, 32) for name in shown.index])
    axes.set(xlabel="TPAUC lost when the column is shuffled, with its interval", ylim=(len(shown) - 0.5, -0.5))
    if len(table) > len(shown):
        axes.set_title(f"The {len(shown)} most important of {len(table):,} columns")


def plot_importance(table: Any, where: Any) -> None:
    """Draw what ``Run.importance`` returns, into axes or a file."""
    if isinstance(where, Axes):
        _draw_importance(table, where)
        return
    figure = Figure(figsize=(6.5, 1.1 + 0.25 * min(len(table), _MOST_COLUMNS)), layout="constrained")
    _draw_importance(table, figure.subplots())
    save_figure(figure, where, "importance")


def evidence_figure(found: Monitoring) -> Figure:
    """Draw the evidence against each limit over time."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    found.plot(figure.subplots())
    return figure


def _curve_rows(points: Any) -> Any:
    """Return the rows of the numbers that bend. One with two values is as well shown by a bar."""
    bends = points[points.kind == "at"]
    return bends[bends.groupby("column").kind.transform("size") > 2]


def _bars(points: Any, labels: list[str]) -> list[tuple[str, np.ndarray]]:
    bars, curved = [], set(_curve_rows(points).column)
    for column, rows in points[points.kind != "start"].groupby("column", sort=False):
        own = []
        ends = rows[rows.kind == "at"]
        if len(ends) == 2 and column not in curved:
            rise = ends[labels].diff().iloc[1].to_numpy()
            own.append((f"{column}: from {ends.value.iloc[0]:.4g} to {ends.value.iloc[1]:.4g}", rise))
        for kind, value, values in zip(rows.kind, rows.value, rows[labels].to_numpy(), strict=True):
            if kind != "at":
                words = {"category": value or "empty", "missing": "missing", "per unit above": "for each unit"}
                own.append((f"{column}: {words[kind]}", values))
        bars += _largest(own, _MOST_BARS_OF_A_COLUMN)
    return _largest(bars, _MOST_BARS)


def _largest(bars: list[tuple[str, np.ndarray]], count: int) -> list[tuple[str, np.ndarray]]:
    """Keep the longest bars, in their order."""
    longest = np.argsort([-np.abs(values).max() for _, values in bars], kind="stable")[:count]
    return [bars[place] for place in sorted(longest)]


def _draw_curve(axes: Axes, rows: Any, labels: list[str], reach: tuple[float, float]) -> None:
    axes.plot(rows.value.to_numpy(float), rows[labels].to_numpy(), marker="." if len(rows) < 20 else None)
    axes.axhline(0, color="grey", linewidth=0.6)
    axes.set_title(plot_label(rows.column.iloc[0], 30), fontsize="small", y=1, pad=3)
    axes.set_ylim(reach)
    axes.tick_params(labelsize="x-small")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(3))


def _draw_bars(axes: Axes, bars: list[tuple[str, np.ndarray]]) -> None:
    names, values = zip(*bars, strict=True)
    thickness = 0.8 / len(values[0])
    for number, own in enumerate(np.transpose(values)):
        axes.barh(np.arange(len(names)) - 0.4 + thickness * (number + 0.5), own, thickness)
    for place, name in enumerate(names):  # which is several times quicker than ticks
        axes.text(
            -0.01, place, plot_label(name), transform=axes.get_yaxis_transform(), ha="right", va="center", size=7.5
        )
    axes.axvline(0, color="grey", linewidth=0.6)
    axes.set(yticks=[], ylim=(len(names) - 0.5, -0.5), xlabel="points")
    axes.grid(axis="x", linewidth=0.3)


def points_figure(points: Any) -> Figure:
    """Draw the columns that move the score most. All curves share one scale, so that their heights compare."""
    labels = list(points.columns[3:][:_MOST_LABELS])
    curves = [rows for _, rows in _curve_rows(points).groupby("column", sort=False)]
    curves = sorted(curves, key=lambda rows: -np.ptp(rows[labels].to_numpy()))[:_MOST_CURVES]
    bars, lines = _bars(points, labels), -(-len(curves) // _ACROSS)
    of_bars = 0.6 + _BAR_HEIGHT * len(bars) if bars else 0
    height = 0.5 + _PANEL_HEIGHT * lines + of_bars
    figure = Figure(figsize=(_WIDTH, height))
    if curves:
        heights = _curve_rows(points)[labels].to_numpy()
        margin = 0.05 * np.ptp(heights) + 1e-3
        frame = {"left": 0.07, "right": 0.98, "top": 1 - 0.5 / height, "bottom": (of_bars + 0.35) / height}
        grid = figure.add_gridspec(lines, _ACROSS, wspace=0.25, hspace=0.45, **frame)
        for place, rows in enumerate(curves):
            axes = figure.add_subplot(grid[place])
            _draw_curve(axes, rows, labels, (heights.min() - margin, heights.max() + margin))
            axes.set_ylabel("" if place % _ACROSS else "points", fontsize="small")
    if bars:
        _draw_bars(figure.add_axes((0.33, 0.55 / height, 0.65, (of_bars - 0.6) / height)), bars)
    if len(labels) > 1 and figure.axes:
        handles: Any = figure.axes[0].lines[: len(labels)] if curves else figure.axes[0].containers
        names = [plot_label(name.removeprefix("points_"), 20) for name in labels]
        figure.legend(
            handles, names, loc="upper center", ncols=len(labels), frameon=False, fontsize="x-small", borderaxespad=0
        )
    return figure
