"""Checking the outcomes that a threshold in service is watched on."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.evaluation._evaluate import Aggregate, checked_threshold, columns_by_name, label_names, matrix_of
from lightning_tpauc.evaluation._monitoring import Monitoring, bias_of_outcomes, watches_of
from lightning_tpauc.functional._checks import check_choice, check_open_share
from lightning_tpauc.functional._inputs import IGNORED, Samples, Task, check_aligned
from lightning_tpauc.functional._labels import UNNAMED, Limit, Regions, for_each_label
from lightning_tpauc.functional._operating_point import flagged
from lightning_tpauc.functional._units import aggregated, read_units

_Task = Literal["binary", "multilabel"]


def _as_column(values: object, role: str) -> Any:
    if hasattr(values, "to_frame"):
        return values.to_frame()
    column = values if isinstance(values, Tensor) else np.asarray(values)
    if column.shape[1:] not in ((), (1,)) or not column.ndim:
        raise ValueError(f'`{role}` needs one value for each sample. For many labels, give `task="multilabel"`.')
    return column.reshape(len(column), 1)


def _read(preds: object, target: object, groups: object, names: list[str], ignore_index: int | None) -> Samples:
    if names != [UNNAMED]:
        preds = columns_by_name(preds, names, "preds", "score")
        target = columns_by_name(target, names, "target", "label")
    check_aligned(preds=preds, target=target, groups=groups)
    if names == [UNNAMED]:
        preds, target = _as_column(preds, "preds"), _as_column(target, "target")
    task = Task("multilabel", num_labels=len(names), ignore_index=ignore_index)
    scores = matrix_of(preds, names, "preds")
    labels = task.read(scores, matrix_of(target, names, "target"), None, True).labels
    # Reading blanks the score of an unknown outcome, and here it matters whether that was flagged.
    return Samples(Task("multilabel", num_labels=len(names)).read(scores, labels == 1, None, True).scores, labels)


def _whole_groups(samples: Samples, units: Tensor, how: Aggregate) -> tuple[Samples, Tensor]:
    """Return one sample for each group and the place of its last row, in that order."""
    lasts = units.new_zeros(len(units.unique())).scatter_reduce(0, units, torch.arange(len(units)), "amax")
    scores, labels, _ = aggregated(samples, units, how)
    has_gap = torch.bincount(units, (samples.labels == IGNORED).double()) > 0
    labels, order = labels.masked_fill(has_gap & (labels != 1), IGNORED), lasts.argsort()
    return Samples(scores[order], labels[order]), lasts[order]


def monitor(
    preds: Any,
    target: Any,
    *,
    threshold: Limit,
    min_tpr: Limit,
    max_fpr: Limit,
    confidence: float = 0.95,
    groups: Any = None,
    aggregate: Aggregate | None = None,
    task: _Task = "binary",
    labels: Sequence[str] | None = None,
    ignore_index: int | None = None,
) -> Monitoring:
    """Check whether a deployed threshold has broken its TPR or FPR limit, and estimate when that began.

    Pass all scores and true labels so far, in their order of arrival. The function keeps no state, and you can call it
    as often as you like: while the limits hold, the chance that any call ever raises an alarm is at most ``1 -
    confidence``.

    Args:
        preds: The scores, of flagged and unflagged samples alike. For several labels, a column for each.
        target: The true labels, as 0 and 1 or as booleans, with NaN where one is not known.
        threshold: The score at or above which a sample is flagged. With several labels, the threshold and the limits
            may each be a list or a dict by label.
        min_tpr: The lowest true positive rate allowed, or 0 for no limit.
        max_fpr: The highest false positive rate allowed, or 1 for no limit.
        confidence: The chance that there is never a false alarm, for all limits and labels together.
        groups: The group of each sample, such as its patient or its day. Give groups if errors come in bursts. A group
            counts once for each class. Only its first run of consecutive rows is used, and only after another group has
            followed it.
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
    samples, rows = _read(preds, target, groups, names, ignore_index), len(target)
    if groups is None:
        units = None
    else:
        units = read_units(groups, Samples(samples.scores[:, 0], torch.zeros(rows)), rows)
    thresholds, risk = for_each_label("threshold", threshold, names), (1 - confidence) / len(names)
    watches, unwatched = [], {}
    for column, (name, region) in enumerate(regions.by_name.items()):
        if thresholds[column] is None and name != UNNAMED:
            unwatched[name] = "It has no threshold."
            continue
        own, places = samples.column(column), torch.arange(rows)
        if aggregate is not None and units is not None:
            own, places = _whole_groups(own, units, aggregate)
        called = flagged(own.scores, checked_threshold(thresholds[column]))
        if bias := bias_of_outcomes(called, own.labels):
            unwatched[name] = bias
            warnings.warn(bias if name == UNNAMED else f"{name}: {bias}", stacklevel=2)
        else:
            watches += watches_of(called, own.labels, places, None if aggregate else units, region, risk, name or None)
    return Monitoring(watches, unwatched, confidence, groups is not None)
