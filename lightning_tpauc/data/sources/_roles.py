"""The columns of a table that say what a sample is, and are no features: its label, group, split and so on."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lightning_tpauc.data.sources._listing import Catalog, number_classes, split_name
from lightning_tpauc.data.tables._dates import read_dates
from lightning_tpauc.data.tables._table import ROW_NAMES, Column, RawTable

REPEATED = "one sample could be in two splits. Remove one of the rows; for several rows of one subject, use `group`."


class Roles(NamedTuple):
    """The optional columns."""

    group: Column | None
    split: Column | None
    fold: Column | None
    time: Column | None = None

    def named(self) -> list[Column]:
        """Return those that are given."""
        return [column for column in self if column is not None]

    def present_in(self, table: RawTable) -> "Roles":
        """New data for a trained model may lack the columns that only training needs."""
        return Roles(*(None if column is None or table.lookup(column) is None else column for column in self))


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


def _times(table: RawTable, column: int, day_first: bool | None) -> np.ndarray:
    numeric = table.is_numeric(column)
    times = table.numbers(column) if numeric else read_dates(table, column, day_first).moments
    table.refuse_missing(column, np.isnan(times))
    return times


def catalog_of(
    table: RawTable,
    ids: np.ndarray,
    id_column: int | None,
    label: Column | None,
    roles: Roles,
    day_first: bool | None = None,
) -> Catalog:
    """Return the catalog of a table's rows. Without a ``label``, it serves only to predict."""
    catalog = Catalog(ids, None, [], indexed=False)
    catalog.typed = {} if id_column is None else {"id": table.as_typed(id_column)}
    if roles.group is not None:
        catalog.typed["group"] = table.as_typed(table.find(roles.group))
    if label is None:
        return catalog
    catalog.classes, catalog.class_names = number_classes(table.text(table.find(label), as_labels=True))
    if roles.group is not None:
        catalog.groups = table.groups(roles.group)
    if roles.fold is not None:
        catalog.folds = table.text(table.find(roles.fold), as_labels=True, allow_missing=True)
    if roles.split is not None:
        catalog.splits = _splits(table, table.find(roles.split))
    if roles.time is not None:
        catalog.times = _times(table, table.find(roles.time), day_first)
    return catalog
