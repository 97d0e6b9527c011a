"""The threshold that a checkpoint deploys, and what is known of it."""

from dataclasses import asdict
from typing import Any

from lightning_tpauc.evaluation import Deploy, Evaluation, Guarantee, check_deploy, checked_threshold
from lightning_tpauc.functional import Region, rates_at

THRESHOLD_KEY = "tpauc_operating_point"  # the deployed threshold, with its rates and limits
GUARANTEES_KEY = "tpauc_guarantees"  # the safest and the certified one, and which of them is deployed


def _limits(region: Region) -> dict[str, float]:
    return {"min_tpr": float(region.min_tpr), "max_fpr": float(region.max_fpr)}


def threshold_entries(evaluation: Evaluation | None, deploy: Deploy | None) -> dict[str, Any]:
    """Return what a checkpoint keeps of the thresholds that an evaluation chooses."""
    if evaluation is None:
        return {THRESHOLD_KEY: None, GUARANTEES_KEY: None}
    points = {"safest": evaluation.operating_point, "certified": evaluation.certified}
    record = {name: asdict(evaluation.judge(point and point.threshold)) for name, point in points.items()}
    entries = {GUARANTEES_KEY: record | _limits(evaluation.region) | {"deploy": "safest" if deploy is None else deploy}}
    threshold = guarantee_of(entries).threshold
    point = (
        None if threshold is None else rates_at(evaluation.samples, threshold)._asdict() | _limits(evaluation.region)
    )
    return entries | {THRESHOLD_KEY: point}


def guarantee_of(checkpoint: dict[str, Any], deploy: Deploy | None = None, region: Region | None = None) -> Guarantee:
    """Return the threshold that a checkpoint deploys or is told to, unless it is for another ``region``."""
    check_deploy(deploy)
    record, point = checkpoint.get(GUARANTEES_KEY) or {}, checkpoint.get(THRESHOLD_KEY) or {}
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
