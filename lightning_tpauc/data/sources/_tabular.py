"""A user's table: of features, or of the paths of images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from lightning_tpauc.data.sources._base import Catalog, InMemorySource, number_classes, split_name
from lightning_tpauc.data.sources._images import ImageFileSource, existing_folder
from lightning_tpauc.data.tables._cells import DecimalMark
from lightning_tpauc.data.tables._encoder import ColumnRule, encode, fit_column, rule_width
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import Column, RawTable

_SHOWN_FEATURES = 8  # of a row in the report
_REPEATED = "one sample could be in two splits. Remove one of the rows; for several rows of one subject, use `group`."


def _labelled_catalog(
    table: RawTable, ids: np.ndarray, label: Column, group: Column | None, split: Column | None, fold: Column | None
) -> Catalog:
    classes, names = number_classes(table.text(table.find(label), as_labels=True))
    catalog = Catalog(ids, classes, names, indexed=False)
    if group is not None:
        catalog.groups = table.text(table.find(group), as_labels=True)
    if fold is not None:
        catalog.folds = table.text(table.find(fold), as_labels=True, allow_missing=True)
    if split is not None:
        cells = table.text(column := table.find(split))
        splits = [split_name(cell) for cell in cells]
        if None in splits:
            row = splits.index(None)
            raise ValueError(f"{table.where(column, row)}: {cells[row]!r} is not one of train, val and test.")
        catalog.splits = np.array(splits, dtype=object)
    return catalog


def _unless_absent(table: RawTable, column: Column | None, trained: bool) -> Column | None:
    """New data for a trained model may lack the columns that only training needs."""
    return None if column is None or (trained and table.lookup(column) is None) else column


class Table(InMemorySource):
    """A CSV, TSV or Parquet file with one row for each sample.

    Numeric columns are standardised, with the median and a flag for missing values. Other columns are one-hot
    encoded. Give columns by name, or by number from 0 (-1 is the last).

    Args:
        path: The file.
        label: The column of labels.
        exclude: Columns that are not features.
        categorical: Columns of numbers that stand for categories.
        group: A column whose rows stay in one split, such as the patient.
        split: A column of ready-made splits: train, val or test.
        id: A column of unique names for the rows. By default rows are numbered from 0.
        header: Whether there is a header. By default it is found from the content.
        decimal: The decimal mark. By default it is found from the content.
        fold: A column of ready-made folds. `fit` then trains one model for each, as with `--folds`.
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
    ) -> None:
        self.path, self.label, self.exclude, self.categorical = path, label, exclude, categorical
        self.group, self.split, self.id, self.header, self.decimal = group, split, id, header, decimal
        self.fold = fold
        self.rules: list[ColumnRule] = []
        self._layout: dict[str, Any] = {}  # of the training file: its width, and the places of its label and features

    def _open(self) -> RawTable:
        named = [self.label, *self.exclude, *self.categorical, *(rule["name"] for rule in self.rules)]
        named += [column for column in (self.group, self.split, self.id, self.fold) if column is not None]
        table = self._table = read_table(self.path, named, header=self.header, decimal=self.decimal)
        self._inputs = None
        if self._layout and table.names is None:  # a last column may be empty here and not have been in training
            table.columns += [[""] * len(table.lines)] * (table.empty_tail - self._layout["empty_tail"])
        if self._layout and table.names is None and len(table.columns) == self._layout["width"] - 1:
            table.columns.insert(self._layout["label"], [""] * len(table.lines))  # so that numbers mean what they did
        return table

    def read_new(self) -> tuple[Any, Tensor]:
        """Return the ids and the features of every row, for a trained model. Only the features need to be there."""
        table = self._open()
        column = None if self.id is None else table.lookup(self.id)
        if column is None:
            return np.arange(len(table.lines)), self._read()
        given: Any = self.path
        return table.text(column) if isinstance(given, str | os.PathLike) else given.iloc[:, column].array, self._read()

    def catalog(self) -> Catalog:
        table = self._open()
        ids = np.arange(len(table.lines))
        if self.id is not None:
            ids = table.text(column := table.find(self.id))
            table.refuse_repeats(column, ids, _REPEATED)
        if self._layout and not self._has_labels():
            return Catalog(ids, None, [])
        roles = (_unless_absent(table, column, bool(self._layout)) for column in (self.group, self.split, self.fold))
        return _labelled_catalog(table, ids, self.label, *roles)

    def _has_labels(self) -> bool:
        column = self._table.lookup(self._layout["label_name"] if self._table.names else self._layout["label"])
        return column is not None and all(self._table.text(column, allow_missing=True))

    def fit(self, train_rows: np.ndarray) -> None:
        if self.rules:  # a checkpoint's preprocessing belongs to its weights
            return
        table = self._table
        roles = (self.label, self.group, self.split, self.id, self.fold, *self.exclude)
        taken = {table.find(column) for column in roles if column is not None}
        categorical = {table.find(column) for column in self.categorical}
        features = [column for column in range(len(table.columns)) if column not in taken]
        if not features:
            raise ValueError(f"{table.path} has no column left to use as a feature.")
        if table.names and (
            unnamed := [
                c for c in features if table.names[c] in ("", "Unnamed: 0") and any(table.text(c, allow_missing=True))
            ]
        ):
            raise ValueError(
                f"{table.path}: column {unnamed[0]} has no name, as a saved row index has none, and row numbers can "
                f"give the label away. Name it, or leave it out with `exclude: [{unnamed[0]}]`."
            )
        for column in features:
            table.find(table.name(column))  # refuses a repeated name, which a later file could not be matched by
        self.rules = [fit_column(table, column, train_rows, column in categorical) for column in features]
        label = table.find(self.label)
        self._layout = {
            "width": len(table.columns),
            "empty_tail": table.empty_tail,
            "label": label,
            "label_name": table.name(label),
            "features": features,
        }
        self._mention_copies(train_rows)

    def _mention_copies(self, train_rows: np.ndarray) -> None:
        rows = self._all_inputs().numpy()
        seen = {rows[row].tobytes() for row in train_rows}
        held_out = np.setdiff1d(np.arange(len(rows)), train_rows)
        copies = sum(rows[row].tobytes() in seen for row in held_out)
        if self.group is None and copies > len(held_out) / 100:
            rank_zero_info(
                f"{copies:,} of the {len(held_out):,} held-out rows have the same features as a training row. If they "
                "are copies of one sample, results will be too good: remove them, or name a `group` column."
            )

    def subgroups(self, by: Column) -> np.ndarray:
        return self._table.names_in(self._table.find(by), allow_missing=True)

    def details(self, row: int) -> dict[str, str]:
        table = self._table
        cells = {table.name(column): table.cell(column, row) for column in self._feature_columns()[:_SHOWN_FEATURES]}
        return {f"{table.row_word} in the file": str(table.lines[row])} | cells

    def input_shape(self) -> tuple[int, ...]:
        return (sum(map(rule_width, self.rules)),)

    def _read(self) -> Tensor:
        return torch.from_numpy(encode(self._table, self._feature_columns(), self.rules))

    def _feature_columns(self) -> list[int]:
        table, width = self._table, self._layout["width"]
        by_position = table.names is None or all(rule["name"].isdecimal() for rule in self.rules)
        if by_position and len(table.columns) != width:
            raise ValueError(
                f"{table.path} has {len(table.columns)} columns. Columns without names are matched by position, so it "
                f"needs the {width} of the training table, or all of them but the label and no header."
            )
        return self._layout["features"] if table.names is None else [table.find(rule["name"]) for rule in self.rules]

    def state_dict(self) -> dict[str, Any]:
        return {"rules": self.rules, "layout": self._layout}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "rules" not in state:
            raise ValueError("The checkpoint was not trained on a table. Use the config.yaml of the run that wrote it.")
        if state != self.state_dict():
            self.rules, self._layout, self._inputs = state["rules"], state["layout"], None


class ImageTable(ImageFileSource):
    """Images that a CSV, TSV or Parquet file lists. Give columns by name, or by number from 0.

    Args:
        path: The file.
        image: The column of paths.
        label: The column of labels.
        root: The folder that relative paths start from. By default the file's own.
        group: A column whose images stay in one split, such as the patient.
        split: A column of ready-made splits: train, val or test.
        header: Whether there is a header. By default it is found from the content.
        image_size: The side that images are resized to. By default the model's.
        fold: A column of ready-made folds. `fit` then trains one model for each, as with `--folds`.
    """

    def __init__(
        self,
        path: str,
        image: Column,
        label: Column,
        *,
        root: str | None = None,
        group: Column | None = None,
        split: Column | None = None,
        header: bool | None = None,
        image_size: int | None = None,
        fold: Column | None = None,
    ) -> None:
        super().__init__(image_size)
        self.path, self.image, self.label, self.root = path, image, label, root
        self.group, self.split, self.header, self.fold = group, split, header, fold

    def paths(self) -> tuple[np.ndarray, Path]:
        """Return the images that the table lists, in its order, and the folder that their paths start from."""
        named = [column for column in (self.image, self.label, self.group, self.split, self.fold) if column is not None]
        table = self._table = read_table(self.path, named, header=self.header)
        folder = existing_folder(self.root or table.path.parent, "Set `root` to the folder of the images.")
        cells = table.text(column := table.find(self.image))
        paths = np.array([Path(os.path.normpath(cell.replace("\\", "/"))).as_posix() for cell in cells], dtype=object)
        for row, path in enumerate(paths):
            if not (folder / path).is_file():
                raise FileNotFoundError(
                    f"{table.where(column, row)}: there is no file {folder / path}. Correct the path, or set "
                    "`root` to the folder that it starts from."
                )
        return paths, folder

    def subgroups(self, by: Column) -> np.ndarray:
        return self._table.names_in(self._table.find(by), allow_missing=True)

    def catalog(self) -> Catalog:
        self._paths, self._folder = self.paths()
        table, column = self._table, self._table.find(self.image)
        table.refuse_repeats(column, self._paths, _REPEATED)
        label = table.lookup(self.label)
        if self._trained and (label in (None, column) or not all(table.text(label or 0, allow_missing=True))):
            return Catalog(self._paths, None, [])
        roles = (_unless_absent(table, column, self._trained) for column in (self.group, self.split, self.fold))
        return _labelled_catalog(table, self._paths, self.label, *roles)
