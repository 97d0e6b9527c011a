"""How the samples at hand stand to those that a checkpoint was trained with."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._privacy import FEWEST_ROWS, hashed
from lightning_tpauc.data._classes import reaches
from lightning_tpauc.data._plan import Plan
from lightning_tpauc.data._planner import Planner
from lightning_tpauc.data.sources._base import Source
from lightning_tpauc.data.sources._listing import Catalog
from lightning_tpauc.data.tables._cells import label_key

Relation = Literal["same", "other split", "other data", "unknown"]
_CLASS_BUCKETS = 1 << 24


def provenance(plan: Plan, planner: Planner) -> dict[str, Any]:
    """Return what a checkpoint keeps to know its data again. The functions below take it as ``trained``."""
    fingerprints = {"data": plan.data_fingerprint, "split": plan.split_fingerprint}
    sizes = np.bincount(plan.targets.classes.ravel(), minlength=len(plan.catalog.class_names))
    class_targets = {}
    for (name, meaning), size in zip(planner.class_targets(plan).items(), sizes, strict=False):
        is_rare = meaning != 1 and size < FEWEST_ROWS  # a positive one is named in the config anyway
        class_targets[_hidden(name) if is_rare else name] = meaning
    return {"class_targets": class_targets, "labels": plan.targets.names, **fingerprints}


def _hidden(name: str) -> str:
    return f"#{hashed(label_key(name), _CLASS_BUCKETS)}"


def meanings_of(trained: dict[str, Any], names: Iterable[str]) -> dict[str, int]:
    """Return 1, 0, or -1 for not measured, for those of some classes that training had."""
    stored = trained["class_targets"]
    found = {name: stored.get(name, stored.get(_hidden(name))) for name in names}
    return {name: meaning for name, meaning in found.items() if meaning is not None}


def relation(trained: dict[str, Any], plan: Plan, source: Source) -> Relation:
    """Compare the ids and the labels, then the inputs, and then the split."""
    if trained["data"] != plan.data_fingerprint:
        return "other data"
    same_split = trained["split"] == plan.split_fingerprint
    if not source.holds_training_data([plan.splits["train"], plan.pooled_rows()] if same_split else []):
        return "other data"
    return "same" if same_split else "other split"


def difference(trained: dict[str, Any], plan: Plan, source: Source, planner: Planner) -> str | None:
    """Return what would make results on this plan misleading."""
    found = relation(trained, plan, source)
    if found == "other data":
        if planner.shares[0] == 0:
            return None
        return (
            "This is not the data that the checkpoint was trained with, and it is split anew. If it holds the old "
            "samples, results are too good. If it is all new, test all of it with `test_share=1` and `val_share=0`."
        )
    if found == "other split":
        return (
            "This is not the split that the checkpoint was trained with, so training samples are now held out and "
            "results are too good. Restore `seed` and the shares."
        )
    if meanings_of(trained, plan.catalog.class_names) != planner.class_targets(plan):
        return "The positive classes are not those that the checkpoint was trained for."
    return None


def target_of_new(trained: dict[str, Any], catalog: Catalog, planner: Planner) -> np.ndarray:
    """Return the labels of other data as training had them. What is not known is -1 for one label, and else NaN."""
    if trained.get("labels"):
        try:
            if catalog.classes is not None:
                return planner.labelling.targets(catalog).of(np.arange(len(catalog.ids)))
        except ValueError as error:  # the scores do not depend on the labels
            rank_zero_warn(f"The labels are left out of the output. {error}")
        return np.full((len(catalog.ids), len(trained["labels"])), np.nan, np.float32)
    if catalog.classes is None or catalog.label_names is not None:
        return np.full(len(catalog.ids), -1)
    if (threshold := planner.labelling.positive_threshold) is not None:
        return reaches(catalog.class_names, threshold).astype(np.int64)[catalog.classes]
    meanings = meanings_of(trained, catalog.class_names)
    return np.array([meanings.get(name, -1) for name in catalog.class_names])[catalog.classes]
