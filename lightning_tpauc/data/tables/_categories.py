"""Columns of categories and of flags: learning their values, and finding each cell's code."""

import re
import warnings
from statistics import fmean
from typing import Any

import numpy as np

from lightning_tpauc._privacy import FEWEST_ROWS
from lightning_tpauc.data.tables._cells import UNSPACED, clean
from lightning_tpauc.data.tables._spellings import FLAG_WORDS, code_of, lookups_of
from lightning_tpauc.data.tables._table import RawTable

_MOST_ONE_HOT, _MOST_WHEN_POOLED, _MOST_CODED = 1000, 256, 100_000
_FEW_CATEGORIES = 50


_ADVICE_FOR_TEXT = "To learn from its words, list it under `text`, with the preset `text`."


def _are_sentences(cells: list[str], many: bool) -> bool:
    """Chinese, Japanese and Thai have no spaces, and about two characters to a word."""
    words = [len(cell.split()) + len(re.findall(f"[{UNSPACED}]", cell)) / 2 for cell in cells[:1000]]
    return bool(words) and fmean(words) >= (4 if many else 5)


def _cells_as_typed(table: RawTable, column: int) -> tuple[list[str], np.ndarray]:
    cells, rows = table.distinct(column)
    holds_numbers = isinstance(table.columns[column], np.ndarray)
    return ["" if holds_numbers and cell == "nan" else cell for cell in cells], rows


def _are_flags(labels: set[str]) -> bool:
    """Letters alone may be codes, such as f, n and y, so they count only as one pair."""
    sides = [labels.intersection(words) for words in FLAG_WORDS]
    letters = [[label for label in side if len(label) == 1 and label.isalpha()] for side in sides]
    are_codes = max(map(len, letters)) > 1 or (any(letters) and not all(sides))
    return any(sides) and labels <= {"", *sides[0], *sides[1]} and not are_codes


def _in_one_spelling(labels: list[str]) -> list[str]:
    for words in FLAG_WORDS:
        first = next((word for word in words if word in labels), "")
        labels = [first if label in words else label for label in labels]
    return labels


def _common(counts: dict[str, int], coded: bool) -> list[str]:
    """Return the categories that are stored. The others are pooled with those that training never saw."""
    common = [cell for cell in counts if counts[cell] >= FEWEST_ROWS]
    common.sort(key=lambda cell: (-counts[cell], cell))
    if coded:
        common = common[:_MOST_CODED]
    elif len(counts) > _MOST_ONE_HOT:
        common = common[:_MOST_WHEN_POOLED]
    return sorted(common)


def category_rule(table: RawTable, column: int, rows: np.ndarray, *, coded: bool, as_typed: bool) -> dict[str, Any]:
    """Learn a column's categories from the training rows."""
    cells, places = _cells_as_typed(table, column) if as_typed else table.values(column, as_labels=True)
    is_flag = not as_typed and _are_flags(set(cells))
    cells = _in_one_spelling(cells) if is_flag else [*map(clean, cells)] if as_typed else cells
    counts: dict[str, int] = {}
    for cell, count in zip(cells, np.bincount(places[rows], minlength=len(cells)).tolist(), strict=True):
        counts |= {cell: counts.get(cell, 0) + count} if count else {}
    name, many = table.name(column), len(counts) > _FEW_CATEGORIES
    if many and len(counts) > 0.9 * len(rows):
        raise ValueError(
            f"{table.path}: column {name!r} has {len(counts)} different values in {len(rows)} training rows, like an "
            "identifier or free text. List it under `exclude`, or name it as `id`. "
            f"{_ADVICE_FOR_TEXT}"
        )
    if not as_typed and _are_sentences([cell for cell in counts if cell], many):
        warnings.warn(
            f"Column {name!r} seems to hold sentences, and each whole cell is taken for a category. If that is right, "
            f"list it under `categorical`. {_ADVICE_FOR_TEXT}",
            stacklevel=1,
        )
    kept = sorted(counts) if is_flag else _common(counts, coded)
    rare = 1 - sum(counts[cell] for cell in kept) / max(len(rows), 1)
    rule = {"name": name, "type": "flag" if is_flag else "category", "categories": kept, "rare": rare}
    if kept:
        rule["commonest"] = max(kept, key=counts.__getitem__)
    else:
        warnings.warn(
            f"Column {name!r} has no value in {FEWEST_ROWS} training rows or more, so nothing is learnt from it. Merge "
            "its values into larger categories, or list it under `exclude`.",
            stacklevel=1,
        )
    return rule | {option: True for option, is_set in (("coded", coded), ("as_typed", as_typed)) if is_set}


def _refuse_lost_zeros(table: RawTable, column: int, cells: list[str], categories: list[str]) -> None:
    padded = {float(name): name for name in categories if re.fullmatch(r"0[0-9]+", name)}
    if lost := next((padded[float(cell)] for cell in cells if cell and float(cell) in padded), None):
        raise ValueError(
            f"{table.path}: column {table.name(column)!r} holds numbers, but training had codes such as {lost!r}, "
            "whose zeros a number loses. Give the column as text, as `read_csv(..., dtype=str)` does."
        )


def read_codes(table: RawTable, column: int, rule: dict[str, Any]) -> np.ndarray:
    """Return each row's place among the rule's categories, or -1 for one that is rare or new."""
    (cells, rows), lookups = _cells_as_typed(table, column), lookups_of(rule)
    if rule.get("as_typed") and isinstance(table.columns[column], np.ndarray):
        _refuse_lost_zeros(table, column, cells, rule["categories"])
    codes = [code_of(cell, lookups) for cell in cells]
    if rule["type"] == "flag" and None in codes:
        where = table.where(column, int((rows == (bad := codes.index(None))).argmax()))
        raise ValueError(
            f"{where}: {cells[bad]!r:.60} is neither true nor false, as the column was in training. Correct the cell, "
            "or, to train, list the column under `categorical`."
        )
    return np.array([-1 if code is None else code for code in codes], dtype=np.int64)[rows]
