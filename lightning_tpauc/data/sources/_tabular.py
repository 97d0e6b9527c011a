"""A user's table: its features, and the columns that say what a sample is, such as its label and its group."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lightning_tpauc._types import Options, State
from lightning_tpauc.data._copies import Contents
from lightning_tpauc.data._targets import listed_labels
from lightning_tpauc.data.inputs._base import Reading
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.data.sources._base import Catalog, InMemorySource, split_name
from lightning_tpauc.data.tables._cells import DecimalMark
from lightning_tpauc.data.tables._dates import read_times
from lightning_tpauc.data.tables._encoder import ColumnRule, Columns
from lightning_tpauc.data.tables._inspection import (
    cell_contents,
    has_training_means,
    row_contents,
    row_digests,
    table_digest,
)
from lightning_tpauc.data.tables._roles import FittedRows, unnamed_roles
from lightning_tpauc.data.tables._table import ROW_NAMES, Column, RawTable
from lightning_tpauc.functional._labels import is_for_each

REPEATED = "one sample could be in two splits. Remove one of the rows; for several rows of one subject, use `group`."

_SHOWN_FEATURES, _SHOWN_CHARACTERS = 8, 160  # of a row in the report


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


def has_labels(table: RawTable, columns: Sequence[int | None]) -> bool:
    """Say whether new data for a trained model has its labels."""
    if None in columns:
        if set(columns) != {None}:
            warnings.warn(f"{table.path} has only some of the labels' columns, so no label is read.", stacklevel=1)
        return False
    return any(cell for column in columns for cell in table.values(column or 0)[0])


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
    group_pattern: str | None = None,
) -> Catalog:
    """Return the catalog of a table's rows. Without a ``label``, it serves only to predict."""
    catalog = Catalog(ids, None, [], indexed=False)
    if label is not None:
        columns = list(map(table.find, label_columns(label)))
        catalog = replace(listed_labels(table, columns, are_many=is_for_each(label), separator=tag_separator), ids=ids)
    if id_column is None:
        catalog.typed = {}
    else:
        catalog.typed = {"id": table.as_typed(id_column)}
    if roles.group is not None and group_pattern is not None:
        catalog.typed["group"] = table.groups(roles.group, group_pattern)
    elif roles.group is not None:
        catalog.typed["group"] = table.as_typed(table.find(roles.group))
    if label is None:
        return catalog
    if roles.group is not None:
        catalog.groups = table.groups(roles.group, group_pattern)
    if roles.fold is not None:
        catalog.folds = table.text(table.find(roles.fold), as_labels=True, allow_missing=True)
    if roles.split is not None:
        catalog.splits = _splits(table, table.find(roles.split))
    if roles.time is not None:
        catalog.times = read_times(table, table.find(roles.time), day_first)
        catalog.times_are_dates = not table.is_numeric(table.find(roles.time))
    if roles.weight is not None:
        catalog.weights = table.weights(roles.weight)
    return catalog


class Table(InMemorySource):
    """A data source for a table with one row for each sample.

    Give columns by name, or by number from 0 (-1 is the last).

    Numbers, dates and categories become features by rules that are learnt on the training split.

    Args:
        path: A CSV or TSV file, gzipped or not; an .xlsx or Parquet file; a folder of Parquet parts; or a DataFrame.
        label: The column of labels, or a list of columns for several labels. With several, an empty cell means that the
            label was not measured.
        exclude: Columns that are not features.
        categorical: Columns of numbers that stand for categories.
        group: A column of groups, such as the patient. The rows of one group stay in one split.
        split: A column of ready-made splits: train, val or test.
        id: A column of unique names for the rows. By default rows are numbered from 0.
        header: Whether there is a header. By default it is found from the content.
        decimal: The decimal mark. By default it is found from the content.
        fold: A column of ready-made folds. `fit` then trains one model for each, as with `--folds`.
        time: A column of dates or numbers. The earliest rows are then used for training, later ones for validation, and
            the latest for the test.
        val_path: A separate file that holds the validation split.
        test_path: A separate file that holds the test split.
        day_first: Whether 01/02/2024 is in February. By default it is found from the content.
        encoding: The text's encoding, unless it is UTF-8.
        sheet: The sheet of a workbook. By default the one that has the named columns.
        tag_separator: The separator between tags, if the column of labels holds lists such as `Mass|Nodule`.
        weight: A column of sample weights, which count in training and in the evaluation.
        text: Columns of free text, such as a title and an abstract. They are read as one text, in this order.
        as_features: Columns that are honest features, although they look like the label, a group or the time.
        group_pattern: A regular expression that finds the group in the cells of `group`, such as `patient([0-9]+)` in
            a path. The group is the first part in parentheses, or else the whole match.

    Examples:
        >>> import pandas as pd
        >>> Table(pd.DataFrame({"age": [50, 61], "ill": ["no", "yes"]}), label="ill").catalog().class_names
        ['no', 'yes']
    """

    input_reader: TableInputs

    def __init__(
        self,
        path: str,
        label: Column | list[Column],
        *,
        exclude: Sequence[Column] = (),
        categorical: Sequence[Column] = (),
        group: Column | None = None,
        split: Column | None = None,
        id: Column | None = None,
        header: bool | None = None,
        decimal: DecimalMark | None = None,
        fold: Column | None = None,
        time: Column | None = None,
        val_path: str | None = None,
        test_path: str | None = None,
        day_first: bool | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        tag_separator: str | None = None,
        weight: Column | None = None,
        text: Column | list[Column] | None = None,
        as_features: Sequence[Column] = (),
        group_pattern: str | None = None,
    ) -> None:
        self.path, self.label, self.exclude, self.categorical = path, label, exclude, categorical
        self.group, self.split, self.id, self.header, self.decimal = group, split, id, header, decimal
        self.fold, self.time, self.val_path, self.test_path = fold, time, val_path, test_path
        self.day_first, self.encoding, self.sheet = day_first, encoding, sheet
        self.tag_separator, self.weight, self.as_features = tag_separator, weight, as_features
        self.text = [] if text is None else label_columns(text)
        self.group_pattern = group_pattern
        check_label_options(label, tag_separator)
        if group_pattern is not None and group is None:
            raise ValueError("`group_pattern` finds the group in a column. Name that column as `group`.")
        if split is not None and (val_path is not None or test_path is not None):
            raise ValueError("Give the splits either by the column `split`, or as `val_path` and `test_path`.")
        self.input_reader = TableInputs(**self._reading_options())
        self._needs_inspection = False
        self._content = ""  # a digest of the features
        self._trained_content: str | None = ""  # a checkpoint's, which is None if it has none

    @property
    def rules(self) -> list[ColumnRule]:
        """The rules that turn each column into features. They are available once the table has been fitted."""
        return self.input_reader.rules

    @property
    def _is_fitted(self) -> bool:
        return bool(self.input_reader.layout)

    @property
    def _roles(self) -> Roles:
        return Roles(self.group, self.split, self.fold, self.time, self.weight)

    def _reading_options(self) -> Options:
        names = (
            "id",
            "group",
            "header",
            "decimal",
            "day_first",
            "encoding",
            "sheet",
            "weight",
            "time",
            "group_pattern",
        )
        return {name: getattr(self, name) for name in names}

    def catalog(self) -> Catalog:
        self.input_reader.options = self._reading_options()  # a subclass may have changed them
        paths = {"train": self.path, "val": self.val_path, "test": self.test_path}
        files = {split: path for split, path in paths.items() if path is not None}
        wanted = [*label_columns(self.label), *self.exclude, *self.categorical, *self.text, *self._roles.named()]
        table = self._table = self.input_reader.open(list(files.values()), wanted)
        splits = np.repeat(np.array(list(files), dtype=object), table.file_sizes())
        ids, id_column = np.arange(len(table.lines)), None
        ids[splits == "test"] -= (splits != "test").sum()  # so that they are the row numbers of their own file
        if self.id is not None:
            id_column = table.find(self.id)
            ids = table.text(id_column)
            table.refuse_repeats(id_column, ids, REPEATED)
        if self._is_fitted:
            roles = self._roles.present_in(table)
        else:
            roles = self._roles
        if not self._is_fitted or self._has_labels():
            label = self.label
        else:
            label = None
        catalog = catalog_of(
            table, ids, id_column, label, roles, self.day_first, self.tag_separator, self.group_pattern
        )
        if len(files) > 1:
            catalog.splits = splits
        self._ids, self._inputs = ids, None
        vars(self).pop("texts", None)
        return catalog

    def _has_labels(self) -> bool:
        layout = self.input_reader.layout
        columns = label_columns(layout["label_name"] if self._table.names else layout["label"])
        return has_labels(self._table, list(map(self._table.lookup, columns)))

    @cached_property
    def texts(self) -> list[str]:
        """Each row's text, once the table is fitted. Without columns of text, nothing."""
        return self.input_reader.texts(self._table)

    def subgroups(self, by: Column) -> np.ndarray:
        return self._table.subgroups(by)

    def details(self, row: int) -> dict[str, str]:
        table = self._table
        shown = list(dict.fromkeys(self.input_reader.feature_columns(table)))[:_SHOWN_FEATURES]
        cells = {table.name(column): table.cell(column, row) for column in shown}
        if self.texts:
            cells = {"text": self.texts[row][:_SHOWN_CHARACTERS]} | cells
        return {f"{table.row_word} in the file": str(table.lines[row])} | cells

    def _feature_columns(self) -> list[int]:
        """Return the columns that a model may read, with those of text."""
        return feature_columns(self._table, [*label_columns(self.label), self.id, *self._roles, *self.exclude])

    def fit(self, train_rows: np.ndarray) -> None:
        if self._is_fitted:  # a checkpoint's preprocessing belongs to its weights
            return
        table = self._table
        labels = list(map(table.find, label_columns(self.label)))
        readable, texts = self._feature_columns(), list(map(table.find, self.text))
        if taken := [table.name(column) for column in texts if column not in readable]:
            raise ValueError(f"The column {taken[0]!r} is listed under `text`, and has another role too. Give it one.")
        features = [column for column in readable if column not in texts]
        categorical = {table.find(column) for column in self.categorical}
        self.input_reader.fit(table, features, categorical, texts, labels, train_rows)
        if texts and not any(self.texts[row] for row in train_rows):
            raise ValueError(f"{table.path}: the columns {self.text} are empty in every training row. Check `text`.")
        if not texts and not any(
            rule.get("spread") or rule.get("flag_missing") or rule.get("categories", ())[1:] for rule in self.rules
        ):
            raise ValueError(
                f"{table.path}: every feature is constant in the training rows, so there is nothing to learn from. Add "
                "columns that vary, and check `exclude`."
            )
        self._needs_inspection = True

    def inspect(self, rows: FittedRows) -> None:
        if not self._needs_inspection:
            return
        table, columns = self._table, self.input_reader.columns(self._table)
        self._inputs = self._encode(columns)
        trusted = set(map(table.find, self.as_features))
        places = self.input_reader.feature_columns(table)
        for column, doubt in unnamed_roles(table, places, columns, self.rules, rows):
            if column not in trusted:
                raise ValueError(
                    f"{table.path}: the column {table.name(column)!r} {doubt}. A test would then look better than new "
                    "data. List it under `exclude`, or, if it is an honest feature, under `as_features`."
                )
        self._needs_inspection = False

    def _encode(self, columns: Columns) -> Tensor:
        self._content = table_digest(row_digests(columns, self.texts), self._ids)
        return self.input_reader.encoder.encode(columns, self._table.path)

    def _read(self) -> Tensor:
        return self._encode(self.input_reader.columns(self._table))

    def reading(self) -> Reading:
        inputs, table = self.input_reader, self._table
        return Reading(
            (),
            times=lambda: inputs.times(table),
            tracked=lambda: inputs.tracked(table, inputs.columns(table)),
            texts=lambda: self.texts,
            cell=partial(inputs.cell, table),
        )

    def copies(self) -> Contents:
        table, texts = self._table, list(map(self._table.find, self.text))
        if self._is_fitted:
            features = sorted(set(self.input_reader.feature_columns(table)))
        else:
            features = [column for column in self._feature_columns() if column not in texts]
        return cell_contents(table, features, texts)

    def contents(self) -> Contents:
        return row_contents(self.input_reader.columns(self._table), self.rules, self.texts)

    def holds_training_data(self, possible_rows: Sequence[np.ndarray]) -> bool:
        if self._trained_content is None:
            return has_training_means(self.input_reader.columns(self._table), self.rules, possible_rows)
        self._all_inputs()
        return self._trained_content in ("", self._content)

    def state_dict(self) -> State:
        if self._is_fitted:
            self._all_inputs()
        return {"rules": self.rules, "layout": self.input_reader.layout, "content": self._content}

    def load_state_dict(self, state: State) -> None:
        if "rules" not in state:
            raise ValueError("The checkpoint was not trained on a table. Use the config.yaml of the run that wrote it.")
        self._trained_content, self._needs_inspection = state["content"], False
        if (state["rules"], state["layout"]) != (self.rules, self.input_reader.layout):
            self.input_reader.adopt(state["rules"], state["layout"])
            self._inputs = None
            vars(self).pop("texts", None)
