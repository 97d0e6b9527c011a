"""Inputs that are the rows of a table: how a file is read, and each column's rules."""

import os
import unicodedata
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_tpauc._types import State, as_pandas
from lightning_tpauc.data.inputs._base import Form, Inputs, Reading, Tracked, holds_tensors
from lightning_tpauc.data.tables._dates import arrival_times
from lightning_tpauc.data.tables._encoder import (
    ColumnRule,
    Columns,
    by_kind,
    feature_kinds,
    fit_column,
    read_columns,
    shares_below,
)
from lightning_tpauc.data.tables._encoder_module import EncoderModule
from lightning_tpauc.data.tables._inspection import row_contents
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import Column, RawTable

_FILE_OPTIONS = ("header", "decimal", "encoding", "sheet")
_MOST_TRACKED_ROWS = 20_000
# The differences that matter, in the share of rows that are empty, far out, new, below a value, or at a time of day.
_GAPS, _FAR, _NEW, _SHIFTED, _CLOCK = 0.1, 0.02, 0.05, 0.15, 0.5


def _of_numbers(rule: ColumnRule, values: np.ndarray) -> list[Tracked]:
    present, rows, tracked = values[~np.isnan(values)], rule["rows"], []
    if "cycle" not in rule:
        tracked.append(Tracked("are empty", rule["gaps"], 1 - len(present) / len(values), rows, _GAPS))
    is_clock = rule.get("cycle") == 1
    if not len(present) or ("day_first" in rule and not is_clock):  # new dates are expected to be later
        return tracked
    below, edges = shares_below(present % 1 if is_clock else present, rule["edges"]), rule["edges"]
    for place, (edge, usual, now) in enumerate(zip(edges, rule["below"], below, strict=True)):
        what, matters = f"are below {edge:.4g}", _SHIFTED
        if is_clock:
            what, matters = f"are before {int(24 * edge)}:{int(1440 * edge) % 60:02d}", _CLOCK
        elif place == len(edges) - 1:
            what, usual, now, matters = f"are far above training's, beyond {edge:.4g}", 1 - usual, 1 - now, _FAR
        elif place == 0:
            what, matters = f"are far below training's, beyond {edge:.4g}", _FAR
        tracked.append(Tracked(what, usual, now, rows * (1 - rule["gaps"]), matters, len(present) / len(values)))
    return tracked


def _of_categories(rule: ColumnRule, codes: np.ndarray, table: RawTable, column: int) -> list[Tracked]:
    shares = np.bincount(codes + 1, minlength=len(rule["categories"]) + 1) / len(codes)
    what = "have values that training never saw, or seldom"
    if shares[0]:
        what += f", such as {table.cell(column, int(np.argmax(codes < 0)))!r:.40}"
    tracked = [Tracked(what, rule["rare"], shares[0], rule["rows"], _NEW + rule["rare"] / 2)]
    for name, usual, now in zip(rule["categories"], rule["shares"], shares[1:].tolist(), strict=False):
        if max(usual, now) >= _GAPS:
            what, matters = (f"are {name!r:.40}", _SHIFTED) if name else ("are empty", _GAPS)
            tracked.append(Tracked(what, usual, now, rule["rows"], matters))
    return tracked


def named_by(table: RawTable, group: Column | None, pattern: str | None, reading: Reading) -> Reading:
    """Return a reading whose groups and subgroups are the table's columns, where it has them."""
    return reading._replace(
        groups=lambda: None if group is None or table.lookup(group) is None else table.groups(group, pattern),
        subgroups=lambda by: None if table.lookup(by) is None else table.subgroups(by),
    )


class TableInputs(Inputs):
    """Turns a table's columns into features.

    Args:
        options: Those of ``Table`` that also apply to a new file. One that is None is as it was in training.

    Attributes:
        options: As given.
        rules: What each feature column becomes, once they are fitted.
        layout: The training file's width, its columns' places, its format and its options.
    """

    kind = "table"

    def __init__(self, **options: Any) -> None:
        self.options, self._ranked, self._coded = options, False, False
        self.rules: list[ColumnRule] = []
        self.layout: State = {}
        self._latest_header: tuple[list[str] | None, list[int]] = None, []  # and the rules' columns under it

    def option(self, name: str) -> Any:
        """Return an option as it is given now, or else as it was in training."""
        given = self.options.get(name)
        if given is not None:
            return given
        return self.layout.get("options", {}).get(name)

    def state(self) -> State:
        return {"kind": self.kind, "rules": self.rules, "layout": self.layout}

    @classmethod
    def restored(cls, state: State) -> "TableInputs":
        inputs = cls()
        inputs.adopt(state["rules"], state["layout"])
        return inputs

    def adopt(self, rules: list[ColumnRule], layout: State) -> None:
        """Take rules that have been fitted."""
        self.rules, self.layout, self._latest_header = rules, layout, (None, [])
        vars(self).pop("encoder", None)

    def suit(self, image_size: int | None = None, embedded: bool = False, coded: bool = False) -> None:
        self._ranked |= embedded
        self._coded |= embedded or coded

    def columns_read(self) -> tuple[list[str], Column | None]:
        return [*(rule["name"] for rule in self.rules), *self.layout.get("texts", ())], self.option("group")

    def kinds(self) -> list[int]:
        return [kind for rule in self.rules for kind in feature_kinds(rule)]

    @property
    def forms(self) -> dict[str, Form]:
        return {"": Form([self.encoder.width])}

    @cached_property
    def encoder(self) -> EncoderModule:
        """The rules' arithmetic, which an exported model holds too."""
        return EncoderModule(self.rules)

    def fit(
        self,
        table: RawTable,
        features: list[int],
        categorical: set[int],
        texts: list[int],
        labels: list[int],
        rows: np.ndarray,
    ) -> None:
        """Learn the rules of the ``features`` columns from the training rows. The ``texts`` get none."""
        options = {"ranked": self._ranked, "coded": self._coded, "day_first": self.option("day_first")}
        fitted = [
            (column, rule)
            for column in features
            for rule in fit_column(table, column, rows, categorical=column in categorical, **options)
        ]
        layout: State = {
            "width": len(table.columns),
            "empty_tail": table.empty_tail,
            "label": labels if labels[1:] else labels[0],
            "label_name": list(map(table.name, labels)) if labels[1:] else table.name(labels[0]),
            "features": [column for column, _ in fitted],
            "decimal": table.decimal or table.file_decimal,
            "options": self.options,
        }
        if texts:
            layout["texts"] = {table.name(column): column for column in texts}
        self.adopt([rule for _, rule in fitted], layout)
        if texts:
            is_empty = np.array([not text for text in self.texts(table)])
            layout["empty_texts"] = [float(is_empty[rows].mean()), len(rows)]

    def open(self, paths: Sequence[Any], wanted: Sequence[Column] = ()) -> RawTable:
        """Read files as one table, whose columns have the numbers that they had in training."""
        named = [*wanted, *(rule["name"] for rule in self.rules), *self.layout.get("texts", ())]
        if self.option("id") is not None:
            named.append(self.option("id"))
        options = {name: self.option(name) for name in _FILE_OPTIONS}
        table, *others = (read_table(path, named, **options) for path in paths)
        for other in others:
            table = table.joined(other)
        if self.layout and table.names is None:
            blank = pa.repeat("", len(table.lines))
            # A last column may be empty here and not have been in training.
            table.columns += [blank] * (table.empty_tail - self.layout["empty_tail"])
            if len(table.columns) == self.layout["width"] - len(self._label_places):
                for place in self._label_places:
                    table.columns.insert(place, blank)
        return table

    @property
    def _label_places(self) -> list[int]:
        return sorted(np.atleast_1d(self.layout["label"]).tolist())

    def feature_columns(self, table: RawTable) -> list[int]:
        """Return the column of each rule."""
        width = self.layout["width"]
        names = chain((rule["name"] for rule in self.rules), self.layout.get("texts", ()))
        by_position = table.names is None or all(map(str.isdecimal, names))
        if by_position and len(table.columns) != width:
            raise ValueError(
                f"{table.path} has {len(table.columns)} columns. Columns without names are matched by position, so it "
                f"needs the {width} of the training table, or all of them but the label and no header."
            )
        if table.names is None:
            return self.layout["features"]
        header, places = self._latest_header
        if table.names != header:
            places = [table.find(rule["name"]) for rule in self.rules]
            self._latest_header = list(table.names), places
        return places

    def columns(self, table: RawTable) -> Columns:
        """Return the numbers and the categories that the rules find in a table."""
        table.trained_decimal = self.layout["decimal"]
        return read_columns(table, self.feature_columns(table), self.rules, self.option("day_first"))

    def texts(self, table: RawTable) -> list[str]:
        """Return each row's columns of text as one. Without such columns, nothing."""
        named = self.layout.get("texts", {})
        if table.names is None:
            places = named.values()
        else:
            places = map(table.find, named)
        rows = zip(*(table.text(place, allow_missing=True) for place in places), strict=True)
        return [" ".join(unicodedata.normalize("NFC", " ".join(cells)).split()) for cells in rows]

    def frame_of_texts(self, texts: Any) -> Any:
        """Return a table in which each of some texts stands for all the columns of text."""
        import pandas as pd

        first, *others = self.layout["texts"]
        return pd.DataFrame({first: list(texts)} | dict.fromkeys(others, ""))

    def tracked(self, table: RawTable, read: Columns) -> dict[str, list[Tracked]]:
        """Return, by column, the shares that are compared with those of training."""
        step, found = 1 + len(table.lines) // _MOST_TRACKED_ROWS, {}
        numeric, categorical = by_kind(list(zip(self.feature_columns(table), self.rules, strict=True)), self.rules)
        for rule in self.rules:
            found[rule["name"]] = list[Tracked]()
        for (_, rule), values in zip(numeric, read.numbers[::step].T, strict=True):
            found[rule["name"]] += _of_numbers(rule, values)
        for (column, rule), codes in zip(categorical, read.categories.T, strict=True):
            found[rule["name"]] += _of_categories(rule, codes, table, column)
        if "texts" in self.layout:
            usual, rows = self.layout["empty_texts"]
            empty = np.mean([not text for text in self.texts(table)])
            found[" + ".join(self.layout["texts"])] = [Tracked("are empty", usual, float(empty), rows, _GAPS)]
        return found

    def read(self, raw: object, batch_size: int) -> Reading:
        if isinstance(raw, np.ndarray):  # holds the table's own columns, where a tensor holds the network's input
            return self.read_raw(raw, batch_size)
        if holds_tensors(raw) and not isinstance(raw, str | os.PathLike):  # which cannot be compared with rows
            return super().read(raw, batch_size)._replace(contents=lambda: None)
        return super().read(raw, batch_size)

    def read_raw(self, raw: Any, batch_size: int) -> Reading:
        raw, is_file = self._as_frame(as_pandas(raw)), isinstance(raw, str | os.PathLike)
        if not is_file and not hasattr(raw, "columns"):
            raise TypeError(f"This model scores a table. Give a DataFrame or a file, not a {type(raw).__name__}.")
        table, ids = self.open([raw]), None
        if self.option("id") is None:
            column = None
        else:
            column = table.lookup(self.option("id"))
        if column is not None:
            if is_file:
                ids = table.as_typed(column)
            else:
                ids = raw.iloc[:, column].array
        columns = self.columns(table)
        reading = Reading(self.encoder.encode(columns, table.path).split(batch_size), ids)
        return named_by(table, self.option("group"), self.option("group_pattern"), reading)._replace(
            cell=partial(self.cell, table),
            contents=lambda: row_contents(columns, self.rules, self.texts(table)),
            weights=lambda: self._weights(table),
            texts=lambda: self.texts(table),
            times=lambda: self.times(table),
            tracked=lambda: self.tracked(table, columns),
        )

    def times(self, table: RawTable) -> np.ndarray | None:
        """Return each row's time, if training had a column of them and the table has it too."""
        column = self.option("time")
        if column is None or table.lookup(column) is None:
            return None
        return arrival_times(table, table.find(column), self.option("day_first"))

    def _weights(self, table: RawTable) -> np.ndarray | None:
        column = self.option("weight")
        if column is None or table.lookup(column) is None:
            return None
        return table.weights(column)

    def cell(self, table: RawTable, name: str, row: int) -> str:
        """Return a feature column's cell as it was typed."""
        if table.names is not None:
            return table.cell(table.find(name), row)
        return table.cell(self.layout["features"][[rule["name"] for rule in self.rules].index(name)], row)

    def _as_frame(self, raw: Any) -> Any:
        """Put columns without names where the training table had them."""
        import pandas as pd

        is_numbered = isinstance(raw, pd.DataFrame) and isinstance(raw.columns, pd.RangeIndex)
        if not is_numbered and not isinstance(raw, np.ndarray):
            return raw
        frame = raw if is_numbered else pd.DataFrame(np.atleast_2d(raw)).infer_objects()
        places, width = sorted({*self.layout["features"], *self.layout.get("texts", {}).values()}), self.layout["width"]
        if frame.shape[1] == len(places):
            return frame.set_axis(places, axis=1).reindex(columns=range(width))
        if frame.shape[1] not in (width, width - len(self._label_places)):
            raise ValueError(
                f"There are {frame.shape[1]} columns without names, and the training table had {len(places)} feature "
                "columns. Give those in their order, or a DataFrame with their names. What the network takes, already "
                "encoded, goes in a tensor."
            )
        return frame
