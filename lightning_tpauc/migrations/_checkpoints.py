"""Checkpoints of formats 1 and 2."""

from collections.abc import Callable

from lightning_tpauc._types import State
from lightning_tpauc.migrations._inputs import inputs_from_2, inputs_of_format_1, migrated_data

KEY, FORMAT = "lightning_tpauc", 3

Settings = Callable[[], State]  # reads the config of the checkpoint's run, if it has one

_THRESHOLD_KEYS = ("tpauc_operating_point", "tpauc_guarantees", "tpauc_calibration", "tpauc_labels")
_ADDED_TO_CLASSIFIER = {"input_kinds": None, "image_size": None, "frozen_epochs": 0, "body_rate_factor": 1.0}
_VALIDATION = "the validation samples"
_EVALUATION = ("deploy", "by", "aggregate", "prevalence", "confidence")


def _is_of_classifier(checkpoint: State) -> bool:
    return "objective" in checkpoint[KEY]


def _data_of(checkpoint: State) -> State:
    """It stands under the name of the DataModule's class, which may be a subclass."""
    for value in checkpoint.values():
        if isinstance(value, dict) and {"source", "split", "position"} <= value.keys():
            return value
    return {}


def _from_1(checkpoint: State, saved_settings: Settings) -> None:
    """Format 1 kept how to read and to evaluate only in its run's config."""
    limits = checkpoint.get("tpauc_guarantees") or checkpoint.get("tpauc_operating_point")
    if _is_of_classifier(checkpoint):
        limits = checkpoint["hyper_parameters"] = _ADDED_TO_CLASSIFIER | checkpoint["hyper_parameters"]
    if not limits:
        return
    settings = saved_settings()
    data = settings.get("data", {})
    source = data.get("source", {}).get("init_args", {})
    checkpoint[KEY]["predictor"] = {
        "inputs": inputs_of_format_1(checkpoint, source),
        "region": {"min_tpr": limits["min_tpr"], "max_fpr": limits["max_fpr"]},
        "evaluation": {name: settings[name] for name in _EVALUATION if name in settings},
        "grouped": source.get("group", source.get("group_pattern")) is not None,
        "batch_size": data.get("batch_size"),
    }


def _only_chosen(guarantee: State) -> State:
    """Validation samples used to certify, although they had shaped the model."""
    guarantee = guarantee | {"chose_model": True, "tpr_low": None, "fpr_high": None}
    if guarantee.get("shortfall") in ("copies", "time"):
        guarantee["shortfall"] = "unknown"
    if guarantee["threshold"] is None:
        return guarantee
    return guarantee | {"shortfall": "chosen", "has_margin": guarantee.get("shortfall", "unknown") is None}


def _decision(region: State, stored: State) -> State:
    guarantees, point = stored.get("tpauc_guarantees"), stored.get("tpauc_operating_point")
    decision = {"region": region, "deploy": "safest", "candidates": {}, "calibration": stored.get("tpauc_calibration")}
    if guarantees:
        decision["deploy"] = guarantees["deploy"]
        safest, bounded = _only_chosen(guarantees["safest"]), _only_chosen(guarantees["certified"])
        decision["candidates"] = {"safest": safest, "bounded": bounded}
    elif point:
        decision["candidates"] = {"safest": _only_chosen({"threshold": point["threshold"], "samples": _VALIDATION})}
    return decision | {"nearest": None, "attempts": [], "usual": None}


def _decisions(checkpoint: State, regions: State) -> State:
    region = {name: value for name, value in regions.items() if name not in ("labels", "left_out")}
    if "labels" not in regions:
        return {"": _decision(region, checkpoint)}
    decisions = {}
    for place, label in enumerate(regions["labels"]):
        own = {name: value[place] for name, value in region.items() if isinstance(value, list)}
        decisions[label] = _decision(region | own, (checkpoint.get("tpauc_labels") or {}).get(label, {}))
    return decisions


def _under(state: State, prefix: str) -> State:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def _folds(checkpoint: State, prefix: str) -> list[State]:
    """Return a checkpoint of each fold's network."""
    if "member_checkpoints" in checkpoint:
        return [fold | {KEY: {"format": FORMAT}} for fold in checkpoint["member_checkpoints"]]
    entries = {name: checkpoint[KEY][name] for name in ("objective", "finished_warmup_epochs")}
    shared = {KEY: entries | {"format": FORMAT}, "hyper_parameters": checkpoint["hyper_parameters"]}
    folds = []
    for fold in range(checkpoint[KEY]["members"]):
        weights = _under(checkpoint["state_dict"], f"{prefix}{fold}.")
        folds.append(shared | {"state_dict": {f"network.{key}": value for key, value in weights.items()}})
    return folds


def _members(checkpoint: State) -> list[State]:
    entries, network = checkpoint[KEY], "module"
    if _is_of_classifier(checkpoint):
        network = "network"
    if "members" not in entries:
        return [{"kind": network, "weights": [1.0], "state": None}]
    members = []
    for kind, facts in entries.get("blend", {"network": {"weights": [1.0]}}).items():
        if not any(facts["weights"]):
            continue
        if "blend" in entries:
            prefix = f"network.members.{kind}."
        else:
            prefix = "network."
        if kind == "network":
            shares = [weight / entries["members"] for weight in facts["weights"]]
            members += [{"kind": network, "weights": shares, "state": fold} for fold in _folds(checkpoint, prefix)]
        else:
            state = _under(checkpoint["state_dict"], prefix)
            members.append({"kind": kind, "weights": facts["weights"], "state": state})
    return members


def _has_weights(inputs: State) -> bool:
    table = inputs.get("table") or inputs
    return table.get("layout", {}).get("options", {}).get("weight") is not None


def _from_2(checkpoint: State, saved_settings: Settings) -> None:
    """Format 2 spread the predictor over many keys, and gave an ensemble the looks of one network."""
    entries = checkpoint[KEY]
    record = entries.get("predictor")
    if record is not None:
        recipe = {"options": record.get("model_options", {}), "attributes": record.get("model_attributes", {})}
        model = {"members": _members(checkpoint), "bias": [0.0], "blend": entries.get("blend", {}), "recipe": recipe}
        model["input_shape"] = None
        if _is_of_classifier(checkpoint):
            recipe["checked"] = "predict_step"
            model["input_shape"] = checkpoint["hyper_parameters"]["input_shape"]
        if "blend" in entries:
            model["bias"] = checkpoint["state_dict"]["network.bias"].tolist()
        data, inputs = _data_of(checkpoint), inputs_from_2(record["inputs"], model["input_shape"])
        layout = (inputs.get("table") or inputs).get("layout")
        if layout:
            source = saved_settings().get("data", {}).get("source", {})
            layout["options"] = layout["options"] | {"time": source.get("init_args", {}).get("time")}
        entries["predictor"] = {
            "inputs": inputs,
            "model": model,
            "decisions": _decisions(checkpoint, record["region"]),
            "left_out": record["region"].get("left_out", ()),
            "evaluation": record["evaluation"],
            "data": data and migrated_data(data),
            "seen": None,
            "has_subgroups": False,
            "weighted": _has_weights(record["inputs"]),
            "grouped": record["grouped"],
            "batch_size": record["batch_size"],
            "has_data_hooks": record.get("has_data_hooks", False),
        }
    for key in _THRESHOLD_KEYS:
        checkpoint.pop(key, None)
    if "members" in entries:
        checkpoint.clear()
        checkpoint[KEY] = {"predictor": entries["predictor"]}


_STEPS = {1: _from_1, 2: _from_2}


def migrate(checkpoint: State, saved_settings: Settings = dict) -> None:
    """Bring a loaded checkpoint to today's format, in place."""
    if KEY not in checkpoint and "tpauc_operating_point" not in checkpoint:  # which a user's module had, in format 1
        return
    version = checkpoint.get(KEY, {}).get("format", 1)
    if version > FORMAT:
        raise ValueError(
            f"The checkpoint has format {version}, and this version reads up to {FORMAT}. Upgrade lightning-tpauc."
        )
    checkpoint[KEY] = dict(checkpoint.get(KEY, {}))
    for step in range(version, FORMAT):
        _STEPS[step](checkpoint, saved_settings)
    checkpoint[KEY]["format"] = FORMAT
