"""How the samples at hand stand to those that a checkpoint was trained with."""

from typing import Any, Literal

import numpy as np
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc.data._classes import reaches
from lightning_tpauc.data._plan import Plan
from lightning_tpauc.data._planner import Planner
from lightning_tpauc.data.sources import Catalog, Source

Relation = Literal["same", "other split", "other data", "unknown"]


def provenance(plan: Plan, planner: Planner) -> dict[str, Any]:
    """Return what a checkpoint keeps to know its data again. The functions below take it as ``trained``."""
    fingerprints = {"data": plan.data_fingerprint, "split": plan.split_fingerprint}
    return {"class_targets": planner.class_targets(plan), "labels": plan.targets.names, **fingerprints}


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
    if trained["class_targets"] != planner.class_targets(plan):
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
    return np.array([trained["class_targets"].get(name, -1) for name in catalog.class_names])[catalog.classes]
