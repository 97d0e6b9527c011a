"""How the samples at hand stand to those that a checkpoint was trained with."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc._privacy import FEWEST_ROWS, blurred, hashed
from lightning_tpauc._types import Options, State
from lightning_tpauc.data._copies import Contents, Identity, any_positive
from lightning_tpauc.data._plan import Plan, Planner
from lightning_tpauc.data._targets import Labelling, listed_labels, reaches, read_labels
from lightning_tpauc.data.sources._base import Catalog, Source
from lightning_tpauc.data.sources._encoded import EncodedSource
from lightning_tpauc.data.sources._image_table import ImageTable
from lightning_tpauc.data.sources._tabular import Table, label_columns
from lightning_tpauc.data.tables._cells import label_key
from lightning_tpauc.data.tables._table import Column, RawTable

Relation = Literal["same", "other split", "other data", "unknown"]
_OPTIONS_SHOWN = {
    "exclude": "Excluded columns",
    "as_features": "Features by your word",
    "group": "Groups",
    "group_pattern": "Groups in the paths",
    "time": "Time",
    "weight": "Weights",
}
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


def meanings_of(trained: State, names: Iterable[str]) -> dict[str, int]:
    """Return 1, 0, or -1 for not measured, for those of some classes that training had."""
    stored = trained["class_targets"]
    found = {name: stored.get(name, stored.get(_hidden(name))) for name in names}
    return {name: meaning for name, meaning in found.items() if meaning is not None}


def relation(trained: State, plan: Plan, source: Source) -> Relation:
    """Compare the ids and the labels, then the inputs, and then the split."""
    if trained["data"] != plan.data_fingerprint:
        return "other data"
    same_split = trained["split"] == plan.split_fingerprint
    if not source.holds_training_data([plan.splits["train"], plan.pooled_rows()] if same_split else []):
        return "other data"
    return "same" if same_split else "other split"


def identity(plan: Plan, contents: Contents | None, rows: np.ndarray) -> Identity:
    """Return what some rows can be known again by. Only ids that the user gave count."""
    contents = contents and Contents(contents.digests[rows], contents.is_distinct[rows])
    ids = plan.catalog.ids[rows] if "id" in plan.catalog.typed and contents else None
    return Identity(len(rows), contents, any_positive(plan.target(rows)), ids, plan.groups(rows))


def check_periods(plan: Plan) -> None:
    """Refuse ready-made splits or folds that contradict the times."""
    times = plan.catalog.times
    if times is None:
        return
    periods = [times[rows] for rows in plan.splits.values() if len(rows)]
    if plan.catalog.folds is not None or any(first.max() >= later.min() for first, later in pairwise(periods)):
        raise ValueError(
            "With `time`, the validation rows come after the training rows, and the test rows after those. The "
            "ready-made splits or folds do not keep to that. Leave out either them or `time`."
        )


def _period(times: np.ndarray, are_dates: bool) -> str:
    ends = blurred(times)[[0, -1]]
    if are_dates:
        return "from {} to {}".format(*np.floor(ends).astype("datetime64[D]"))
    return "from {:.10g} to {:.10g}".format(*ends)


def data_facts(plan: Plan, source: Source) -> dict[str, str]:
    """Return what a reviewer needs to know of the data, its splits and its features. No sample is named."""
    place = getattr(source, "path", None) if hasattr(source, "path") else getattr(source, "root", None)
    name = Path(place).name if isinstance(place, str | Path) else type(source).__name__
    facts = {"Data": f"{name}, {len(plan.catalog.ids):,} samples, digest {plan.data_fingerprint[:12]}"}
    for rows, title in zip(plan.splits.values(), ("Training", "Validation", "Test"), strict=True):
        parts = [f"{len(rows):,} samples", f"{any_positive(plan.target(rows)).sum():,} positive"]
        if plan.catalog.groups is not None:
            parts.append(f"{len(set(plan.catalog.groups[rows].tolist())):,} groups")
        if plan.catalog.times is not None and len(rows):
            parts.append(_period(plan.catalog.times[rows], plan.catalog.times_are_dates))
        facts[f"{title} split"] = ", ".join(parts)
    if features := source.input_reader.columns_read()[0]:
        facts["Features"] = ", ".join(dict.fromkeys(features))
    for option, title in _OPTIONS_SHOWN.items():
        given = getattr(source, option, None)
        if isinstance(given, str | int | list | tuple) and given not in ([], ()):
            facts[title] = ", ".join(map(str, label_columns(given)))
    return facts


def difference(trained: State, plan: Plan, source: Source, planner: Planner) -> str | None:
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
    meanings = meanings_of(trained, plan.catalog.class_names)
    if meanings != planner.class_targets(plan):
        positives, negatives = ([name for name in meanings if meanings[name] == each][:20] for each in (1, 0))
        return (
            "The positive classes are not those that the checkpoint was trained for. Set `positive_classes` to "
            f"{positives}, and `negative_classes` to {negatives}."
        )
    return None


def target_of_new(trained: State, catalog: Catalog, planner: Planner) -> np.ndarray:
    """Return the labels of other data as training had them. What is not known is -1 for one label, and else NaN."""
    if trained.get("labels"):
        try:
            if catalog.classes is not None:
                return planner.labelling.with_gaps().targets(catalog).of(np.arange(len(catalog.ids)))
        except ValueError as error:  # the scores do not depend on the labels
            rank_zero_warn(f"The labels are left out of the output. {error}")
        return np.full((len(catalog.ids), len(trained["labels"])), np.nan, np.float32)
    if catalog.classes is None or catalog.label_names is not None:
        return np.full(len(catalog.ids), -1)
    if (threshold := planner.labelling.positive_threshold) is not None:
        meanings = {name: int(reaches([name], threshold)[0]) for name in catalog.class_names if name}
    else:
        meanings = meanings_of(trained, catalog.class_names)
    return np.array([meanings.get(name, -1) for name in catalog.class_names])[catalog.classes]


def label_reading(source: Source, labelling: Labelling) -> Options:
    """Return what a checkpoint keeps to read outcomes as training read its labels."""
    if isinstance(source, EncodedSource):
        source = source.inner
    options: Options = {
        name: [each.item() if isinstance(each, np.generic) else each for each in getattr(labelling, name)]
        for name in ("positive_classes", "negative_classes", "unmeasured_classes")
    }
    threshold = labelling.positive_threshold
    options |= {"positive_threshold": None if threshold is None else float(threshold)}
    reading: State = {"labelling": options | {"one_vs_rest": bool(labelling.one_vs_rest)}}
    reading |= {"label_columns": [], "tag_separator": None}
    if isinstance(source, Table | ImageTable):
        reading |= {"label_columns": list(map(str, label_columns(source.label))), "tag_separator": source.tag_separator}
    return reading


def outcome_columns(trained: State) -> list[Column]:
    """Return the columns that held the labels, if those came from a table."""
    layout = trained.get("source", {}).get("layout")
    if layout:
        return label_columns(layout["label_name"])
    return trained.get("label_columns", [])


def read_outcomes(table: RawTable, columns: Sequence[int], trained: State) -> np.ndarray:
    """Return 1, 0 or NaN, with a column for each label. An empty cell is not known yet."""
    labels, meanings = trained.get("labels"), trained.get("class_targets", {})
    if labels is None and (meanings or not trained.get("labelling")):
        catalog = listed_labels(table, columns, are_many=True)
        if meanings:
            meanings = meanings | meanings_of(trained, catalog.class_names)
        positive, negative, unmeasured = ([name for name in meanings if meanings[name] == each] for each in (1, 0, -1))
        return read_labels(table, columns, catalog, Labelling(positive, None, negative, unmeasured))
    labelling = Labelling(**trained["labelling"], expected=labels or [table.name(columns[0])])
    separator = trained["tag_separator"]
    catalog = listed_labels(table, columns, are_many=not labelling.one_vs_rest, separator=separator)
    if separator is not None or labelling.one_vs_rest:
        labelling = labelling.with_gaps()
    else:
        catalog.label_names = labelling.expected
    return read_labels(table, columns, catalog, labelling)
