"""Following a threshold's errors in their order of arrival, and what ``monitor`` returns of them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lightning_tpauc.evaluation._cases import Cases
from lightning_tpauc.evaluation._plot import plot_label
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.functional._evidence import Bets, LimitName
from lightning_tpauc.functional._labels import UNNAMED, column_name

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


_DRAWN_POINTS, _LOGGED_POINTS, _MOST_DRAWN = 2000, 200, 10
_DECADES_DRAWN = 6  # above the level of an alarm


class Alarm(NamedTuple):
    """A limit that has been broken.

    Attributes:
        limit: "tpr" or "fpr".
        index: The place, counted from 0, of the case with which that was shown. With ``time``, places are
            in the order of that.
        since: The place of the case from which on it was probably broken.
        label: Among many labels, the one that it is for.
        subgroup: The subgroup that it is for, unless it is for all cases.
    """

    limit: LimitName
    index: int  # type: ignore[assignment]
    since: int
    label: str | None = None
    subgroup: str | None = None


@dataclass(frozen=True, eq=False)
class Watch:
    """One limit, over some cases.

    Attributes:
        allowed: The share of errors that the limit allows.
        risk: The chance of a false alarm that this limit may take.
    """

    limit: LimitName
    label: str | None
    subgroup: str | None
    allowed: float
    cases: Cases
    risk: float

    @cached_property
    def _bets(self) -> tuple[Bets, np.ndarray, np.ndarray]:
        return self.cases.bets(self.limit, self.allowed)

    @property
    def places(self) -> np.ndarray:
        """Those of the cases after which the evidence is read."""
        return self._bets[2]

    @cached_property
    def log_evidence(self) -> np.ndarray:
        return self._bets[0].log_evidence()

    @cached_property
    def alarm(self) -> Alarm | None:
        reached = np.flatnonzero(self.log_evidence >= -math.log(self.risk))
        if not len(reached):
            return None
        bets, firsts, lasts = self._bets
        since = firsts[bets.likeliest_start(reached[0])]
        return Alarm(self.limit, int(lasts[reached[0]]), int(since), self.label, self.subgroup)

    @cached_property
    def is_blind(self) -> bool:
        """Whether the outcomes that wait may hide a break."""
        return self.alarm is None and self.cases.may_hide_a_break(self.limit, self.allowed, -math.log(self.risk))

    def rate(self, since: int = 0) -> float:
        """Return the TPR or the FPR of the cases from a place on."""
        return self.cases.part(self.cases.places >= since).rate(self.limit)

    @property
    def bound(self) -> float:
        """The limit, as a TPR or an FPR."""
        if self.limit == "tpr":
            return 1 - self.allowed
        return self.allowed


def why_nothing_is_watched(cases: Cases) -> str | None:
    """Say why neither rate can be estimated, if that is so."""
    if not len(cases.flags):
        return None
    if np.isnan(cases.outcomes).all():
        return (
            f"No case has an outcome yet, so neither the TPR nor the FPR can be estimated. {len(cases.flags):,} wait."
        )
    if cases.flags.all():
        return (
            "Only flagged cases are given, so neither the TPR nor the FPR can be estimated. Give the others too, with "
            "or without an outcome. If these are all the cases, the threshold flags every one."
        )
    return None


def _title(watch: Watch) -> str:
    sign = ">=" if watch.limit == "tpr" else "<="
    names = [printable(name) for name in (watch.label, watch.subgroup) if name is not None]
    return ": ".join([*names, f"{watch.limit.upper()} {sign} {watch.bound:g}"])


def _thinned(watch: Watch, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some places and the base-10 logarithm of the evidence, at the peak of each stretch."""
    values = watch.log_evidence / math.log(10)
    stretches = np.array_split(np.arange(len(values)), max(1, min(points, len(values))))
    peaks = [stretch[values[stretch].argmax()] for stretch in stretches if len(stretch)]
    return watch.places[peaks], values[peaks]


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring:
    """The result of ``monitor``, which says whether a threshold has broken its TPR or FPR limit.

    ``str(result)`` explains the result in words.

    Attributes:
        confidence: The chance that no false alarm is ever raised.

    Examples:
        >>> from lightning_tpauc import monitor
        >>> found = monitor([0, 0, 0, 1] * 25, [0] * 100, threshold=0.5, min_tpr=0, max_fpr=0.3)
        >>> found.alarm is None, found.to_frame().rate.tolist()
        (True, [0.25])
    """

    _watches: list[Watch]
    _without_watch: dict[str, str]
    confidence: float
    _times: np.ndarray | None  # of each place

    @property
    def unwatched(self) -> dict[str, str]:
        """A dict from the name of each label with a limit that is not watched to the reason. A lone label is ""."""
        reasons = dict(self._without_watch)
        for label in dict.fromkeys(watch.label for watch in self._watches if watch.is_blind):
            titles = [_title(watch) for watch in self._watches if watch.is_blind and watch.label == label]
            reasons[label or UNNAMED] = (
                f"So many outcomes are not known that a break of {' or of '.join(titles)} would not be seen. If only a "
                "random audit of the cases without a flag gets an outcome, give its `audit_rate`."
            )
        return reasons

    def _name_of(self, place: int) -> str:
        if self._times is None:
            return f"sample {place:,}"
        if self._times.dtype.kind != "M":
            return f"time {self._times[place]}".removesuffix(".0")
        return str(self._times[place].astype("datetime64[s]")).replace("T", " ").removesuffix(" 00:00:00")

    @property
    def alarms(self) -> list[Alarm]:
        """One alarm for each limit that has been broken, with the earliest first."""
        return sorted(filter(None, (watch.alarm for watch in self._watches)), key=lambda alarm: alarm.index)

    @property
    def alarm(self) -> Alarm | None:
        """The earliest alarm, or None if no limit has been broken.

        An alarm has the broken ``limit``, the ``index`` of the sample at which the alarm was raised, the sample
        ``since`` which the limit is estimated to be broken, and any ``label`` and ``subgroup``.
        """
        return next(iter(self.alarms), None)

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with a row for each limit: the outcomes seen, their rate, the evidence and any alarm.

        ``waiting`` counts the outcomes that are still to come, and ``rate_low`` and ``rate_high`` are the ends of the
        range that they leave. ``watched`` is False if they may hide a break.
        """
        import pandas as pd

        columns = ["label", "subgroup", "limit", "bound", "outcomes", "rate", "waiting", "rate_low", "rate_high"]
        columns += ["watched", "log10_evidence", "index", "since", "rate_since"]
        rows = []
        for watch in self._watches:
            alarm, cases = watch.alarm, watch.cases
            evidence = np.append(0, watch.log_evidence)[-1] / math.log(10)
            broken = (None, None, math.nan) if alarm is None else (alarm.index, alarm.since, watch.rate(alarm.since))
            row = [watch.label, watch.subgroup, watch.limit, watch.bound, cases.known(watch.limit), watch.rate()]
            rows.append(
                [
                    *row,
                    round(cases.waiting.sum()),
                    *cases.rate_range(watch.limit),
                    not watch.is_blind,
                    evidence,
                    *broken,
                ]
            )
        return pd.DataFrame(rows, columns=columns).astype({"index": "Int64", "since": "Int64"})

    def _sentence(self, watch: Watch, names: Any) -> str:
        if watch.alarm is None:
            cases, name, rate = watch.cases, watch.limit.upper(), watch.rate()
            kind = "positives" if watch.limit == "tpr" else "negatives"
            if cases.groups is not None:
                kind = f"visits with {kind}"
            finding = "NOT WATCHED" if watch.is_blind else "no alarm"
            text = f"{_title(watch)}: {finding}, after {cases.known(watch.limit):,} {kind}."
            if not math.isnan(rate):
                text += f" The {name} is {'about ' * bool(np.isnan(cases.outcomes).any())}{rate:.3f}."
            if cases.waiting.any():
                low, high = cases.rate_range(watch.limit)
                text += f" {round(cases.waiting.sum()):,} outcomes wait, so it can lie from {low:.3f} to {high:.3f}."
            return text
        _, index, since, *_ = watch.alarm
        return (
            f"{_title(watch)}: BROKEN from about {names(since)}, as was shown at {names(index)}. Since then the "
            f"{watch.limit.upper()} is {watch.rate(since):.3f}."
        )

    def in_words(self, names: object = None) -> str:
        """Describe the result in words. ``names`` is a function from a sample's position to text, such as its date."""
        names = names or self._name_of
        lines = [self._sentence(watch, names) for watch in sorted(self._watches, key=lambda each: not each.alarm)]
        lines += [why if label == UNNAMED else f"{printable(label)}: {why}" for label, why in self.unwatched.items()]
        waiting = max((round(watch.cases.waiting.sum()) for watch in self._watches if watch.alarm), default=0)
        if waiting:
            lines.append(f"{waiting:,} outcomes wait, and are taken in the model's favour.")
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
        watches = [watch for watch in self._watches if len(watch.places)]
        watches = sorted(watches, key=lambda watch: -watch.log_evidence.max().item())[:_MOST_DRAWN]
        levels = sorted({-math.log10(watch.risk) for watch in watches})
        top = max(levels, default=0) + _DECADES_DRAWN
        at: Any = np.asarray if self._times is None else self._times.take
        for watch in watches:
            places, values = _thinned(watch, _DRAWN_POINTS)
            places = at(places)
            name = plot_label(_title(watch).replace(">=", "≥").replace("<=", "≤"))
            colour = ax.plot(places, values.clip(max=top), linewidth=1.2, label=name)[0].get_color()
            if watch.alarm is not None:
                ax.axvspan(at(watch.alarm.since), at(watch.alarm.index), color=colour, alpha=0.15, linewidth=0)
                ax.plot(at(watch.alarm.index), -math.log10(watch.risk), "o", color=colour)
        for place, level in enumerate(levels):
            ax.axhline(level, color="black", linestyle="--", linewidth=0.8, label="_" if place else "alarm")
        ax.set(
            xlabel="cases, in their order of arrival" if self._times is None else "time",
            ylabel="evidence that the limit is broken (log₁₀)",
        )
        if watches and self._times is not None and self._times.dtype.kind == "M":
            from matplotlib.dates import ConciseDateFormatter

            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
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
            if watch.subgroup is not None:
                name += f"_in_{watch.subgroup}"
            for place, value in zip(*_thinned(watch, _LOGGED_POINTS), strict=True):
                rows.setdefault(int(place), {})[f"{name}_log10_evidence"] = float(value)
            run.summary.update({name: watch.rate(), f"{name}_broken_since": watch.alarm and watch.alarm.since})
        for place in sorted(rows):
            run.log({"monitor/sample": place} | rows[place])
        run.summary.update({"monitor/alarms": len(self.alarms), "monitor/unwatched": len(self.unwatched)})
