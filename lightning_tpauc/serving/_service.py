"""Watching a run's thresholds, with what the run knows of them."""

import warnings
from typing import Any

from lightning_tpauc.data import EncodedInputs, ImageInputs, TableInputs
from lightning_tpauc.evaluation import Monitoring, monitor
from lightning_tpauc.functional import index_of, one_or_each
from lightning_tpauc.serving._predictor import Predictor


def columns_read(predictor: Predictor) -> tuple[list[str], str | int | None]:
    """Return the names of the columns that a run reads from a table, and its column of groups if it has one."""
    inputs = predictor.inputs
    names, group = [], None
    for part in (inputs.table, inputs.images) if isinstance(inputs, EncodedInputs) else (inputs,):
        if isinstance(part, TableInputs):
            names += [*(rule["name"] for rule in part.rules), *part.layout.get("texts", ())]
            group = part.option("group")
        elif isinstance(part, ImageInputs) and part.column is not None:
            names.append(str(part.column))
            group = part.state()["listing"]["group"]
    return names, group


def monitor_options(predictor: Predictor, given: dict[str, Any]) -> dict[str, Any]:
    """Return the options of ``monitor``: the run's, unless they are ``given``."""
    regions, evaluation = predictor.regions, predictor.record.evaluation
    thresholds = {label: guarantee.threshold for label, guarantee in predictor.guarantees.items()}
    if "threshold" not in given and set(thresholds.values()) == {None}:
        raise ValueError("The run has no threshold, so there is nothing to watch. Name one with `deploy`.")
    if predictor.record.grouped and "groups" not in given:
        warnings.warn(
            "The run's samples came in groups, which these do not name, so a burst of errors from one group can raise "
            "a false alarm. Name the groups.",
            stacklevel=3,
        )
    options = {limit: regions.options()[limit] for limit in ("min_tpr", "max_fpr")}
    options |= {"threshold": one_or_each(thresholds), "confidence": evaluation.confidence}
    options["aggregate"] = None if given.get("groups") is None else evaluation.aggregate
    if regions.names is not None:
        options |= {"task": "multilabel", "labels": regions.names}
    return options | given


def monitored(predictor: Predictor, raw: Any, target: Any, given: dict[str, Any]) -> Monitoring:
    """Do what ``Run.monitor`` describes."""
    reading = predictor.read(raw)
    if "groups" not in given and (groups := reading.groups()) is not None:
        given = given | {"groups": groups}
    options = monitor_options(predictor, given)
    return monitor(predictor.indexed_scores(reading, index_of(raw), target), target, **options)
