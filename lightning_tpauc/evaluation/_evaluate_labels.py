"""Turning the scores and the targets of many labels into one binary evaluation for each."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import MultilabelEvaluation
from lightning_tpauc.functional._alignment import index_of
from lightning_tpauc.functional._inputs import IGNORED, Samples, Task, as_tensor
from lightning_tpauc.functional._labels import Regions, checked_names, column_name, for_each_label
from lightning_tpauc.functional._units import read_units, spread_groups


def labels_named_in(columns: Iterable[Any]) -> list[str]:
    """Return the labels that some columns hold. In the files that a run writes, label_NAME holds NAME."""
    names = checked_names(columns)
    if all(name.startswith("label_") and name != "label_" for name in names):
        return [name.removeprefix("label_") for name in names]
    return names


def label_names(labels: Sequence[Any] | None, preds: Any, target: Any) -> list[str]:
    """Return the names that were given, or else the target's columns, or else numbers."""
    shapes = [tuple(each.shape) if hasattr(each, "shape") else np.shape(each) for each in (preds, target)]
    if any(len(shape) != 2 for shape in shapes):
        raise ValueError(f"For several labels, `preds` and `target` need the shape (samples, labels), got {shapes}.")
    if labels is None:
        return labels_named_in(getattr(target, "columns", range(shapes[1][1])))
    return checked_names(labels)


def columns_by_name(values: Any, names: list[str], role: str, stem: str) -> Any:
    """Pick the columns of a DataFrame that are named after the labels, also as in score_NAME. Others go by position."""
    if not hasattr(values, "iloc"):
        return values
    columns = list(map(str, values.columns))
    for wanted in ([column_name(stem, name) for name in names], names):  # beside score_NAME, NAME is the label
        if set(wanted) <= set(columns):
            return values.iloc[:, list(map(columns.index, wanted))].set_axis(names, axis=1)
    if any(name in values.columns for name in names):
        raise ValueError(f"`{role}` has no column for the label {min(set(names) - set(columns))!r}. Add it.")
    if any(isinstance(column, str) for column in values.columns):
        warnings.warn(
            f"The columns of `{role}` are not named after the labels, so they are taken in the order of {names[:10]}. "
            "Rename them, or give `.to_numpy()` if that order is right.",
            stacklevel=3,
        )
    return values


def matrix_of(values: Any, names: list[str], role: str) -> Tensor:
    """A DataFrame's gaps, and None, become NaN."""
    if hasattr(values, "iloc"):
        values = values.astype(object).where(values.notna(), None) if values.to_numpy().dtype == object else values
    if not isinstance(values, Tensor) and np.asarray(values).dtype == object:
        values = [[np.nan if cell is None else cell for cell in row] for row in np.asarray(values)]
    matrix = as_tensor(values, role).cpu()
    if matrix.shape[1] != len(names):
        raise ValueError(f"`{role}` has {matrix.shape[1]} columns for the {len(names)} labels {names}.")
    return matrix


def evaluate_labels(
    evaluate_one: Callable[..., Evaluation],
    preds: Any,
    target: Any,
    regions: Regions,
    *,
    threshold: Any,
    prevalence: Any,
    joint_guarantee: bool,
    ignore_index: int | None,
    sample_weight: Any,
    **names_of_rows: Any,
) -> MultilabelEvaluation:
    """Hand each label's measured rows to ``evaluate_one``. ``names_of_rows`` are the ``groups`` and ``by``."""
    names, index = list(regions.by_name), index_of(preds, target)
    task = Task("multilabel", num_labels=len(names), ignore_index=ignore_index)
    scores, labels, weights = task.read(
        matrix_of(preds, names, "preds"), matrix_of(target, names, "target"), sample_weight, True
    )
    rows, measured = len(scores), labels != IGNORED
    of_rows = {role: spread_groups(each, rows, rows, role) for role, each in names_of_rows.items() if each is not None}
    units = read_units(of_rows.get("groups"), Samples(scores[:, 0], torch.zeros(rows)), rows)
    thresholds, prevalences = (
        for_each_label("threshold", threshold, names),
        for_each_label("prevalence", prevalence, names),
    )
    found = {}
    for place, (name, region) in enumerate(regions.by_name.items()):
        kept = measured[:, place]
        own = evaluate_one(
            scores[kept, place],
            labels[kept, place],
            region,
            threshold=thresholds[place],
            prevalence=prevalences[place],
            sample_weight=None if weights is None else weights[kept],
            **{role: each[kept.numpy()] for role, each in of_rows.items()},
        )
        shared_by = len(names) if joint_guarantee else 1
        found[name] = replace(own, scores=replace(own.scores, index=index, shared_by=shared_by))
    return MultilabelEvaluation(found, regions, measured, units)
