"""A comparison in words, in a Markdown table and in a plot."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lightning_tpauc.evaluation._plot import plot_label
from lightning_tpauc.evaluation._words import printable, region_text
from lightning_tpauc.experiments._references import FITTED_WHOLE
from lightning_tpauc.experiments._results import LABEL_COLUMNS, Gain, Standings, Summary
from lightning_tpauc.experiments._study import BASELINE
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.reporting._text import markdown_table, markdown_text


@dataclass
class Published:
    """Figures to print beside yours.

    Args:
        regions: The pairs of [min_tpr, max_fpr] that they are for.
        figures: By subset and objective, TPAUC x 100 in each of those regions.
    """

    regions: list[tuple[float, float]] = field(default_factory=list)
    figures: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if any(len(row) != len(self.regions) for rows in self.figures.values() for row in rows.values()):
            raise ValueError("`published.figures` needs one figure for each of `published.regions`.")

    def of(self, subset: str, limits: Any) -> dict[str, float]:
        """Return each objective's figure for one data set and region."""
        if limits in self.regions:
            rows = self.figures.get(subset, {})
        else:
            rows = {}
        return {name: row[self.regions.index(limits)] for name, row in rows.items()}


_NOTE = (
    "Values are TPAUC × 100. Test values are at each run's best validation epoch, ± their standard deviation over the "
    "seeds. In each table, the intervals of the objectives' paired differences from BCE hold together at {:g}%."
)


def _points(value: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{100 * value:.1f}"


def _gain_text(gain: Gain | None) -> str:
    if gain is None:
        return ""
    return f"{100 * gain.mean:+.1f} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"


def _title(standings: Standings) -> str:
    regions = Regions.of(*standings.limits, **standings.study.labelling)
    if regions.are_alike:
        title = region_text(regions.first)
    else:
        title = "each label in its own region"
    if regions.names is not None:
        title += ", mean over the labels"
    return ": ".join(filter(None, [standings.study.name, title]))


def verdict(standings: Standings) -> str:
    """Say which objective validation chose, and whether the test bears it out."""
    if (winner := standings.winner()) is None:
        return "There is no winner, since no run of BCE finished."
    name, setting = printable(winner[0].name), winner[0].settings[winner[1]]
    settings = ", ".join(f"{key} {json.dumps(value)}" for key, value in setting.items())
    chose = f"Validation chose {name}."
    best = f" Its best setting over all seeds is {settings}." * bool(setting)
    summaries = {summary.name: summary for summary in standings.summaries()}
    if not any(summary.gain for summary in summaries.values()):
        return f"{chose} Nothing was compared with it.{best}"
    if (gain := summaries[winner[0].name].gain) is None:
        return f"{chose} There is no clear gain over it.{best}"
    finding = "a clear gain" if gain.low > 0 else "no clear gain"
    worse = " It is clearly worse there, so do not rely on this choice." * (gain.high < 0)
    return f"{chose} On the test data there is {finding} over BCE: {_gain_text(gain)} points.{worse}{best}"


def _reference_verdict(standings: Standings) -> list[str]:
    """Say so if one of the usual tools beats the winner."""
    if not (winner := standings.winner()) or not (gains := standings.reference_gains(winner[0].name)):
        return []
    name, gain = max(gains.items(), key=lambda item: item[1].mean)
    if FITTED_WHOLE in gains:
        kinds = "plain models, fitted whole"
    else:
        kinds = "scikit-learn's, with no tuning"
    about = f"The references are {kinds}, and their validation values are of the validation split."
    if gain.mean <= 0:
        return [f"{about} {'Neither' if len(gains) == 2 else 'None'} beats the winner on the test data."]
    if gain.low > 0:
        finding = "wins clearly"
    else:
        finding = "wins, though not clearly,"
    advice = "Consider it, or the preset blend, probe or text"
    return [f"{about} The reference {name!r} {finding} on the test data, by {_gain_text(gain)} points. {advice}."]


def _method(standings: Standings) -> str:
    study = standings.study
    if study.folds > 1:
        judged = f"{study.folds}-fold cross-validation"
    else:
        judged = "the validation split"
    text = f"Seeds: {len(study.seeds)}. Settings tried for each objective: {study.trials}, judged by {judged}."
    if aggregate := study.spec.evaluation.aggregate:
        text += f" Each group counts once, with the {aggregate} of its scores."
    if names := standings.never_used():
        text += f" Runs of {markdown_text(', '.join(names))} ended within the warm-up, and never used their objective."
    return text + " With one seed, the intervals leave out the noise of training." * (len(study.seeds) == 1)


def _summaries(standings: Standings) -> list[Summary]:
    several = len(standings.study.seeds) > 1 and len(standings.study.candidates) > 1
    return (
        standings.summaries() + ([standings.summary_of_choosing()] if several else []) + standings.reference_summaries()
    )


def _table(standings: Standings, published: Published, against: str | None) -> str:
    study, rows = standings.study, []
    known, gains = published.of(study.name, standings.limits), standings.gains_over(against)
    for summary in _summaries(standings):
        test = _points(summary.test) + (f" ± {_points(summary.spread)}" if summary.seeds > 1 else "")
        missing = f" ({summary.seeds} of {len(study.seeds)} seeds)" * (summary.seeds < len(study.seeds))
        rows.append([markdown_text(summary.name) + missing, _points(summary.val), test, _points(summary.test_last)])
        rows[-1].append(_gain_text(summary.gain))
        if gains:
            rows[-1].append(_gain_text(gains.get(summary.name)))
        if known:
            rows[-1].append(f"{known[summary.name]:g}" if summary.name in known else "")
    header = ["objective", "validation", "test", "test, last epoch", "difference from BCE"]
    return markdown_table(header + [f"from {markdown_text(against)}"] * bool(gains) + ["published"] * bool(known), rows)


def _label_tables(standings: Standings) -> list[str]:
    """Return the mean test value of each label and objective, if there are many labels."""
    if not standings.label_rows:
        return []
    rows = pd.DataFrame(standings.label_rows, columns=list(LABEL_COLUMNS))
    means = rows.pivot_table("test_tpauc", "label", "objective", sort=False, dropna=False)
    means = means.sort_values(means.columns[0])
    cells = [[markdown_text(label), *map(_points, values)] for label, values in means.iterrows()]
    table = markdown_table(["label", *map(markdown_text, means.columns)], cells)
    return ["The test value of each label, worst first. results-labels.csv has those of each seed.", table]


def markdown(all_standings: Sequence[Standings], published: Published, against: str | None = None) -> str:
    """Return a section for each data set and region."""
    sections = []
    for standings in all_standings:
        sections += [
            f"## {markdown_text(_title(standings))}",
            _table(standings, published, against),
            _method(standings),
        ]
        sections += map(markdown_text, [verdict(standings), *_reference_verdict(standings)])
        sections += _label_tables(standings)
    note = _NOTE.format(100 * all_standings[0].study.spec.evaluation.confidence)
    return "\n\n".join([note, *sections]) + "\n"


def comparison_figure(all_standings: Sequence[Standings]) -> Figure:
    """Draw each seed's test value beside the paired differences from BCE, in a row for each data set and region."""
    height = 1.2 + 0.35 * (len(all_standings[0].study.candidates) + len(all_standings[0].reference_summaries()))
    figure = Figure(figsize=(10, height * len(all_standings)), layout="constrained")
    for standings, (values, gains) in zip(
        all_standings, figure.subplots(len(all_standings), 2, sharey="row", squeeze=False), strict=True
    ):
        references, winner = standings.reference_summaries(), standings.winner()
        summaries = standings.summaries() + references
        gains.axvline(0, color="grey", linewidth=1)
        for place, summary in enumerate(summaries):
            if winner and winner[0].name == summary.name:
                colour = "#009e73"
            else:
                colour = "black"
            if place >= len(summaries) - len(references):
                colour = "grey"
            tests = [100 * value for value in standings.test_values(summary.name)]
            values.plot(tests, [place] * len(tests), "o", color=colour, alpha=0.3, markersize=5)
            values.plot(100 * summary.test, place, "|", color=colour, markersize=16, markeredgewidth=2)
            if summary.gain:
                mean, low, high = (100 * value for value in summary.gain)
                gains.errorbar(mean, place, xerr=[[mean - low], [high - mean]], fmt="o", color=colour, capsize=3)
        values.set_yticks(range(len(summaries)), [plot_label(summary.name) for summary in summaries])
        values.set(title=plot_label(_title(standings), 70), ylim=(len(summaries) - 0.5, -0.5))
        values.set(xlabel="test TPAUC × 100: each seed, and the mean")
        gains.set(
            title="green: chosen on validation data" + "; grey: references" * bool(references),
            xlabel=f"difference from {BASELINE.upper()}, with its interval",
        )
    return figure
