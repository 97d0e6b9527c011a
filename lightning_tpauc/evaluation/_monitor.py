"""Checking the outcomes that a threshold in service is watched on."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.evaluation._cases import Cases, check_audits
from lightning_tpauc.evaluation._evaluate import Aggregate, checked_threshold, label_names, matrix_of
from lightning_tpauc.evaluation._monitoring import Monitoring, Watch, why_nothing_is_watched
from lightning_tpauc.functional._checks import check_choice, check_open_share
from lightning_tpauc.functional._inputs import IGNORED, Samples, Task, check_aligned
from lightning_tpauc.functional._labels import UNNAMED, Limit, Regions, for_each_label
from lightning_tpauc.functional._operating_point import flagged
from lightning_tpauc.functional._pairing import columns_by_name
from lightning_tpauc.functional._units import (
    aggregated,
    as_one_column,
    members_of,
    missing_names,
    read_units,
    spread_groups,
    subgroup_names,
)

_Task = Literal["binary", "multilabel"]


def _as_column(values: object, role: str) -> Any:
    if hasattr(values, "to_frame"):
        return values.to_frame()
    column = values if isinstance(values, Tensor) else np.asarray(values)
    if column.shape[1:] not in ((), (1,)) or not column.ndim:
        raise ValueError(f'`{role}` needs one value for each sample. For many labels, give `task="multilabel"`.')
    return column.reshape(len(column), 1)


def _read(preds: object, target: object, names: list[str], ignore_index: int | None) -> Samples:
    if names == [UNNAMED]:
        preds, target = _as_column(preds, "preds"), _as_column(target, "target")
    task = Task("multilabel", num_labels=len(names), ignore_index=ignore_index)
    scores = matrix_of(preds, names, "preds")
    labels = task.read(scores, matrix_of(target, names, "target"), None, True).labels
    # Reading blanks the score of an unknown outcome, and here it matters whether that was flagged.
    return Samples(Task("multilabel", num_labels=len(names)).read(scores, labels == 1, None, True).scores, labels)


def _as_times(time: object, rows: int) -> np.ndarray:
    import pandas as pd

    times = pd.Series(spread_groups(time, rows, rows, "time")).infer_objects()
    if times.isna().any():
        raise ValueError(f"`time` is missing for case {times.isna().argmax():,}. Fill it in.")
    if times.dtype.kind in "iufm" or not rows:
        return times.to_numpy()
    try:
        return pd.to_datetime(times.astype(str), format="ISO8601", utc=True).dt.tz_localize(None).to_numpy()
    except ValueError:
        raise ValueError(f"`time` must hold numbers or dates such as 2025-01-31, got {times.iloc[0]!r:.60}.") from None


def _audits(audit_rate: Any, audited: Any, rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each case's chance of an audit, and whether it was drawn if that is known."""
    if audit_rate is None and audited is not None:
        raise ValueError("`audited` marks the cases of a random draw. Give its chance as `audit_rate`.")
    if np.ndim(audit_rate) == 0:
        chances = np.full(rows, 1.0 if audit_rate is None else float(audit_rate))
    else:
        chances = spread_groups(audit_rate, rows, rows, "audit_rate").astype(np.float64)
    if audited is None:
        return chances, None
    drawn = spread_groups(audited, rows, rows, "audited")
    if missing_names(drawn).any() or not np.isin(drawn, (0, 1)).all():
        raise ValueError("`audited` must be true or false for each case.")
    return chances, drawn.astype(bool)


def _whole_groups(samples: Samples, units: np.ndarray, how: Aggregate) -> Samples:
    """Give each case the score and the outcome of its group."""
    scores, labels, _ = aggregated(samples, torch.from_numpy(units), how)
    has_gap = torch.from_numpy(np.bincount(units, (samples.labels == IGNORED).numpy()) > 0)
    return Samples(scores[units], labels.masked_fill(has_gap & (labels != 1), IGNORED)[units])


def _cases_of(samples: Samples, threshold: float, arrivals: Cases) -> Cases:
    """Give one label's flags and outcomes to the ``arrivals``."""
    flags = flagged(samples.scores, threshold).numpy()
    chances = np.where(flags, 1.0, arrivals.chances)
    if not ((chances > 0) & (chances <= 1)).all():
        raise ValueError("`audit_rate` is a chance above 0 and up to 1, such as 0.1, for every case without a flag.")
    outcomes = np.where(samples.labels == IGNORED, np.nan, samples.labels == 1)
    drawn = None if arrivals.drawn is None else arrivals.drawn | (chances == 1)
    if drawn is not None:  # an outcome that came by itself, such as a complaint, is no part of the random sample
        outcomes[~drawn] = np.nan
    return replace(arrivals, flags=flags, outcomes=outcomes, chances=chances, drawn=drawn)


def _in_order(cases: Cases) -> np.ndarray:
    """Return an order by time in which nothing is left to the order that the cases were given in."""
    if cases.times is None:
        return cases.places
    keys = cases.drawn, cases.chances, cases.outcomes, cases.flags, cases.groups, cases.times
    return np.lexsort([key for key in keys if key is not None])


def monitor(
    preds: Any,
    target: Any,
    *,
    threshold: Limit,
    min_tpr: Limit,
    max_fpr: Limit,
    confidence: float = 0.95,
    audit_rate: Any = None,
    audited: Any = None,
    time: Any = None,
    groups: Any = None,
    by: Any = None,
    aggregate: Aggregate | None = None,
    task: _Task = "binary",
    labels: Sequence[str] | None = None,
    ignore_index: int | None = None,
) -> Monitoring:
    """Check whether a deployed threshold has broken its TPR or FPR limit, and estimate when that began.

    Pass all cases so far, with or without an outcome. The function keeps no state, and you can call it
    as often as you like: while the limits hold, the chance that any call ever raises an alarm is at most ``1 -
    confidence``.

    Args:
        preds: The scores, of flagged and unflagged samples alike. For several labels, a column for each.
        target: The true labels, as 0 and 1 or as booleans, with NaN where one is not known. An unknown
            outcome is taken in the model's favour, so it never causes an alarm.
        threshold: The score at or above which a sample is flagged. With several labels, the threshold and the limits
            may each be a list or a dict by label.
        min_tpr: The lowest true positive rate allowed, or 0 for no limit.
        max_fpr: The highest false positive rate allowed, or 1 for no limit.
        confidence: The chance that there is never a false alarm, for all limits, labels and subgroups together.
        audit_rate: If every flagged case gets an outcome, and of the others only a random audit: the chance of that
            audit, as one number or one for each case.
        audited: Whether each case was drawn for the audit. It tells a case that still waits from one that was not
            drawn. Without it, every outcome of a case without a flag must come from the audit.
        time: When each case arrived, as numbers or dates. The order of the rows then plays no part. By default the
            rows are in their order of arrival.
        groups: The group of each case, such as its patient or its account. The cases of one visit count once: those
            of a group at one time, or in an unbroken run of rows.
        by: The subgroup of each case, such as its site. Each is watched, and so are all cases together.
        aggregate: Use this if the threshold applies to whole groups. Each group is then scored by the "max" or the
            "mean" of all its rows.
        task: ``"multilabel"`` monitors each column as a separate label.
        labels: The labels' names. By default the columns of a DataFrame ``target``, or else numbers from 0.
        ignore_index: A value in ``target`` that stands for "not known".

    Examples:
        >>> preds = [0] * 500 + [1, 0] * 100  # from sample 500 on, half of the negatives are flagged
        >>> alarm = monitor(preds, [0] * 700, threshold=0.5, min_tpr=0.9, max_fpr=0.2).alarm
        >>> alarm.limit, alarm.since
        ('fpr', 500)
    """
    check_choice("task", task, _Task)
    check_open_share("confidence", confidence, 0.95)
    if aggregate is not None:
        check_choice("aggregate", aggregate, Aggregate)
        if groups is None:
            raise ValueError("`aggregate` joins the rows of each group, so name the groups, such as the patients.")
    regions = Regions.of(min_tpr, max_fpr, None if task == "binary" else label_names(labels, preds, target))
    if not any(any(region.binds) for region in regions.by_name.values()):
        raise ValueError("`min_tpr=0` and `max_fpr=1` leave nothing to watch. Set a limit.")
    names = list(regions.by_name)
    if regions.names is not None:
        preds = columns_by_name(preds, names, "preds", "score")
        target = columns_by_name(target, names, "target", "label")
    check_aligned(preds=preds, target=target, groups=groups, by=by, time=time, audit_rate=audit_rate, audited=audited)
    samples, rows = _read(preds, target, names, ignore_index), len(target)
    units = times = moments = None
    if groups is not None:
        units = read_units(groups, Samples(samples.scores[:, 0], torch.zeros(rows)), rows).numpy()
    if time is not None:
        times, moments = np.unique(_as_times(time, rows), return_inverse=True)
    if by is not None:
        by = subgroup_names(spread_groups(as_one_column(by, target, task != "binary"), rows, rows, "by"))
    arrivals = Cases(
        np.zeros(rows, bool), np.zeros(rows), *_audits(audit_rate, audited, rows), moments, units, np.arange(rows)
    )
    subgroups = [] if by is None or len(set(by)) < 2 else list(members_of(by))
    thresholds = for_each_label("threshold", threshold, names)
    risk = (1 - confidence) / len(names) / (1 + len(subgroups))
    watches, unwatched = [], {}
    for column, (name, region) in enumerate(regions.by_name.items()):
        if thresholds[column] is None and name != UNNAMED:
            unwatched[name] = "It has no threshold."
            continue
        own = samples.column(column)
        if aggregate is not None and units is not None:
            own = _whole_groups(own, units, aggregate)
        cases = _cases_of(own, checked_threshold(thresholds[column]), arrivals)
        order, kept = _in_order(cases), np.arange(rows)
        cases = replace(cases.part(order), places=kept)
        if aggregate is not None and units is not None:  # a group stands where its last case does
            kept = np.sort(rows - 1 - np.unique(units[order][::-1], return_index=True)[1])
            cases = replace(cases.part(kept), groups=None)
        is_drawn = ~np.isnan(cases.outcomes) if cases.drawn is None else cases.drawn
        check_audits(cases.flags, is_drawn, cases.chances, may_wait=cases.drawn is None)
        if reason := why_nothing_is_watched(cases):
            unwatched[name] = reason
            continue
        parts: dict[str | None, Cases] = {None: cases}
        if subgroups:
            of_cases = by[order[kept]]
            parts |= {subgroup: cases.part(of_cases == subgroup) for subgroup in subgroups}
        for subgroup, part in parts.items():
            for limit, allowed, binds in zip(("tpr", "fpr"), (region.alpha, region.beta), region.binds, strict=True):
                if binds:
                    watches.append(Watch(limit, name or None, subgroup, float(allowed), part, risk / sum(region.binds)))  # type: ignore[arg-type]
    found = Monitoring(
        watches, unwatched, confidence, None if times is None or moments is None else times[np.sort(moments)]
    )
    for label, reason in found.unwatched.items():
        warnings.warn(f"{label}: {reason}".removeprefix(": "), stacklevel=2)
    return found
