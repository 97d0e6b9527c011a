"""Configs of earlier versions, and the names under which their comparisons kept each trial."""

import hashlib
import json
from pathlib import Path

from lightning_tpauc._types import Options

_ADDED_TO_DATA = {"negative_classes": [], "unmeasured_classes": [], "one_vs_rest": False}

# Up to release 3, a trial's key left out the options that had these values, which were the defaults.
_OMITTED_OF_MODEL = json.loads("""{
    "backbone": "linear", "objective": "tpauc", "warmup_epochs": null, "warmup_share": null, "warmup_objective": "bce",
    "optimizer": "adamw", "learning_rate": 0.003, "weight_decay": 0.05, "schedule": "linear", "pretrained": false,
    "hidden_sizes": [128, 128], "dropout": 0.0, "input_shape": null, "input_kinds": null, "image_size": null,
    "frozen_epochs": 0, "body_rate_factor": 1.0, "weight_averaging": null, "labels": null, "left_out": null,
    "hub_config": null
}""")
_OMITTED_OF_DATA = json.loads("""{
    "positive_classes": [], "positive_threshold": null, "negative_classes": [], "unmeasured_classes": [],
    "one_vs_rest": false, "imbalance": null, "imbalance_ratio": null, "val_share": 0.15, "test_share": 0.15, "seed": 0,
    "batch_size": 128, "positives_per_batch": null, "flip": false, "shift": 0, "rotation": 0.0, "num_workers": 0,
    "return_indices": false, "fold": null, "encoder": null
}""")


_WITHOUT_WARMUP = ("band", "bce", "BandLoss", "CrossEntropyLoss")


def with_earlier_warmup(model: Options) -> Options:
    """Up to release 3, `band` and `bce` too had a warm-up of a fifth of the run, unless its length was given."""
    objective = model.get("objective")
    if isinstance(objective, dict):
        objective = objective.get("class_path", "").rpartition(".")[2]
    lengths = model.get("warmup_epochs", 0), model.get("warmup_share", 0)
    if objective in _WITHOUT_WARMUP and lengths == (None, None) and model.get("warmup_objective") == "bce":
        return model | {"warmup_share": 0.2}
    return model


def _with_untagged_rows(data: Options) -> Options:
    """Up to release 3, a row without tags was not measured, unless it was said to be negative."""
    source, unmeasured = data.get("source"), data.get("unmeasured_classes", [])
    has_tags = isinstance(source, dict) and source.get("init_args", {}).get("tag_separator") is not None
    if not has_tags or {"", None} & {*data.get("negative_classes", []), *unmeasured}:
        return data
    return data | {"unmeasured_classes": [*unmeasured, ""]}


def as_it_ran(settings: Options) -> Options:
    """Return a config of format 1 with what then went without saying."""
    for section, migrated in (("model", with_earlier_warmup), ("data", _with_untagged_rows)):
        if settings.get("config_format") == 1 and isinstance(settings.get(section), dict):
            settings = settings | {section: migrated(settings[section])}
    return settings


def migrated_settings(settings: Options) -> Options:
    """Give a run's saved config the options that were added since, with the values that it ran with."""
    data = settings.get("data")
    if isinstance(data, dict) and "source" in data:
        settings = settings | {"data": _ADDED_TO_DATA | data}
    return {"members": ["network"]} | as_it_ran(settings)


def _as_keyed(full: Options, chosen: Options, omitted: Options) -> Options:
    """An option that is not in the table is newer, and counts unless it is at today's default."""
    options = {name: value for name, value in chosen.items() if name not in omitted}
    for name, value in omitted.items():
        if name in full and full[name] != value:
            options[name] = chosen.get(name, full[name])
    return options


def rekey_trial(folder: Path, key: str, full: Options, chosen: Options) -> None:
    """Give today's ``key`` to the result that an earlier version left of a trial.

    Args:
        folder: Where results are kept.
        key: The digest of ``full``.
        full: All that decides the trial.
        chosen: The same, without the options that are at today's defaults.
    """
    model = full["model"]
    if full["reference"]:  # whose model only says how the data is read
        _rekey(folder, key, full, chosen, chosen["model"])
        return
    if with_earlier_warmup(model) != model:  # no trial of that time did without one
        return
    unsaid = model | {"warmup_share": None}
    for spelling in [model, unsaid] if with_earlier_warmup(unsaid) == model else [model]:
        _rekey(folder, key, full, chosen, _as_keyed(spelling, chosen["model"], _OMITTED_OF_MODEL))


def _rekey(folder: Path, key: str, full: Options, chosen: Options, model: Options) -> None:
    facts = [
        chosen["trainer"],
        model,
        _as_keyed(full["data"], chosen["data"], _OMITTED_OF_DATA),
        *(full[name] for name in ("data_digest", "regions", "fold")),
        None,  # the length of a shared warm-up
    ]
    aggregate = full["aggregate"] and {"aggregate": full["aggregate"]}
    facts += filter(None, [full["reference"], aggregate, full["labelling"]])
    earlier = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:20]
    for suffix in ("npz", "json"):  # the record goes last, since it says that the trial is done
        if (folder / f"{earlier}.{suffix}").is_file():
            (folder / f"{earlier}.{suffix}").replace(folder / f"{key}.{suffix}")
