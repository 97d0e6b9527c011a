"""Giving a checkpoint of format 1 the record that one of format 2 holds."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from lightning_tpauc.data import ImageInputs, Inputs, TableInputs
from lightning_tpauc.evaluation import EvaluationOptions
from lightning_tpauc.module import PredictorRecord

_LISTING = ("image", "root", "group", "header", "encoding")


def _inputs_of(checkpoint: dict[str, Any], source: Mapping[str, Any]) -> dict[str, Any]:
    learnt = checkpoint.get("LongTailDataModule", {}).get("source", {})
    if "rules" in learnt:
        given = {name: source[name] for name in ("id", "group", "header", "decimal") if source.get(name) is not None}
        layout = learnt["layout"] | {"options": learnt["layout"].get("options", {}) | given}
        return TableInputs.restored({"rules": learnt["rules"], "layout": layout}).state()
    shape = checkpoint.get("hyper_parameters", {}).get("input_shape")
    if shape and ("image" in source or "group_pattern" in source):
        listing = {name: source.get(name) for name in _LISTING} if "image" in source else None
        state = {"side": shape[-1], "group_pattern": source.get("group_pattern"), "listing": listing}
        return ImageInputs.restored(state).state()
    return Inputs().state()


def record_of(checkpoint: dict[str, Any], settings: Mapping[str, Any] | None = None) -> PredictorRecord:
    """Return a checkpoint's record. Format 1 kept a part of it only among its run's ``settings``."""
    if record := PredictorRecord.read_from(checkpoint):
        return record
    settings = settings or {}
    data = settings.get("data", {})
    source = data.get("source", {}).get("init_args", {})
    options = {field.name: settings[field.name] for field in fields(EvaluationOptions) if field.name in settings}
    return PredictorRecord(
        _inputs_of(checkpoint, source),
        evaluation=EvaluationOptions(**options),
        grouped=source.get("group", source.get("group_pattern")) is not None,
        batch_size=data.get("batch_size"),
    )
