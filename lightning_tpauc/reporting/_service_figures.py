"""The pictures of a model in service: its probabilities, its columns' worth, and the evidence of a broken limit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._monitoring import Monitoring
from lightning_tpauc.evaluation._plot import plot_label
from lightning_tpauc.functional._rates import exact_bounds
from lightning_tpauc.reporting._figures import save_figure

_BINS, _MOST_COLUMNS = 10, 30


def reliability_points(result: Evaluation) -> np.ndarray:
    """Return the mean probability, the share of positives and its interval, in bins that expect equally many."""
    samples, calibration = result.rows.scores.counted, result.calibration
    assert calibration is not None
    order = samples.scores.argsort()
    chances, positive = calibration.probabilities(samples.scores[order].double().numpy()), samples.labels[order] == 1
    weights = np.ones(len(order)) if samples.weights is None else samples.weights[order].double().numpy()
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
