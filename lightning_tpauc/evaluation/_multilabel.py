"""What ``evaluate`` returns for many labels: each label's own evaluation, and their mean."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from typing_extensions import Self

from lightning_tpauc._types import State
from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._guarantee import Guarantee
from lightning_tpauc.evaluation._plot import plot_label
from lightning_tpauc.evaluation._summary import Facts, Summary, TextTable, rendered, results_frame
from lightning_tpauc.evaluation._words import printable, rate_text, region_text, threshold_text
from lightning_tpauc.functional._bootstrap import Problem
from lightning_tpauc.functional._labels import UNNAMED, Regions, by_label
from lightning_tpauc.functional._rates import Rate, resampled_test
from lightning_tpauc.functional._statistics import Comparison, Estimate, macro_estimate

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_NAMED = 8
_SHORTFALLS = {
    None: "yes",
    "chosen": "no: only chosen",
    "model": "no: model too weak",
    "samples": "no: too few samples",
    "threshold": "no, but another is",
}
_INCHES_FOR_A_LABEL, _MOST_TICKS = 0.19, 200
_MARKS = {
    "threshold certified": ("#009e73", "o"),
    "not certified": ("#d55e00", "s"),
    "left out of the mean": ("grey", "x"),
}


def listed(names: list[str]) -> str:
    """Name some labels, and count the rest."""
    if len(names) > _MOST_NAMED:
        more = f" and {len(names) - _MOST_NAMED} more"
    else:
        more = ""
    return ", ".join(map(printable, names[:_MOST_NAMED])) + more


@dataclass(frozen=True, eq=False, repr=False)
class MultilabelEvaluation:
    """The result of ``evaluate(..., task="multilabel")``: an evaluation of each label, and their mean.

    Attributes:
        labels: A dict from each label's name to its ``Evaluation``, which covers the rows where that label was
            measured.

    Examples:
        >>> from lightning_tpauc import evaluate
        >>> preds = [[row, -row] for row in range(100)]
        >>> target = [[row >= 60, row < 30 if row % 10 else float("nan")] for row in range(100)]
        >>> result = evaluate(preds, target, task="multilabel", labels=["a", "b"], min_tpr=0.6, max_fpr=0.4)
        >>> result.tpauc, result.labels["b"].counts
        (1.0, (27, 63))
    """

    labels: dict[str, Evaluation]
    regions: Regions
    measured: Tensor  # a mask of the shape (rows, labels)
    row_units: Tensor  # each row's number among the independent units

    @property
    def _first(self) -> Evaluation:
        return next(iter(self.labels.values()))

    @property
    def confidence(self) -> float:
        """The confidence level of every interval, and of the guarantees."""
        return self._first.confidence

    @property
    def aggregate(self) -> str | None:
        """How the scores of each group were joined, "max" or "mean", or None if they were not."""
        return self._first.aggregate

    @property
    def sample_name(self) -> str:
        return self._first.sample_name

    @property
    def chose_model(self) -> bool | None:
        return self._first.chose_model

    @property
    def seen(self) -> int:
        return self._first.seen

    @cached_property
    def left_out(self) -> list[str]:
        """The labels that the mean leaves out: those that you named, and those that are too rare for their region."""
        return [name for name, each in self.labels.items() if each.shortage or not self.regions.counts_in_mean(name)]

    @cached_property
    def _in_mean(self) -> dict[str, Evaluation]:
        return {name: each for name, each in self.labels.items() if name not in self.left_out}

    @property
    def shortage(self) -> str | None:
        """A message that says what is missing if no label is left for the mean, or else None."""
        if self._in_mean:
            return None
        return "no label that counts has enough positives and negatives for its region"

    @property
    def tpauc(self) -> float:
        """The mean two-way partial AUC over the labels, in which every label counts equally."""
        if self.shortage:
            return math.nan
        return fmean(each.tpauc for each in self._in_mean.values())

    @property
    def signed(self) -> float:
        """The mean of the labels' signed two-way partial AUCs."""
        if self.shortage:
            return math.nan
        return fmean(each.signed for each in self._in_mean.values())

    @cached_property
    def _estimate(self) -> Estimate:
        parts = []
        for place, (name, each) in enumerate(self.labels.items()):
            if name in self._in_mean:
                units = self.row_units[self.measured[:, place]][each.rows.samples.counts_mask()]
                if each.aggregate:
                    units = units.unique()
                parts.append(Problem(each.scores.counted, units, each.region))
        _, confidence, resamples, seed = self._first.scores.resampling
        intervals = [each.scores.estimate.interval for each in self._in_mean.values()]
        return macro_estimate(parts, intervals, confidence, resamples, seed)

    @property
    def low(self) -> float:
        """The lower end of the mean's confidence interval, for which whole rows or groups are resampled."""
        return self._estimate.interval.low.item()

    @property
    def high(self) -> float:
        """The upper end of the mean's confidence interval."""
        return self._estimate.interval.high.item()

    def _with_each(self, change: Callable[[str, Evaluation], Evaluation]) -> Self:
        return replace(self, labels={name: change(name, each) for name, each in self.labels.items()})

    def deploying(self, deployed: Mapping[str, Guarantee], calibrations: Mapping[str, Calibration]) -> Self:
        """Return the same evaluation at a run's thresholds."""
        return self._with_each(lambda name, each: each.deploying(deployed[name], calibrations.get(name)))

    def of_samples(self, name: str, chose_model: bool | None, seen: int = 0) -> Self:
        """Return the same evaluation, told which samples it is of."""
        return self._with_each(lambda _, each: each.of_samples(name, chose_model, seen))

    @cached_property
    def rows(self) -> Self:
        """The evaluation of the individual rows before ``aggregate`` joined them, or else this same evaluation."""
        if not self.aggregate:
            return self
        return self._with_each(lambda _, each: each.rows)

    def versus(self, other: "MultilabelEvaluation") -> Comparison:
        """Compare this model's mean with another model's mean on the same samples, by the paired bootstrap."""
        is_same = (
            isinstance(other, MultilabelEvaluation)
            and self.regions == other.regions
            and self.measured.equal(other.measured)
        )
        if not is_same or not self.row_units.equal(other.row_units):
            raise ValueError("Two evaluations can be compared only with the same labels, regions, samples and groups.")
        for name, each in self.labels.items():
            each.check_same_samples(other.labels[name])
        if self._first.scores.resampling != other._first.scores.resampling:
            raise ValueError("Evaluate both models with the same `confidence`, `resamples` and `seed`.")
        difference = torch.tensor(self.tpauc - other.tpauc, dtype=torch.float64)
        if self.shortage:
            return Comparison(difference, difference, difference, difference)
        # One seed gives both the same resamples.
        return Comparison(difference, *resampled_test(self._estimate.draws - other._estimate.draws, self.confidence))

    @property
    def worst_first(self) -> dict[str, Evaluation]:
        """Return the labels in rising order of their values. Those that have none come last."""
        return dict(sorted(self.labels.items(), key=lambda item: math.inf if item[1].shortage else item[1].signed))

    @property
    def cautions(self) -> list[str]:
        """Messages about labels whose scores look wrong, or whose intervals may be unreliable."""
        labels = self.labels.items()
        found = [f"{printable(name)}: {oddity}" for name, each in labels for oddity in each.scores.oddities]
        if found[_MOST_NAMED:]:
            found[_MOST_NAMED:] = [
                f"There are {len(found) - _MOST_NAMED} more such cautions, in the labels' own results."
            ]
        if rare := [name for name, each in labels if each.shortage]:
            found.append(f"Too rare for the region, and so left out of the mean: {listed(rare)}.")
        unsure = [name for name, each in labels if not each.shortage and each.scores.estimate.cautions]
        if unsure:
            found.append(
                f"The intervals of {listed(unsure)} are made wide, to be safe. The usual ones need 100 positives, and "
                "a value that is not near 0 or 1."
            )
        return found

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each label's two-way partial AUC with its interval, worst first, and return the axes.

        Args:
            ax: Where to draw, by default in a new pyplot figure.
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=labels_plot_size(self), layout="constrained")[1]
        draw_labels(self, ax)
        return ax

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with a row for each label, and one for each of its subgroups."""
        import pandas as pd

        frames = []
        for name, each in self.labels.items():
            frame = results_frame(each)
            frame.insert(0, "label", name)
            is_whole = frame.index == 0
            certified, in_mean = is_whole & each.guarantee.certified, is_whole & (name not in self.left_out)
            frames.append(frame.assign(certified=certified, in_mean=in_mean))
        return pd.concat(frames, ignore_index=True)

    def summary(self) -> Summary:
        """Return the results in words, as the commands and the report show them, and as ``numbers``."""
        return _LabelsSummary(self)

    def _repr_html_(self) -> str:
        return rendered("notebook.html", summary=self.summary())

    def __repr__(self) -> str:
        values = f"tpauc={self.tpauc:.4f}, low={self.low:.4f}, high={self.high:.4f}, labels={len(self.labels)}"
        return f"MultilabelEvaluation({values}{f', left_out={self.left_out}' if self.left_out else ''})"


AnyEvaluation = Evaluation | MultilabelEvaluation


def each_label(result: AnyEvaluation) -> Mapping[str, Evaluation]:
    """Return the evaluation of each label. A binary problem has one, without a name."""
    if isinstance(result, MultilabelEvaluation):
        return result.labels
    return by_label(result)


def deployed_on(
    result: AnyEvaluation, guarantees: Mapping[str, Guarantee], calibrations: Mapping[str, Calibration]
) -> AnyEvaluation:
    """Return the same evaluation at a run's thresholds, and with its calibrations."""
    if isinstance(result, MultilabelEvaluation):
        return result.deploying(guarantees, calibrations)
    return result.deploying(guarantees[UNNAMED], calibrations.get(UNNAMED))


def _cells(each: Evaluation) -> list[str]:
    if each.shortage:
        value = "too few samples"
    else:
        value = rate_text(Rate(each.tpauc, each.low, each.high))
    rates, threshold = each.rates, ["none", "", ""]
    if rates is not None:
        threshold = [threshold_text(rates.threshold)]
        threshold += ["" if math.isnan(rate.value) else f"{rate.value:.3f}" for rate in (rates.tpr, rates.fpr)]
    certified = _SHORTFALLS.get(each.verdict.shortfall, "no")
    if each.verdict.blocking_subgroup is not None:
        certified += f" (subgroup {printable(each.verdict.blocking_subgroup)})"
    return [*(f"{count:,.12g}" for count in each.counts), value, *threshold, certified]


class _LabelsSummary(Summary):
    """That of the mean, with a row for each label."""

    value_name = "Mean TPAUC"
    picture = "Each label's TPAUC with its interval, worst first"
    key = (
        "TPR is the share of a label's positives that its threshold flags, and FPR the share of its negatives. "
        "Brackets hold confidence intervals."
    )
    result: MultilabelEvaluation  # type: ignore[assignment]
    curve: Facts = {}  # the parts that only a single label has
    confusion: dict[str, TextTable] = {}
    oddities: list[str] = []

    def __init__(self, result: MultilabelEvaluation) -> None:
        self.result = result
        self.labels = {printable(name): each.summary() for name, each in result.worst_first.items()}

    @property
    def meets_limits(self) -> bool:
        return all(each.meets_limits or each.result.rates is None for each in self.labels.values())

    @property
    def guarantees(self) -> dict[str, Guarantee]:
        return {name: each.verdict for name, each in self.result.labels.items()}

    @property
    def basis(self) -> Facts:
        result = self.result
        if result.aggregate:
            samples = f"{len(result.row_units.unique()):,} groups"
        else:
            samples = f"{len(result.measured):,} samples"
        if result.seen:
            samples += f", without {result.seen:,} samples that shaped the model"
        regions = result.regions
        return {"Region": region_text(regions.first) if regions.are_alike else "each label's own", "Samples": samples}

    @property
    def facts(self) -> Facts:
        result = self.result
        facts = {"Labels in the mean": f"{len(result.labels) - len(result.left_out)} of {len(result.labels)}"}
        if result.left_out:
            facts["Left out of the mean"] = listed(result.left_out)
        return facts

    @property
    def tables(self) -> dict[str, TextTable]:
        header, rows = ["label", "positives", "negatives", "TPAUC", "threshold", "TPR", "FPR", "certified"], []
        are_alike = self.result.regions.are_alike
        if not are_alike:
            header.append("region")
        for name, each in self.result.worst_first.items():
            rows.append([printable(name), *_cells(each)])
            if not are_alike:
                rows[-1].append(region_text(each.region))
        return {"Labels, worst first": (header, rows)}

    @property
    def notes(self) -> list[str]:
        notes = []
        for label, each in self.labels.items():
            for name, text in each.at_prevalence.items():
                notes.append(f"{label}: {name}: {text}")
                if each.result.verdict.certified:
                    notes.append(each.verdict)
        return notes

    @property
    def numbers(self) -> State:
        result = self.result
        mean: State = {"tpauc": result.tpauc, "low": result.low, "high": result.high, "tpauc_signed": result.signed}
        labels = {name: each.summary().numbers for name, each in result.labels.items()}
        mean |= {"standing": self.standing, "verdict": self.verdict}
        return mean | {"left_out": result.left_out, "warnings": self.cautions, "labels": labels}


def labels_plot_size(result: MultilabelEvaluation) -> tuple[float, float]:
    """Return the width and the height, in inches, at which every label's name can be read."""
    return 7.0, 1.7 + _INCHES_FOR_A_LABEL * min(len(result.labels), _MOST_TICKS)


def draw_labels(result: MultilabelEvaluation, axes: "Axes") -> None:
    """Draw a row for each label, with the worst at the top, and the mean behind them."""
    labels = result.worst_first
    if not result.shortage:
        axes.axvspan(result.low, result.high, color="grey", alpha=0.2, linewidth=0)
        name = f"mean {result.tpauc:.3f} ({result.low:.3f}–{result.high:.3f})"
        axes.axvline(result.tpauc, color="black", linewidth=1, label=name)
    rows: dict[str, list[tuple[float, ...]]] = {kind: [] for kind in _MARKS}
    for place, (name, each) in enumerate(labels.items()):
        if each.shortage:
            axes.text(0.01, place, "too few samples", va="center", color="grey", fontsize="small")
            continue
        kind = "threshold certified" if each.verdict.certified else "not certified"
        rows["left out of the mean" if name in result.left_out else kind].append(
            (place, each.tpauc, each.low, each.high)
        )
    for kind, (colour, marker) in _MARKS.items():
        if rows[kind]:
            places, values, lows, highs = zip(*rows[kind], strict=True)
            axes.hlines(places, lows, highs, color=colour, linewidth=1.4)
            axes.plot(values, places, marker, color=colour, markersize=4.5, label=kind)
    if len(labels) <= _MOST_TICKS:
        axes.set_yticks(range(len(labels)), [plot_label(name, 32) for name in labels], fontsize="small")
    else:
        axes.set_ylabel("labels, worst first")
    interval = f"TPAUC with its {100 * result.confidence:g}% interval"
    axes.set(xlabel=interval, xlim=(-0.02, 1.02), ylim=(len(labels) - 0.4, -0.6))
    axes.grid(axis="x", linewidth=0.4)
    axes.legend(fontsize="small", frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
