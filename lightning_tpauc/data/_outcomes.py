"""Reading the outcomes of a model in service as its training read the labels. An empty cell is not known yet."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_tpauc._types import State
from lightning_tpauc.data._provenance import meanings_of
from lightning_tpauc.data._targets import Labelling
from lightning_tpauc.data.sources._base import Source
from lightning_tpauc.data.sources._encoded import EncodedSource
from lightning_tpauc.data.sources._image_table import ImageTable
from lightning_tpauc.data.sources._listing import Catalog
from lightning_tpauc.data.sources._roles import Roles, catalog_of, label_columns
from lightning_tpauc.data.sources._tabular import Table
from lightning_tpauc.data.tables._labels import label_matrix, read_label_columns
from lightning_tpauc.data.tables._table import Column, RawTable


def label_reading(source: Source, labelling: Labelling) -> dict[str, Any]:
    """Return what a checkpoint keeps for this, in plain types. The functions below take it within ``trained``."""
    source = source.inner if isinstance(source, EncodedSource) else source
    options: dict[str, Any] = {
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


def outcome_columns(trained: dict[str, Any]) -> list[Column]:
    """Return the columns that held the labels, if those came from a table."""
    layout = trained.get("source", {}).get("layout")
    return label_columns(layout["label_name"]) if layout else trained.get("label_columns", [])


def read_outcomes(table: RawTable, columns: Sequence[int], trained: dict[str, Any]) -> np.ndarray:
    """Return 1, 0 or NaN, with a column for each label."""
    labels, ids = trained.get("labels"), np.arange(len(table.lines))
    if labels is None and (trained.get("class_targets") or not trained.get("labelling")):
        meanings = trained.get("class_targets", {})
        if meanings:
            meanings = meanings | meanings_of(trained, label_matrix(table, columns)[1])
        named = ([name for name in meanings if meanings[name] == value] for value in (1, 0, -1))
        return read_label_columns(table, columns, *named, needs_positives=False)
    labelling = Labelling(**trained["labelling"], expected=labels or [table.name(columns[0])])
    if separator := trained.get("tag_separator"):
        catalog = catalog_of(table, ids, None, table.name(columns[0]), Roles(None, None, None), None, separator)
    elif labelling.one_vs_rest:
        classes, names = label_matrix(table, columns)
        catalog = Catalog(ids, classes[:, 0], names, indexed=False)
        labelling = replace(labelling, unmeasured_classes=[*labelling.unmeasured_classes, ""])
    else:
        catalog = Catalog(ids, *label_matrix(table, columns), indexed=False, label_names=labelling.expected)
    return labelling.targets(catalog).of(ids)
