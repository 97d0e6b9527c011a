"""What the rows of a table are known by, within it and in any other file."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from lightning_tpauc.data._copies import Contents, bare_text, digests_of
from lightning_tpauc.data.tables._encoder import ColumnRule, Columns, by_kind
from lightning_tpauc.data.tables._table import RawTable

_LONG_TEXT, _MOST_COPIES = 20, 20  # letters, from which two texts do not agree by chance


def text_digest(text: str) -> bytes:
    """Return what a text is known by."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()


def row_digests(read: Columns, texts: Sequence[str] = ()) -> np.ndarray:
    """Return a number for each row's features, which is the same in any format that keeps float32's digits."""
    digests = np.zeros(len(read.numbers), dtype=np.uint64)
    if texts:
        digests = np.frombuffer(b"".join(text_digest(text)[:8] for text in texts), np.uint64)
    with np.errstate(over="ignore"):
        numbers = (
            np.nan_to_num(column.astype(np.float32) + 0, nan=-np.inf).view(np.uint32) for column in read.numbers.T
        )
        for column in chain(read.categories.T, numbers):
            digests = (digests ^ (digests >> np.uint64(29)) ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return digests


def _contents(read: Columns, columns: Iterable[np.ndarray], texts: Sequence[str]) -> Contents:
    """A long text is known by its letters alone, unless it is a stock phrase."""
    bare = list(map(bare_text, texts))
    digests = row_digests(read, bare).view(np.int64)
    if not bare:
        return Contents.of(digests, columns)
    of_texts = digests_of(text.encode(errors="backslashreplace") for text in bare)
    _, places, sizes = np.unique(of_texts, return_inverse=True, return_counts=True)
    is_long = np.array([len(text) >= _LONG_TEXT for text in bare])
    is_rare = sizes[places] <= max(_MOST_COPIES, len(bare) / 100)
    is_distinct = np.where(is_long, is_rare, Contents.of(digests, [places, *columns]).is_distinct)
    return Contents(np.where(is_long, of_texts, digests), is_distinct)


def row_contents(read: Columns, rules: list[ColumnRule], texts: Sequence[str] = ()) -> Contents:
    """Return what rows are known by, however their file spells them."""
    own = [column for column, rule in zip(read.numbers.T, by_kind(rules, rules)[0], strict=True) if "cycle" not in rule]
    return _contents(read, chain(own, read.categories.T), texts)


def cell_contents(table: RawTable, features: list[int], texts: list[int]) -> Contents:
    """Return what tells the copies within one table, which needs no rules."""
    cells = np.empty((len(features), len(table.lines)))
    for place, column in enumerate(features):
        cells[place] = table.comparable(column)
    rows = zip(*(table.text(column, allow_missing=True) for column in texts), strict=True)
    bits = np.nan_to_num(cells + 0, nan=-np.inf).view(np.int64)
    return _contents(Columns(cells[:0].T, bits.T), cells, list(map(" ".join, rows)))


def table_digest(digests: np.ndarray, ids: np.ndarray) -> str:
    """Return one digest of the rows' digests, whatever their order in the file."""
    return hashlib.sha256(digests[ids.argsort(kind="stable")].tobytes()).hexdigest()


def has_training_means(read: Columns, rules: list[ColumnRule], possible_rows: Sequence[np.ndarray]) -> bool:
    """Say whether the rules may have been fitted to one of these sets of rows, for a checkpoint without a digest."""
    numbers, rules = np.ma.masked_invalid(read.numbers), by_kind(rules, rules)[0]
    centres, spreads = (np.array([rule[name] for rule in rules]) for name in ("centre", "spread"))
    gaps = (np.abs(numbers[rows].mean(0).filled(0) - centres) for rows in possible_rows)
    return not rules or not possible_rows or any((gap <= 1e-6 * (spreads + np.abs(centres))).all() for gap in gaps)
