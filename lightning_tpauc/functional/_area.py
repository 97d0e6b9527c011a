"""The exact two-way partial AUC."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_tpauc.functional._counting import Counter
from lightning_tpauc.functional._distributed import ALONE, Span
from lightning_tpauc.functional._inputs import Average, Samples, Task, TaskName
from lightning_tpauc.functional._labels import Limit, Regions
from lightning_tpauc.functional._region import (
    Edges,
    Region,
    Scale,
    Ties,
    region_value,
    signed_value,
    tally_value,
    value_range,
)


class TooFewSamplesWarning(UserWarning):
    """Warns that the two-way partial AUC is NaN, because one class has too few samples for the region.

    Examples:
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("ignore", TooFewSamplesWarning)
        ...     two_way_partial_auc([0.2, 0.8], [0, 1], min_tpr=0.9, max_fpr=0.1).item()
        nan
    """


def warn_if_too_few(region: Region, positives: float, negatives: float, column: int | None = None) -> bool:
    """Warn, and return True, if the region is empty with these totals."""
    shortage = region.shortage(positives, negatives)
    if shortage is not None:
        if column is None:
            which = ""
        else:
            which = f" of column {column}, which any average leaves out,"
        advice = "If this is one batch, call the metric's `update`, and log the metric itself."
        warnings.warn(
            f"The two-way partial AUC{which} is NaN: {shortage}. {advice}", TooFewSamplesWarning, stacklevel=3
        )
    return shortage is not None


def _problem_values(parts: Sequence[Samples], region: Region, signed: bool, column: int | None, span: Span) -> Tensor:
    """Return the value of one binary problem, its signed value if that is asked for, and the total of its positives."""
    counter = Counter(parts, span)
    if counter.weighted:
        totals = torch.stack([side.sum() for side in counter.slots])
    else:
        totals = torch.tensor(counter.sizes, dtype=torch.float64, device=parts[0].scores.device)
    positives, negatives = totals.tolist()
    if warn_if_too_few(region, positives, negatives, column):
        return totals.new_tensor([torch.nan, torch.nan, 0])
    if counter.gathers_positives and not counter.weighted:
        value = region_value(
            counter.hard_segments(*region.counts(positives, negatives)[::2]), totals[0], totals[1], region
        )
    else:
        value = tally_value(*counter.slots, region)
    is_outside = signed and value <= value_range(totals[0], totals[1], region)[0]
    return torch.stack([value, signed_value(value, *counter.slots, region) if is_outside else value, totals[0]])


def problem_values(
    batches: Sequence[Samples], task: Task, regions: Sequence[Region], signed: bool, span: Span
) -> Tensor:
    """Return a row for each binary problem of ``task``: its value, its signed value, and its positives."""
    problems = list(zip(*map(task.problems, batches), strict=True))
    rows = [
        _problem_values(parts, regions[column], signed, column if len(problems) > 1 else None, span)
        for column, parts in enumerate(problems)
    ]
    return torch.stack(rows)


def exact_values(
    batches: Sequence[Samples], task: Task, regions: Regions, signed: bool = False, span: Span = ALONE
) -> tuple[Tensor, Tensor]:
    """Return the value of batches that ``task`` has read, and the same again or, if asked for, the signed value."""
    plain, with_sign, positives = problem_values(batches, task, list(regions.by_name.values()), signed, span).unbind(1)
    return task.reduce(plain, positives), task.reduce(with_sign, positives)


def binary_value(problem: Samples, region: Region, signed: bool = False) -> Tensor:
    """Return the value of one binary problem that is already checked."""
    return _problem_values([problem], region, signed, None, ALONE)[1]


def two_way_partial_auc(
    preds: Any,
    target: Any,
    *,
    min_tpr: Limit,
    max_fpr: Limit,
    edges: Edges = "floor",
    scale: Scale = "region",
    ties: Ties = "polygon",
    min_fpr: float = 0.0,
    signed: bool = False,
    sample_weight: Any = None,
    task: TaskName = "binary",
    num_classes: int | None = None,
    num_labels: int | None = None,
    labels: Sequence[str] | None = None,
    average: Average = "macro",
    softmax: bool = False,
    ignore_index: int | None = None,
    validate_args: bool = True,
) -> Tensor:
    """Return the area under the ROC curve where TPR >= ``min_tpr`` and FPR <= ``max_fpr``.

    With n₊ positives and n₋ negatives, take the a = ⌊(1 − min_tpr) n₊⌋ positives with the lowest scores and the b =
    ⌊max_fpr · n₋⌋ negatives with the highest scores. Without ties, the result is the share of pairs of these in which
    the positive's score fᵢ is above the negative's score fⱼ (Yang et al., ICML 2021):

        1 / (a b) · Σᵢ Σⱼ [fᵢ > fⱼ]

    Args:
        preds: Scores on any scale; only their order counts. Shape (N, ...), or (N, C, ...) for several columns.
        target: Labels 0 and 1, -1 and 1, or booleans, shaped as ``preds``; class numbers (N, ...) if multiclass. With
            several labels, NaN means that a label was not measured.
        min_tpr: The lowest true positive rate that counts. 0 gives the one-way partial AUC.
        max_fpr: The highest false positive rate that counts.
        edges: ``"floor"`` rounds the region down to whole samples, as Yang et al. do. ``"exact"`` does not round.
            ``"round"`` takes the nearest whole samples, as LibAUC does.
        scale: ``"region"`` gives the share of the region that lies under the curve, ``"area"`` gives the raw area, and
            ``"mcclish"`` puts chance at 0.5 and a perfect model at 1.
        ties: ``"polygon"`` draws a straight line across tied scores. ``"half"`` selects the samples first and then
            counts their ties as one half, as LibAUC does; it gives a constant model 0.5.
        min_fpr: The lowest false positive rate that counts.
        signed: If the curve misses the region, subtract how far both limits must be loosened for the curve to touch the
            region. The signed value still orders models while the plain value is 0, so use it for checkpointing and
            early stopping.
        sample_weight: A weight for each sample. Needs ``edges="exact"``.
        task: ``"binary"``, ``"multiclass"`` (each class against the rest) or ``"multilabel"``.
        num_classes: The number of classes of a multiclass task.
        num_labels: The number of labels of a multilabel task.
        labels: The names of the classes or labels. ``min_tpr`` and ``max_fpr`` may then be dicts by name, as they may
            always be lists with a value for each.
        average: ``"macro"``, ``"weighted"`` (by positives), ``"micro"`` (all columns pooled) or ``"none"``.
        softmax: Apply a softmax to multiclass logits first. This changes the order of the samples, so it is never
            applied unless you ask.
        ignore_index: Samples whose target has this value are left out.
        validate_args: Check the values of scores, labels and weights. Shapes and options are always checked.

    Returns:
        A float64 tensor. It is NaN, with a warning, if the samples are too few for the region.

    Examples:
        >>> preds = torch.tensor([0.9, 0.8, 0.5, 0.3, 0.7, 0.5, 0.4, 0.2, 0.1, 0.0])
        >>> target = torch.tensor([1, 1, 1, 1, 0, 0, 0, 0, 0, 0])
        >>> two_way_partial_auc(preds, target, min_tpr=0.5, max_fpr=0.5)
        tensor(0.2500, dtype=torch.float64)
    """
    layout = Task(task, num_classes, num_labels, average, softmax, ignore_index, validate_args)
    regions = layout.regions(min_tpr, max_fpr, labels, min_fpr, edges, scale, ties)
    if sample_weight is not None:
        regions.first.require_exact_edges()
    return exact_values([layout.read(preds, target, sample_weight, whole=True)], layout, regions, signed)[1]
