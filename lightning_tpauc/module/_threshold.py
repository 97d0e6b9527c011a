"""The thresholds that a checkpoint deploys, and what is known of them."""

from dataclasses import asdict
from typing import Any

from lightning_tpauc.evaluation import (
    AnyEvaluation,
    Calibration,
    Deploy,
    Evaluation,
    Guarantee,
    MultilabelEvaluation,
    check_deploy,
    checked_threshold,
)
from lightning_tpauc.functional import UNNAMED, Region, Regions, for_each_label, rates_at

THRESHOLD_KEY = "tpauc_operating_point"  # the deployed threshold, with its rates and limits
GUARANTEES_KEY = "tpauc_guarantees"  # the safest and the certified one, and which of them is deployed
CALIBRATION_KEY = "tpauc_calibration"
LABELS_KEY = "tpauc_labels"  # with many labels, those three entries for each
THRESHOLD_KEYS = (THRESHOLD_KEY, GUARANTEES_KEY, CALIBRATION_KEY, LABELS_KEY)


def _limits(region: Region) -> dict[str, float]:
    return {"min_tpr": float(region.min_tpr), "max_fpr": float(region.max_fpr)}


def _label_entries(evaluation: Evaluation, deploy: Any) -> dict[str, Any]:
    points: dict[str, Any] = {"safest": None, "certified": None}
    if not evaluation.shortage:
        points = {"safest": evaluation.operating_point, "certified": evaluation.certified}
    record = {name: asdict(evaluation.judge(point and point.threshold)) for name, point in points.items()}
    entries: dict[str, Any] = {
        GUARANTEES_KEY: record | _limits(evaluation.region) | {"deploy": "safest" if deploy is None else deploy}
    }
    calibration = Calibration.of(evaluation.rows.scores.counted)
    entries[CALIBRATION_KEY] = None if calibration is None else calibration._asdict()
    threshold = _guarantee_of(entries, None, None).threshold
    if threshold is None or 0 in evaluation.counts:
        return entries | {THRESHOLD_KEY: None}
    return entries | {THRESHOLD_KEY: rates_at(evaluation.samples, threshold)._asdict() | _limits(evaluation.region)}


def threshold_entries(evaluation: AnyEvaluation | None, deploy: Deploy | None) -> dict[str, Any]:
    """Return what a checkpoint keeps of the thresholds that an evaluation chooses."""
    entries: dict[str, Any] = dict.fromkeys(THRESHOLD_KEYS)
    if isinstance(evaluation, MultilabelEvaluation):
        choices = for_each_label("deploy", deploy, list(evaluation.labels))
        each = map(_label_entries, evaluation.labels.values(), choices)
        entries[LABELS_KEY] = dict(zip(evaluation.labels, each, strict=True))
    elif evaluation is not None:
        entries |= _label_entries(evaluation, deploy)
    return entries


def _guarantee_of(entries: dict[str, Any], deploy: Any, region: Region | None) -> Guarantee:
    record, point = entries.get(GUARANTEES_KEY) or {}, entries.get(THRESHOLD_KEY) or {}
    deploy = record.get("deploy", "safest") if deploy is None else deploy
    if not isinstance(deploy, str):
        return Guarantee(checked_threshold(deploy), samples="")
    if region is not None and not _limits(region).items() <= (record or point).items():
        return Guarantee()
    if record:
        return Guarantee(**record[deploy])
    if point and deploy == "certified":
        raise ValueError(
            "The checkpoint holds no record of a certified threshold. Run `test` without `deploy`, and give the "
            "certified threshold that it prints as `deploy`."
        )
    return Guarantee(point.get("threshold"))


def _entries_by_label(checkpoint: dict[str, Any], labels: list[str] | None) -> dict[str, dict[str, Any]]:
    if labels is None:
        return {UNNAMED: checkpoint}
    return {label: (checkpoint.get(LABELS_KEY) or {}).get(label, {}) for label in labels}


def calibrations_of(checkpoint: dict[str, Any], labels: list[str] | None) -> dict[str, Calibration]:
    """Return the calibration of each label that has one."""
    stored = {label: own.get(CALIBRATION_KEY) for label, own in _entries_by_label(checkpoint, labels).items()}
    return {label: Calibration(**fields) for label, fields in stored.items() if fields}


def guarantees_of(
    checkpoint: dict[str, Any], labels: list[str] | None, deploy: Deploy | None = None, regions: Regions | None = None
) -> dict[str, Guarantee]:
    """Return each label's threshold that a checkpoint deploys or is told to, unless it is for other ``regions``."""
    check_deploy(deploy)
    stored = _entries_by_label(checkpoint, labels)
    names = list(stored)
    return {
        name: _guarantee_of(stored[name], choice, None if regions is None else regions.by_name[name])
        for name, choice in zip(names, for_each_label("deploy", deploy, names), strict=True)
    }
