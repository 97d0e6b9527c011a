"""A user's table of features."""

import copy
import hashlib
import os
import warnings
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from torch import Tensor

from lightning_tpauc.data.sources._base import Catalog, InMemorySource
from lightning_tpauc.data.sources._roles import REPEATED, Roles, catalog_of
from lightning_tpauc.data.tables._cells import DecimalMark
from lightning_tpauc.data.tables._doubts import leaking_columns, unlike_training
from lightning_tpauc.data.tables._encoder import ColumnRule, Columns, by_kind, feature_kinds, fit_column, read_columns
from lightning_tpauc.data.tables._encoder_module import EncoderModule
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import ROW_NAMES, Column, RawTable

_SHOWN_FEATURES = 8  # of a row in the report
_READING = ("id", "header", "decimal", "encoding", "sheet")  # the options that a checkpoint keeps for new files


def _row_digests(read: Columns) -> np.ndarray:
    """Return a number for each row's features, which is the same in any format that keeps float32's digits."""
    digests = np.zeros(len(read.numbers), dtype=np.uint64)
    with np.errstate(over="ignore"):
        numbers = (
            np.nan_to_num(column.astype(np.float32) + 0, nan=-np.inf).view(np.uint32) for column in read.numbers.T
        )
        for column in chain(read.categories.T, numbers):
            digests = (digests ^ (digests >> np.uint64(29)) ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return digests


class Table(InMemorySource):
    """A table with one row for each sample. Give columns by name, or by number from 0 (-1 is the last).

    Numbers, dates and categories become features by rules that are learnt on the training split.

    Args:
        path: A CSV or TSV file, gzipped or not; an .xlsx or Parquet file; a folder of Parquet parts; or a DataFrame.
        label: The column of labels.
        exclude: Columns that are not features.
        categorical: Columns of numbers that stand for categories.
        group: A column whose rows stay in one split, such as the patient.
        split: A column of ready-made splits: train, val or test.
        id: A column of unique names for the rows. By default rows are numbered from 0.
        header: Whether there is a header. By default it is found from the content.
        decimal: The decimal mark. By default it is found from the content.
        fold: A column of ready-made folds. `fit` then trains one model for each, as with `--folds`.
        time: A column of dates or numbers. The earliest rows then train, later ones validate and the latest test.
        val_path: A file of its own for the validation split.
        test_path: A file of its own for the test split.
        day_first: Whether 01/02/2024 is in February. By default it is found from the content.
        encoding: The text's encoding, unless it is UTF-8, UTF-16 or Windows-1252.
        sheet: The sheet of a workbook. By default the one that has the named columns.

    Examples:
        >>> import pandas as pd
        >>> Table(pd.DataFrame({"age": [50, 61], "ill": ["no", "yes"]}), label="ill").catalog().class_names
        ['no', 'yes']
    """

    def __init__(
        self,
        path: str,
        label: Column,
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
    ) -> None:
        self.path, self.label, self.exclude, self.categorical = path, label, exclude, categorical
        self.group, self.split, self.id, self.header, self.decimal = group, split, id, header, decimal
        self.fold, self.time, self.val_path, self.test_path = fold, time, val_path, test_path
        self.day_first, self.encoding, self.sheet = day_first, encoding, sheet
        if split is not None and (val_path is not None or test_path is not None):
            raise ValueError("Give the splits either by the column `split`, or as `val_path` and `test_path`.")
        self.rules: list[ColumnRule] = []
        self._layout: dict[str, Any] = {}  # of the training file: its width, its columns' places and its format
        self._encoder: EncoderModule | None = None
        self._embedded = self._fresh = False
        self._ids: np.ndarray | None = None
        self._content = ""  # a digest of the features
        self._trained_content: str | None = ""  # a checkpoint's, which is None if it has none

    def suggest_embeddings(self) -> None:
        self._embedded = True

    def files(self) -> dict[str, Any]:
        """Return the table of each split that has one of its own."""
        paths = {"train": self.path, "val": self.val_path, "test": self.test_path}
        return {split: path for split, path in paths.items() if path is not None}

    def _option(self, name: str) -> Any:
        return self._layout.get("options", {}).get(name) if getattr(self, name) is None else getattr(self, name)

    def _open(self) -> RawTable:
        named = [self.label, *self.exclude, *self.categorical, *(rule["name"] for rule in self.rules)]
        named += self._roles.named() + [column for column in [self._option("id")] if column is not None]
        options = {name: self._option(name) for name in _READING[1:]}
        table, *others = (read_table(path, named, **options) for path in self.files().values())
        self._sizes = [len(part.lines) for part in (table, *others)]
        for other in others:
            table = table.joined(other)
        self._table, self._inputs, blank = table, None, pa.repeat("", len(table.lines))
        if self._layout and table.names is None:  # a last column may be empty here and not have been in training
            table.columns += [blank] * (table.empty_tail - self._layout["empty_tail"])
        if self._layout and table.names is None and len(table.columns) == self._layout["width"] - 1:
            table.columns.insert(self._layout["label"], blank)  # so that numbers mean what they did
        return table

    @property
    def _roles(self) -> Roles:
        return Roles(self.group, self.split, self.fold, self.time)

    def read_new(self, path: Any) -> tuple[Any, Tensor]:
        """Return the ids and the features of another table's rows. Only the features need to be there."""
        self._encoder = self._encoder or EncoderModule(self.rules)
        (new := copy.copy(self)).path, new._ids = path, None
        table = new._open()
        column = None if self._option("id") is None else table.lookup(self._option("id"))
        if column is None:
            return np.arange(len(table.lines)), new._read()
        return table.as_typed(column) if isinstance(path, str | os.PathLike) else path.iloc[
            :, column
        ].array, new._read()

    def catalog(self) -> Catalog:
        table, column = self._open(), None
        splits = np.repeat(np.array(list(self.files()), dtype=object), self._sizes)
        ids = np.arange(len(table.lines))
        ids[splits == "test"] -= (splits != "test").sum()  # so that they are the row numbers of their own file
        if self.id is not None:
            ids = table.text(column := table.find(self.id))
            table.refuse_repeats(column, ids, REPEATED)
        roles = self._roles.present_in(table) if self._layout else self._roles
        label = self.label if not self._layout or self._has_labels() else None
        catalog, self._ids = catalog_of(table, ids, column, label, roles, self.day_first), ids
        catalog.splits = splits if len(self._sizes) > 1 else catalog.splits
        return catalog

    def _has_labels(self) -> bool:
        column = self._table.lookup(self._layout["label_name"] if self._table.names else self._layout["label"])
        return column is not None and all(self._table.values(column)[0])

    def _candidates(self) -> list[int]:
        """Return the columns that have no other role."""
        table = self._table
        roles = (self.label, self.id, *self._roles, *self.exclude, ROW_NAMES if table.lookup(ROW_NAMES) == 0 else None)
        taken = {table.find(column) for column in roles if column is not None}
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

    def fit(self, train_rows: np.ndarray) -> None:
        if self.rules:  # a checkpoint's preprocessing belongs to its weights
            return
        table, options = self._table, {"embedded": self._embedded, "day_first": self.day_first}
        categorical, label = {table.find(column) for column in self.categorical}, table.find(self.label)
        fitted = [
            (column, rule)
            for column in self._candidates()
            for rule in fit_column(table, column, train_rows, categorical=column in categorical, **options)  # type: ignore[arg-type]
        ]
        self.rules = [rule for _, rule in fitted]
        self._layout = {
            "width": len(table.columns),
            "empty_tail": table.empty_tail,
            "label": label,
            "label_name": table.name(label),
            "features": [column for column, _ in fitted],
            "decimal": table.decimal or table.file_decimal,
            "options": {name: getattr(self, name) for name in _READING},
        }
        self._fresh = True

    def inspect(self, rows: np.ndarray, target: np.ndarray) -> None:
        if not self._fresh:
            return
        self._fresh, read = False, self._columns()
        self._inputs = self._encode(read)
        if leaks := leaking_columns(read, self.rules, rows, target):
            rank_zero_warn(
                f"{self._table.path}: {', '.join(map(repr, leaks[:10]))} alone can tell the classes apart almost "
                "without error. A row number, or anything that is recorded after the outcome, gives the label away. "
                "List such a column under `exclude`."
            )
        held_out = np.delete(self._digests, rows)
        copies = int(np.isin(held_out, self._digests[rows]).sum())
        if self.group is None and copies > len(held_out) / 100:
            rank_zero_info(
                f"{copies:,} of the {len(held_out):,} held-out rows have the same features as a training row. If they "
                "are copies of one sample, results will be too good: remove them, or name a `group` column."
            )

    def subgroups(self, by: Column) -> np.ndarray:
        return self._table.names_in(self._table.find(by), allow_missing=True)

    def details(self, row: int) -> dict[str, str]:
        table, shown = self._table, list(dict.fromkeys(self._feature_columns()))[:_SHOWN_FEATURES]
        cells = {table.name(column): table.cell(column, row) for column in shown}
        return {f"{table.row_word} in the file": str(table.lines[row])} | cells

    def input_shape(self) -> tuple[int, ...]:
        return (len(self.input_kinds()),)

    def input_kinds(self) -> list[int]:
        return [kind for rule in self.rules for kind in feature_kinds(rule)]

    def _feature_columns(self) -> list[int]:
        table, width = self._table, self._layout["width"]
        by_position = table.names is None or all(rule["name"].isdecimal() for rule in self.rules)
        if by_position and len(table.columns) != width:
            raise ValueError(
                f"{table.path} has {len(table.columns)} columns. Columns without names are matched by position, so it "
                f"needs the {width} of the training table, or all of them but the label and no header."
            )
        return self._layout["features"] if table.names is None else [table.find(rule["name"]) for rule in self.rules]

    def _columns(self) -> Columns:
        self._table.trained_decimal = self._layout.get("decimal")
        return read_columns(self._table, self._feature_columns(), self.rules, self.day_first)

    def _encode(self, read: Columns) -> Tensor:
        self._encoder = self._encoder or EncoderModule(self.rules)
        if self._ids is not None:
            self._digests = _row_digests(read)
            self._content = hashlib.sha256(self._digests[self._ids.argsort(kind="stable")].tobytes()).hexdigest()
        return self._encoder.encode(read, self._table.path)

    def _read(self) -> Tensor:
        features = self._encode(read := self._columns())
        if self._ids is None or self._trained_content not in ("", self._content):
            for doubt in unlike_training(read, self._table, self._feature_columns(), self.rules):
                warnings.warn(doubt, stacklevel=1)
        return features

    def holds_training_data(self, possible_rows: Sequence[np.ndarray]) -> bool:
        if self._trained_content is not None:
            self._all_inputs()
            return self._trained_content in ("", self._content)
        # A checkpoint without a digest still has the means of its training rows.
        numbers, rules = np.ma.masked_invalid(self._columns().numbers), by_kind(self.rules, self.rules)[0]
        centres, spreads = (np.array([rule[name] for rule in rules]) for name in ("centre", "spread"))
        gaps = (np.abs(numbers[rows].mean(0).filled(0) - centres) for rows in possible_rows)
        return not rules or not possible_rows or any((gap <= 1e-6 * (spreads + np.abs(centres))).all() for gap in gaps)

    def state_dict(self) -> dict[str, Any]:
        if self.rules:
            self._all_inputs()
        return {"rules": self.rules, "layout": self._layout, "content": self._content}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "rules" not in state:
            raise ValueError("The checkpoint was not trained on a table. Use the config.yaml of the run that wrote it.")
        self._trained_content, self._fresh = state.get("content"), False
        if (state["rules"], state["layout"]) != (self.rules, self._layout):
            self.rules, self._layout, self._inputs, self._encoder = state["rules"], state["layout"], None, None
