"""The picture of a table of points: a curve for each number, and bars for the rest."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_tpauc.evaluation._plot import plot_label

_MOST_CURVES, _MOST_BARS, _MOST_BARS_OF_A_COLUMN, _MOST_LABELS = 60, 120, 12, 10
_ACROSS = 4
_WIDTH, _PANEL_HEIGHT, _BAR_HEIGHT = 9.2, 1.75, 0.17  # in inches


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
