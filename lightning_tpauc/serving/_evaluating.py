"""Evaluating and watching a predictor on samples whose labels are known."""

import warnings

import numpy as np
import pandas as pd

from lightning_tpauc._types import Options
from lightning_tpauc.data._copies import warn_of_copies
from lightning_tpauc.data.inputs._base import Reading
from lightning_tpauc.evaluation._monitor import monitor
from lightning_tpauc.evaluation._monitoring import Monitoring
from lightning_tpauc.evaluation._multilabel import AnyEvaluation, MultilabelEvaluation
from lightning_tpauc.functional._inputs import index_of
from lightning_tpauc.functional._labels import one_or_each
from lightning_tpauc.functional._units import subgroups_from
from lightning_tpauc.serving._decision import judged_at
from lightning_tpauc.serving._predictor import Predictor


def _aligned_scores(
    predictor: Predictor, reading: Reading, index: pd.Index | None, target: object
) -> np.ndarray | pd.Series | pd.DataFrame:
    """Return the scores with the inputs' pandas index, by which they are checked against the ``target``."""
    regions = predictor.regions
    scores = predictor.scores_of(reading).reshape(-1, *regions.label_shape)
    if index is not None and regions.names is None:
        return pd.Series(scores, index)
    if index is not None:
        return pd.DataFrame(scores, index, regions.names)
    order = index_of(target)
    if order is not None and not order.is_monotonic_increasing and set(order) == set(range(len(order))):
        warnings.warn(
            "The index of `target` numbers the samples in another order, but the inputs have no index, so they are "
            "matched by position. Give `target.to_numpy()` if that is right, and else `target.sort_index()`.",
            stacklevel=4,
        )
    return scores


def with_names(predictor: Predictor, reading: Reading, given: Options) -> Options:
    """Add the groups, weights and subgroups that the run is evaluated with, unless they are ``given``."""
    options = dict(given)
    if "groups" not in given:
        options["groups"] = reading.groups()
        if options["groups"] is None and predictor.grouped:
            warnings.warn(
                "The run's samples came in groups, which these inputs do not name, so each row is evaluated as an "
                "independent sample. Give `groups=`, or `groups=None` if the rows are independent.",
                stacklevel=4,
            )
    if options["groups"] is None:
        options.setdefault("aggregate", None)
    if "sample_weight" not in given:
        options["sample_weight"] = reading.weights()
    by = predictor.evaluation.by
    if by is not None and "by" not in given:
        options["by"] = subgroups_from(by, reading.subgroups)
        if options["by"] is None:
            warnings.warn(f"The inputs do not name the run's subgroups ({by!r}). Give them as `by=`.", stacklevel=4)
    return options


def _has_copies(reading: Reading, evaluation: AnyEvaluation) -> bool:
    originals = reading.originals()
    if originals is None:
        return False
    ids = np.arange(len(originals))
    if isinstance(evaluation, MultilabelEvaluation):
        return warn_of_copies(originals, evaluation.any_positive.numpy(), evaluation.row_units.numpy(), ids)
    return warn_of_copies(originals, evaluation.rows.samples.labels.numpy(), evaluation.rows.scores.groups, ids)


def evaluated(predictor: Predictor, raw: object, target: object, given: Options) -> AnyEvaluation:
    """Do what ``Run.evaluate`` describes."""
    reading = predictor.read(raw)
    scores = _aligned_scores(predictor, reading, index_of(raw), target)
    evaluation = predictor.evaluation.evaluate(
        scores, target, predictor.regions, **with_names(predictor, reading, given)
    )
    if _has_copies(reading, evaluation):
        evaluation = evaluation.with_flaw("copies")
    if "threshold" in given:
        return evaluation
    return judged_at(evaluation, predictor.decisions)


def monitor_options(predictor: Predictor, given: Options) -> Options:
    """Return the options of ``monitor``: the run's, unless they are ``given``."""
    regions, evaluation = predictor.regions, predictor.evaluation
    thresholds = {label: decision.threshold for label, decision in predictor.decisions.items()}
    if "threshold" not in given and set(thresholds.values()) == {None}:
        raise ValueError("The run has no threshold, so there is nothing to watch. Name one with `deploy`.")
    if predictor.grouped and "groups" not in given:
        warnings.warn(
            "The run's samples came in groups, which these do not name, so a burst of errors from one group can raise "
            "a false alarm. Name the groups.",
            stacklevel=3,
        )
    options = {limit: regions.options()[limit] for limit in ("min_tpr", "max_fpr")}
    options |= {"threshold": one_or_each(thresholds), "confidence": evaluation.confidence}
    if given.get("groups") is not None:
        options["aggregate"] = evaluation.aggregate
    if regions.names is not None:
        options |= {"task": "multilabel", "labels": regions.names}
    return options | given


def monitored(predictor: Predictor, raw: object, target: object, given: Options) -> Monitoring:
    """Do what ``Run.monitor`` describes."""
    reading = predictor.read(raw)
    if "groups" not in given and (groups := reading.groups()) is not None:
        given = given | {"groups": groups}
    options = monitor_options(predictor, given)
    return monitor(_aligned_scores(predictor, reading, index_of(raw), target), target, **options)
