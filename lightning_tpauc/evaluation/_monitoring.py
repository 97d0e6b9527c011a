"""Following a threshold's errors in their order of arrival, and what ``monitor`` returns of them."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.evaluation._plot import plot_label
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.functional._evidence import likeliest_start, log_evidence
from lightning_tpauc.functional._inputs import IGNORED
from lightning_tpauc.functional._labels import UNNAMED, column_name
from lightning_tpauc.functional._region import Region

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


LimitName = Literal["tpr", "fpr"]

_SIGNIFICANT, _UNEQUAL = 4.0, 0.9  # in standard errors, and as the ratio of two shares of known outcomes
_LEAST_USED, _MANY_ROWS = 0.1, 200  # the share of so many rows that groups should leave

_DRAWN_POINTS, _LOGGED_POINTS, _MOST_DRAWN = 2000, 200, 10
_DECADES_DRAWN = 6  # above the level of an alarm


class Alarm(NamedTuple):
    """A limit that has been broken.

    Attributes:
        limit: "tpr" or "fpr".
        index: The place, counted from 0, of the sample with which that was shown.
        since: The place of the sample from which on it was probably broken.
        label: Among many labels, the one that it is for.
    """

    limit: LimitName
    index: int  # type: ignore[assignment]
    since: int
    label: str | None = None


@dataclass(frozen=True, eq=False)
class Watch:
    """The observations of one limit. An observation is one outcome of its class, or one group's.

    Attributes:
        allowed: The share of errors that the limit allows.
        errors: Each observation's share of errors.
        firsts: The place of each one's first sample.
        lasts: That of its last.
        risk: The chance of a false alarm that this limit may take.
    """

    limit: LimitName
    label: str | None
    allowed: float
    errors: Tensor
    firsts: Tensor
    lasts: Tensor
    risk: float

    @cached_property
    def log_evidence(self) -> Tensor:
        return log_evidence(self.errors, self.allowed)

    @cached_property
    def alarm(self) -> Alarm | None:
        reached = (self.log_evidence >= -math.log(self.risk)).nonzero()
        if not len(reached):
            return None
        place = int(reached[0])
        start = likeliest_start(self.errors[: place + 1], self.allowed)
        return Alarm(self.limit, int(self.lasts[place]), int(self.firsts[start]), self.label)

    def rate(self, since: int = 0) -> float:
        """Return the TPR or the FPR of the samples from a place on."""
        share = self.errors[self.firsts >= since].mean().item()
        return 1 - share if self.limit == "tpr" else share

    @property
    def bound(self) -> float:
        """The limit, as a TPR or an FPR."""
        if self.limit == "tpr":
            return 1 - self.allowed
        return self.allowed


def _first_runs(errors: Tensor, places: Tensor, units: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the first place and the last of each group's first unbroken run.

    Rows that come later cannot change these, so every later look sees the same past. The last run may still grow.
    """
    of_runs, sizes = units.unique_consecutive(return_counts=True)
    ends = sizes.cumsum(0)
    kept = torch.from_numpy(np.sort(np.unique(of_runs[:-1].numpy(), return_index=True)[1]))
    totals = torch.nn.functional.pad(errors.cumsum(0), (1, 0))
    means = (totals[ends] - totals[ends - sizes]) / sizes
    return means[kept], places[(ends - sizes)[kept]], places[ends[kept] - 1]


def _leaves_most_out(places: Tensor, firsts: Tensor, lasts: Tensor) -> bool:
    used = (torch.searchsorted(places, lasts) - torch.searchsorted(places, firsts) + 1).sum()
    return len(places) >= _MANY_ROWS and bool(used < _LEAST_USED * len(places))


def watches_of(
    called: Tensor, labels: Tensor, places: Tensor, units: Tensor | None, region: Region, risk: float, label: str | None
) -> list[Watch]:
    """Return a watch for each real limit, which share the ``risk``. The samples stand at ``places``."""
    sides: list[tuple[LimitName, Tensor, Tensor, float]] = [
        ("tpr", labels == 1, ~called, float(region.alpha)),
        ("fpr", labels < 1, called, float(region.beta)),
    ]
    watches = []
    for (limit, members, is_error, allowed), binds in zip(sides, region.binds, strict=True):
        errors, own = is_error[members].double(), places[members]
        if units is None:
            observed = (errors, own, own)
        else:
            observed = _first_runs(errors, own, units[members])
        if units is not None and _leaves_most_out(own, *observed[1:]):
            warnings.warn(
                "Most rows are left out, because their groups are interleaved and a group counts only by its first "
                "unbroken run of rows. Name as groups only what comes in one burst, such as a visit or a day.",
                stacklevel=3,
            )
        if binds:
            watches.append(Watch(limit, label, allowed, *observed, risk / sum(region.binds)))
    return watches


def bias_of_outcomes(called: Tensor, labels: Tensor) -> str | None:
    """Say why no rate can be estimated, if there is no outcome or having one depends on having been flagged."""
    known = labels != IGNORED
    if not known.any():
        return "No case has an outcome yet, so neither the TPR nor the FPR can be estimated."
    # The latest cases are still waiting for theirs. After a drift more of them are flagged, which is no bias.
    settled = int(known.nonzero()[-1]) + 1
    known, called = known[:settled], called[:settled]
    cure = "Follow up a random sample of all cases, whether flagged or not, and give only those."
    if called[known].all():
        if called.all() and known.all() and settled == len(labels):
            cure += " If these are all the cases, the threshold flags every one."
        return f"Only flagged cases have an outcome, so neither the TPR nor the FPR can be estimated. {cure}"
    if called.all() or not called.any():
        return None
    share = known.double().mean().item()
    of_flagged, of_others = (known[side].double().mean().item() for side in (called, ~called))
    error = math.sqrt(share * (1 - share) * (1 / int(called.sum()) + 1 / int((~called).sum())))
    low, high = sorted((of_flagged, of_others))
    if high - low <= _SIGNIFICANT * error or low >= _UNEQUAL * high:
        return None
    return (
        f"{of_flagged:.0%} of the flagged cases have an outcome and {of_others:.0%} of the others, so neither the TPR "
        f"nor the FPR can be estimated. {cure}"
    )


def _title(watch: Watch) -> str:
    if watch.limit == "tpr":
        limit = f"TPR >= {watch.bound:g}"
    else:
        limit = f"FPR <= {watch.bound:g}"
    if watch.label is None:
        return limit
    return f"{printable(watch.label)}: {limit}"


def _thinned(watch: Watch, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some places and the base-10 logarithm of the evidence, at the peak of each stretch."""
    values = watch.log_evidence.numpy() / math.log(10)
    stretches = np.array_split(np.arange(len(values)), max(1, min(points, len(values))))
    peaks = [stretch[values[stretch].argmax()] for stretch in stretches if len(stretch)]
    return watch.lasts.numpy()[peaks], values[peaks]


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring:
    """The result of ``monitor``, which says whether a threshold has broken its TPR or FPR limit.

    ``str(result)`` explains the result in words.

    Attributes:
        unwatched: A dict from the name of each label that could not be monitored to the reason. A binary problem has
            the name "".
        confidence: The chance that no false alarm is ever raised.

    Examples:
        >>> from lightning_tpauc import monitor
        >>> found = monitor([0, 0, 0, 1] * 25, [0] * 100, threshold=0.5, min_tpr=0, max_fpr=0.3)
        >>> found.alarm is None, found.to_frame().rate.tolist()
        (True, [0.25])
    """

    _watches: list[Watch]
    unwatched: dict[str, str]
    confidence: float
    _grouped: bool

    @property
    def alarms(self) -> list[Alarm]:
        """One alarm for each limit that has been broken, with the earliest first."""
        return sorted(filter(None, (watch.alarm for watch in self._watches)), key=lambda alarm: alarm.index)

    @property
    def alarm(self) -> Alarm | None:
        """The earliest alarm, or None if no limit has been broken.

        An alarm has the broken ``limit``, the ``index`` of the sample at which the alarm was raised, the sample
        ``since`` which the limit is estimated to be broken, and the ``label`` if there are several.
        """
        return next(iter(self.alarms), None)

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with a row for each limit: the outcomes seen, their rate, the evidence and any alarm."""
        import pandas as pd

        columns = ["label", "limit", "bound", "outcomes", "rate", "log10_evidence", "index", "since", "rate_since"]
        rows = []
        for watch in self._watches:
            alarm = watch.alarm
            evidence = watch.log_evidence[-1].item() / math.log(10) if len(watch.errors) else 0.0
            broken = (None, None, math.nan) if alarm is None else (alarm.index, alarm.since, watch.rate(alarm.since))
            rows.append([watch.label, watch.limit, watch.bound, len(watch.errors), watch.rate(), evidence, *broken])
        return pd.DataFrame(rows, columns=columns).astype({"index": "Int64", "since": "Int64"})

    def _sentence(self, watch: Watch, names: Any) -> str:
        kind = "positives" if watch.limit == "tpr" else "negatives"
        if self._grouped:
            seen = f"{len(watch.errors):,} groups with {kind}"
        else:
            seen = f"{len(watch.errors):,} {kind}"
        if watch.alarm is None:
            if len(watch.errors):
                rate = f" Their {watch.limit.upper()} is {watch.rate():.3f}."
            else:
                rate = ""
            return f"{_title(watch)}: no alarm, after {seen}.{rate}"
        _, index, since, _ = watch.alarm
        return (
            f"{_title(watch)}: BROKEN from about {names(since)}, as was shown at {names(index)}. Since then the "
            f"{watch.limit.upper()} is {watch.rate(since):.3f}."
        )

    def in_words(self, names: object = None) -> str:
        """Describe the result in words. ``names`` is a function from a sample's position to text, such as its date."""
        names = names or "sample {:,}".format
        lines = [self._sentence(watch, names) for watch in sorted(self._watches, key=lambda each: not each.alarm)]
        lines += [why if label == UNNAMED else f"{printable(label)}: {why}" for label, why in self.unwatched.items()]
        if self.alarms:
            risk = f"{100 * (1 - self.confidence):.6g}%"
            lines.append(f"While the limits hold, the chance of ever seeing an alarm is at most {risk}.")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.in_words()

    def __repr__(self) -> str:
        return f"Monitoring(alarm={self.alarm}" + (f", unwatched={self.unwatched})" if self.unwatched else ")")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the evidence that each limit is broken over time, and return the axes.

        If there are more than ten limits, the ten with the strongest evidence are drawn.

        Args:
            ax: Where to draw, by default in a new pyplot figure.
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=(7, 4), layout="constrained")[1]
        watches = [watch for watch in self._watches if len(watch.errors)]
        watches = sorted(watches, key=lambda watch: -watch.log_evidence.max().item())[:_MOST_DRAWN]
        levels = sorted({-math.log10(watch.risk) for watch in watches})
        top = max(levels, default=0) + _DECADES_DRAWN
        for watch in watches:
            places, values = _thinned(watch, _DRAWN_POINTS)
            name = plot_label(_title(watch).replace(">=", "≥").replace("<=", "≤"))
            colour = ax.plot(places, values.clip(max=top), linewidth=1.2, label=name)[0].get_color()
            if watch.alarm is not None:
                ax.axvspan(watch.alarm.since, watch.alarm.index, color=colour, alpha=0.15, linewidth=0)
                ax.plot(watch.alarm.index, -math.log10(watch.risk), "o", color=colour)
        for place, level in enumerate(levels):
            ax.axhline(level, color="black", linestyle="--", linewidth=0.8, label="_" if place else "alarm")
        ax.set(xlabel="samples, in their order of arrival", ylabel="evidence that the limit is broken (log₁₀)")
        if watches:
            ax.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        else:
            ax.text(0.5, 0.5, "no rate can be estimated", ha="center", transform=ax.transAxes)
        return ax

    def log(self, run: Any) -> None:
        """Log the result to Weights & Biases.

        Each limit's evidence is logged with ``monitor/sample`` as the x-axis. Its rate and any alarm go into the run's
        summary.

        Args:
            run: A run of wandb, such as ``wandb.init()`` returns.
        """
        run.define_metric("monitor/*", step_metric="monitor/sample")
        rows: dict[int, dict[str, float]] = {}
        for watch in self._watches:
            name = f"monitor/{column_name(watch.limit, watch.label or UNNAMED)}"
            for place, value in zip(*_thinned(watch, _LOGGED_POINTS), strict=True):
                rows.setdefault(int(place), {})[f"{name}_log10_evidence"] = float(value)
            run.summary.update({name: watch.rate(), f"{name}_broken_since": watch.alarm and watch.alarm.since})
        for place in sorted(rows):
            run.log({"monitor/sample": place} | rows[place])
        run.summary.update({"monitor/alarms": len(self.alarms), "monitor/unwatched": len(self.unwatched)})
