"""Checking what is to be evaluated, of one label or of many, and the options that a run is evaluated with."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc._types import Options
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, MultilabelEvaluation
from lightning_tpauc.evaluation._scores import Resampling, Scores
from lightning_tpauc.functional._checks import check_choice, check_open_share
from lightning_tpauc.functional._inputs import IGNORED, Samples, Task, as_tensor, check_aligned, index_of, read_binary
from lightning_tpauc.functional._labels import (
    LeftOut,
    Limit,
    Regions,
    by_label,
    checked_names,
    for_each_label,
)
from lightning_tpauc.functional._pairing import columns_by_name
from lightning_tpauc.functional._rates import Difference, holm
from lightning_tpauc.functional._region import Edges, Region, Scale, Ties
from lightning_tpauc.functional._statistics import check_method, check_resampling
from lightning_tpauc.functional._units import (
    By,
    aggregated,
    as_one_column,
    read_units,
    spread_groups,
    subgroup_names,
    warn_if_pooled,
)

Aggregate = Literal["max", "mean"]
_Task = Literal["binary", "multilabel"]

Choice = Literal["chosen", "safest", "certified"]
Deploy = Choice | float | dict[str, Choice | float]  # the last by label

_FEWEST_RESAMPLES = 2000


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


def matrix_of(values: Any, names: list[str], role: str) -> Tensor:
    """A DataFrame's gaps, and None, become NaN."""
    if hasattr(values, "iloc") and values.to_numpy().dtype == object:
        values = values.astype(object).where(values.notna(), None)
    if not isinstance(values, Tensor) and np.asarray(values).dtype == object:
        values = [[np.nan if cell is None else cell for cell in row] for row in np.asarray(values)]
    matrix = as_tensor(values, role).cpu()
    if matrix.shape[1] != len(names):
        raise ValueError(f"`{role}` has {matrix.shape[1]} columns for the {len(names)} labels {names}.")
    return matrix


def evaluate_labels(
    evaluate_one: Callable[..., Evaluation],
    preds: object,
    target: object,
    regions: Regions,
    *,
    threshold: object,
    prevalence: object,
    joint_guarantee: bool,
    ignore_index: int | None,
    sample_weight: object,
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


def checked_threshold(threshold: object) -> float:
    """Return a threshold as a plain number."""
    if hasattr(threshold, "item"):
        threshold = threshold.item()
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or math.isnan(threshold):
        raise ValueError(f"`threshold` must be a number on the scale of the scores, got {threshold!r}.")
    return threshold  # type: ignore[return-value]


def _by_group(rows: Scores, by: np.ndarray) -> np.ndarray:
    counted, units = rows.given.counts_mask().numpy(), rows.units.numpy()
    names = by[counted][np.unique(units, return_index=True)[1]]
    if (mixed := names[units] != by[counted]).any():
        group = np.asarray(rows.groups)[counted][mixed].tolist()[0]
        raise ValueError(f"`aggregate` counts each group once, but the group {group!r} is in two subgroups of `by`.")
    return names


def _evaluate_one(
    preds: object,
    target: Any,
    region: Region,
    *,
    resampling: Resampling,
    aggregate: Aggregate | None,
    every_subgroup: bool,
    threshold: float | None,
    prevalence: float | None,
    sample_weight: object,
    groups: Any = None,
    by: Any = None,
    ignore_index: int | None = None,
) -> Evaluation:
    if prevalence is not None:
        check_open_share("prevalence", prevalence, 0.01)
    if threshold is not None:
        threshold = checked_threshold(threshold)
    scores, labels, weights = read_binary(preds, target, sample_weight, ignore_index)
    is_pooled = aggregate is None and warn_if_pooled(target, groups)
    if groups is not None:
        groups = spread_groups(groups, len(target), len(scores)).copy()
    if by is not None:
        by = subgroup_names(spread_groups(by, len(target), len(scores), "by"))
    samples = Samples(scores.clone(), labels, weights)
    rows = Scores(samples, groups, region, resampling, index_of(preds, target), "pooled" if is_pooled else None)
    if aggregate is None:
        return Evaluation(replace(rows, certified_by=by if every_subgroup else None), threshold, by, prevalence)
    check_choice("aggregate", aggregate, Aggregate)
    if groups is None:
        raise ValueError("`aggregate` joins the rows of each group, so name the groups, such as the patients.")
    counted = rows.given.counts_mask()
    own = rows.counted._replace(weights=None if weights is None else weights[counted])
    by = None if by is None else _by_group(rows, by)
    joined = Scores(aggregated(own, rows.units, aggregate), None, region, resampling)
    joined = replace(joined, certified_by=by if every_subgroup else None)
    return Evaluation(joined, threshold, by, prevalence, aggregate, rows)


@overload
def evaluate(preds: object, target: object, *, task: Literal["binary"] = ..., **options: Any) -> Evaluation: ...
@overload
def evaluate(preds: object, target: object, *, task: Literal["multilabel"], **options: Any) -> MultilabelEvaluation: ...
def evaluate(  # type: ignore[misc]
    preds: Any,
    target: Any,
    *,
    min_tpr: Limit,
    max_fpr: Limit,
    groups: Any = None,
    by: Any = None,
    threshold: Limit | None = None,
    aggregate: Aggregate | None = None,
    prevalence: Limit | None = None,
    sample_weight: Any = None,
    edges: Edges | None = None,
    scale: Scale = "region",
    ties: Ties = "polygon",
    min_fpr: float = 0.0,
    ignore_index: int | None = None,
    confidence: float = 0.95,
    method: str = "bootstrap",
    resamples: int = 2000,
    seed: int = 0,
    task: _Task = "binary",
    labels: Sequence[str] | None = None,
    left_out: LeftOut = None,
    joint_guarantee: bool = True,
    every_subgroup: bool = True,
) -> AnyEvaluation:
    """Evaluate a model's scores: the two-way partial AUC, its confidence interval and a decision threshold.

    The result is an ``Evaluation``. Options that are not listed below are described in
    ``two_way_partial_auc_interval``.

    With several labels, ``min_tpr``, ``max_fpr``, ``threshold`` and ``prevalence`` may each be a list or a dict by
    label.

    Args:
        preds: Scores on any scale. For several labels, a column for each.
        target: Labels 0 and 1, -1 and 1, or booleans. With several labels, NaN means that a label was not measured.
        min_tpr: The lowest true positive rate that counts.
        max_fpr: The highest false positive rate that counts.
        groups: The group of each sample, such as its patient. Samples in the same group are not treated as independent.
        by: The subgroup of each sample, such as its site. Each subgroup gets its own two-way partial AUC, and its own
            TPR and FPR at the shared threshold. With several columns, each combination of their values is a subgroup.
        threshold: A decision threshold to evaluate, such as one that was chosen on other samples.
        aggregate: Score each group once, by the "max" or the "mean" of its rows' scores. A group is positive if any of
            its rows is.
        prevalence: The share of positives where the model will be used. It gives the precision and the number of alarms
            to expect there.
        edges: How the region is rounded to whole samples. By default ``"floor"``, or ``"exact"`` with sample weights.
        task: ``"multilabel"`` evaluates each column on its own and gives a ``MultilabelEvaluation``.
        labels: The labels' names. By default the columns of a DataFrame ``target``, or else numbers from 0.
        left_out: Labels that do not count in the mean. A label with too few samples for its region is always left out.
        joint_guarantee: Whether the guarantees hold for all labels together. Each on its own takes fewer samples.
        every_subgroup: Whether the guarantee holds in every subgroup of `by`, and not only for all samples as a whole.

    Examples:
        >>> result = evaluate([0.9, 0.8, 0.6, 0.3, 0.7, 0.5, 0.4, 0.2], [1] * 4 + [0] * 4, min_tpr=0.5, max_fpr=0.5)
        >>> result.tpauc, result.operating_point.threshold
        (0.25, 0.6)
    """
    check_choice("task", task, _Task)
    if task == "binary" and labels is not None:
        raise ValueError('`labels` names the columns of several labels. Add `task="multilabel"`.')
    if task == "binary":
        names = None
    else:
        names = label_names(labels, preds, target)
    if names is not None:
        preds, target = (
            columns_by_name(preds, names, "preds", "score"),
            columns_by_name(target, names, "target", "label"),
        )
    edges = edges or ("floor" if sample_weight is None else "exact")
    regions = Regions.of(min_tpr, max_fpr, names, left_out, min_fpr=min_fpr, edges=edges, scale=scale, ties=ties)
    if sample_weight is not None:
        regions.first.require_exact_edges()
    check_method(method, regions.first)
    check_resampling(confidence, resamples)
    check_aligned(preds=preds, target=target, groups=groups, by=by, sample_weight=sample_weight)
    by = as_one_column(by, target, has_label_axis=names is not None)
    resampling = Resampling(method, confidence, resamples, seed)
    evaluate_one = partial(_evaluate_one, resampling=resampling, aggregate=aggregate, every_subgroup=every_subgroup)
    options: Options = {"threshold": threshold, "prevalence": prevalence, "ignore_index": ignore_index}
    options |= {"sample_weight": sample_weight, "groups": groups, "by": by}
    if names is None:
        return evaluate_one(preds, target, regions.first, **options)
    return evaluate_labels(evaluate_one, preds, target, regions, joint_guarantee=joint_guarantee, **options)


def compare_models(evaluations: Mapping[str, Any]) -> dict[tuple[str, str], Difference]:
    """Compare each pair of models on the same samples, with p-values that are corrected for the number of pairs.

    Args:
        evaluations: A dict from each model's name to its result from ``evaluate``.

    Returns:
        A dict with an entry for each pair of names. ``difference`` is the first model's two-way partial AUC minus the
        second's, and ``low`` and ``high`` are the ends of its confidence interval. ``p_value`` comes from the paired
        bootstrap, and ``p_holm`` is that p-value after Holm's correction.

    Examples:
        >>> target, region = [0] * 50 + [1] * 50, {"min_tpr": 0.5, "max_fpr": 0.5}
        >>> models = {"good": range(100), "bad": range(100, 0, -1)}
        >>> pairs = compare_models({name: evaluate(preds, target, **region) for name, preds in models.items()})
        >>> pairs["good", "bad"].difference
        1.0
    """
    pairs = {(a, b): evaluations[a].versus(evaluations[b]) for a, b in itertools.combinations(evaluations, 2)}
    corrected = holm([pair.p_value.item() for pair in pairs.values()])
    return {
        names: Difference._make([*map(float, pair), p_holm])
        for (names, pair), p_holm in zip(pairs.items(), corrected, strict=True)
    }


def check_deploy(deploy: Deploy | None) -> None:
    """Refuse what names no threshold."""
    for choice in () if deploy is None else by_label(deploy).values():
        if isinstance(choice, str):
            check_choice("deploy", choice, Choice)
        else:
            checked_threshold(choice)


@dataclass(frozen=True)
class EvaluationOptions:
    """They are those of ``evaluate``, but ``by`` names a column or a pattern, and ``deploy`` a threshold."""

    deploy: Deploy | None = None
    by: By | None = None
    aggregate: Aggregate | None = None
    prevalence: float | dict[str, float] | None = None
    confidence: float = 0.95
    joint_guarantee: bool = True
    every_subgroup: bool = True

    def __post_init__(self) -> None:
        check_deploy(self.deploy)
        if self.by == []:
            raise ValueError("There are no subgroups. Name one or more columns with `by`.")
        check_open_share("confidence", self.confidence, 0.95)
        for prevalence in () if self.prevalence is None else by_label(self.prevalence).values():
            check_open_share("prevalence", prevalence, 0.01)

    def evaluate(self, preds: object, target: object, regions: Regions, **more: Any) -> Any:
        """Call ``evaluate``. ``more`` holds the samples' ``groups`` and ``by``, and any option that is to win."""
        confidence = replace(self, confidence=more.get("confidence", self.confidence)).confidence
        options: Options = regions.options() | {
            "aggregate": self.aggregate,
            "prevalence": self.prevalence,
            "confidence": confidence,
            "joint_guarantee": self.joint_guarantee,
            "every_subgroup": self.every_subgroup,
            "task": "binary" if regions.names is None else "multilabel",
        }
        options["resamples"] = max(_FEWEST_RESAMPLES, round(4 / (1 - confidence)))  # enough for the interval's ends
        if more.get("sample_weight") is not None:
            options["edges"] = "exact"
        return evaluate(preds, target, **options | more)
