"""The columns of a table that say what a sample is, and are no features: its label, group, split and so on."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lightning_tpauc.data._targets import listed_labels, refuse_unlabelled
from lightning_tpauc.data.sources._listing import Catalog, split_name
from lightning_tpauc.data.tables._dates import read_times
from lightning_tpauc.data.tables._table import ROW_NAMES, Column, RawTable
from lightning_tpauc.functional._labels import is_for_each

REPEATED = "one sample could be in two splits. Remove one of the rows; for several rows of one subject, use `group`."


class Roles(NamedTuple):
    """The optional columns."""

    group: Column | None
    split: Column | None
    fold: Column | None
    time: Column | None = None
    weight: Column | None = None

    def named(self) -> list[Column]:
        """Return those that are given."""
        return [column for column in self if column is not None]

    def present_in(self, table: RawTable) -> "Roles":
        """New data for a trained model may lack the columns that only training needs."""
        return Roles(*(None if column is None or table.lookup(column) is None else column for column in self))


def label_columns(label: Column | Sequence[Column]) -> list[Column]:
    """Return the one column of labels, or the several, as a list."""
    return list(label) if is_for_each(label) else [label]  # type: ignore[arg-type, list-item]


def check_label_options(label: Column | Sequence[Column], tag_separator: str | None) -> None:
    """Refuse a list of tags in each of several columns."""
    if tag_separator is not None and (is_for_each(label) or not tag_separator):
        raise ValueError("`tag_separator` is a mark such as '|' that stands between the tags of one column, `label`.")


def has_labels(table: RawTable, columns: Sequence[int | None], may_have_gaps: bool) -> bool:
    """Say whether new data for a trained model has its labels."""
    if None in columns:
        if set(columns) != {None}:
            warnings.warn(f"{table.path} has only some of the labels' columns, so no label is read.", stacklevel=1)
        return False
    cells = [cell for column in columns for cell in table.values(column or 0)[0]]
    if not may_have_gaps and any(cells) and not all(cells):
        warnings.warn(
            f"{table.path} has rows without a label, so no label is read. To follow outcomes of which only some are "
            "known, give this file itself to `monitor`.",
            stacklevel=1,
        )
    return any(cells) if may_have_gaps else all(cells)


def feature_columns(table: RawTable, others: Iterable[Column | None]) -> list[int]:
    """Return the columns that have no other role."""
    taken = {table.find(column) for column in others if column is not None}
    if table.lookup(ROW_NAMES) == 0:
        taken.add(0)
    features = [column for column in range(len(table.columns)) if column not in taken]
    if not features:
        raise ValueError(f"{table.path} has no column left to use as a feature.")
    for column in features:
        if table.names and table.names[column] in ("", "Unnamed: 0") and any(table.values(column)[0]):
            raise ValueError(
                f"{table.path}: column {column} has no name, as a saved row index has none, and row numbers can "
                f"give the label away. Name it, or leave it out with `exclude: [{column}]`."
            )
        table.find(table.name(column))  # refuses a repeated name, which a later file could not be matched by
    return features


def _splits(table: RawTable, column: int) -> np.ndarray:
    cells, rows = table.values(column)
    splits = [split_name(cell) for cell in cells]
    if None in splits:
        where = table.where(column, int((rows == splits.index(None)).argmax()))
        raise ValueError(f"{where}: {cells[splits.index(None)]!r} is not one of train, val and test.")
    return np.array(splits, dtype=object)[rows]


def catalog_of(
    table: RawTable,
    ids: np.ndarray,
    id_column: int | None,
    label: Column | Sequence[Column] | None,
    roles: Roles,
    day_first: bool | None = None,
    tag_separator: str | None = None,
) -> Catalog:
    """Return the catalog of a table's rows. Without a ``label``, it serves only to predict."""
    catalog = Catalog(ids, None, [], indexed=False)
    if label is not None:
        columns = list(map(table.find, label_columns(label)))
        catalog = replace(listed_labels(table, columns, are_many=is_for_each(label), separator=tag_separator), ids=ids)
        refuse_unlabelled(table, columns[0], catalog)
    catalog.typed = {} if id_column is None else {"id": table.as_typed(id_column)}
    if roles.group is not None:
        catalog.typed["group"] = table.as_typed(table.find(roles.group))
    if label is None:
        return catalog
    if roles.group is not None:
        catalog.groups = table.groups(roles.group)
    if roles.fold is not None:
        catalog.folds = table.text(table.find(roles.fold), as_labels=True, allow_missing=True)
    if roles.split is not None:
        catalog.splits = _splits(table, table.find(roles.split))
    if roles.time is not None:
        catalog.times = read_times(table, table.find(roles.time), day_first)
    if roles.weight is not None:
        catalog.weights = table.weights(roles.weight)
    return catalog
