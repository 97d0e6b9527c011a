"""Telling rows, and whole tables, apart by their features."""

import hashlib
from collections.abc import Sequence
from itertools import chain

import numpy as np

from lightning_tpauc.data._copies import originals_of
from lightning_tpauc.data.tables._encoder import ColumnRule, Columns, by_kind

_LONG_TEXT = 60  # characters, from which two texts do not agree by chance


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


def row_originals(read: Columns, rules: list[ColumnRule], texts: Sequence[str] = ()) -> np.ndarray:
    """Return, for each row, the first one of which it is a copy, or else itself."""
    if texts:
        is_long = np.array([len(text) >= _LONG_TEXT for text in texts])
        return np.where(is_long, originals_of(row_digests(read, texts)), np.arange(len(texts)))
    own = [column for column, rule in zip(read.numbers.T, by_kind(rules, rules)[0], strict=True) if "cycle" not in rule]
    return originals_of(row_digests(read), chain(own, read.categories.T))


def table_digest(digests: np.ndarray, ids: np.ndarray) -> str:
    """Return one digest of the rows' digests, whatever their order in the file."""
    return hashlib.sha256(digests[ids.argsort(kind="stable")].tobytes()).hexdigest()


def has_training_means(read: Columns, rules: list[ColumnRule], possible_rows: Sequence[np.ndarray]) -> bool:
    """Say whether the rules may have been fitted to one of these sets of rows, for a checkpoint without a digest."""
    numbers, rules = np.ma.masked_invalid(read.numbers), by_kind(rules, rules)[0]
    centres, spreads = (np.array([rule[name] for rule in rules]) for name in ("centre", "spread"))
    gaps = (np.abs(numbers[rows].mean(0).filled(0) - centres) for rows in possible_rows)
    return not rules or not possible_rows or any((gap <= 1e-6 * (spreads + np.abs(centres))).all() for gap in gaps)
