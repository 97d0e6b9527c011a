"""Which rows of a table are the positives."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

from lightning_tpauc.data.tables._cells import is_number, label_key
from lightning_tpauc.data.tables._table import RawTable

_POSITIVE = {"1", "+", "yes", "y", "true", "t", "positive", "pos", "ja", "wahr", "oui", "vrai", "sí", "verdadero"}
_NEGATIVE = {"0", "-1", "-", "no", "n", "false", "f", "negative", "neg", "nein", "falsch", "non", "faux", "falso"}


def read_positives(table: RawTable, column: int, positive: list[str]) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the positives, and the labels that count as negative.

    Without ``positive``, the labels must be plain ones such as 1 and 0, yes and no, or TRUE and FALSE.
    """
    labels = table.text(column, as_labels=True)
    found = list(dict.fromkeys(labels))
    listed = ", ".join(map(repr, sorted(found)[:10])) + (" and more" if len(found) > 10 else "")
    wanted = set(map(label_key, positive))
    if absent := sorted(wanted.difference(found)):
        raise ValueError(
            f"{table.path}: no row has the label {absent[0]!r}. Column {table.name(column)!r} holds {listed}."
        )
    if not wanted:
        wanted = _POSITIVE
        unclear = [label for label in found if label not in _POSITIVE | _NEGATIVE]
        if {"0", "-1"} <= set(found):
            unclear.append("-1")
        if unclear:
            raise ValueError(
                f"{table.where(column, int((labels == unclear[0]).argmax()))}: it is not clear whether the label "
                f"{unclear[0]!r} is positive. The column holds {listed}. Correct it, or name the positive label "
                "with --positive."
            )
    return np.isin(labels, list(wanted)), sorted(label for label in found if label not in wanted)


def label_matrix(table: RawTable, columns: Sequence[int]) -> tuple[np.ndarray, list[str]]:
    """Return each cell's place among the distinct labels of some columns, and those labels. An empty one is ""."""
    read = [table.values(column, as_labels=True) for column in columns]
    names = sorted({cell for cells, _ in read for cell in cells})
    places = {name: place for place, name in enumerate(names)}
    return np.stack([np.array([places[cell] for cell in cells], np.int32)[rows] for cells, rows in read], 1), names


def read_label_columns(
    table: RawTable,
    columns: Sequence[int],
    positive: list[str],
    negative: list[str],
    unmeasured: list[str],
    *,
    needs_positives: bool = True,
) -> np.ndarray:
    """Return 1, 0 or NaN for each cell of several columns. An empty cell is not measured, unless it is named."""
    cells, codes = label_matrix(table, columns)
    named = {
        label_key(code): value
        for given, value in ((unmeasured, np.nan), (negative, 0), (positive, 1))
        for code in given
    }
    meanings = {"": np.nan} | ({} if positive else dict.fromkeys(_POSITIVE, 1)) | named
    others = [code for code in codes if code not in meanings]
    has_positives = any(meanings.get(code) == 1 for code in codes)
    unclear = unclear_codes(others, "" in codes, has_negatives=bool(negative) or not has_positives)
    if needs_positives and not has_positives:
        raise ValueError(
            f"{table.path}: no label is positive. The columns hold {codes[:10]}. Name one with --positive."
        )
    if unclear:
        row, place = np.argwhere(cells == codes.index(unclear[0]))[0]
        raise ValueError(
            f"{table.where(columns[place], row)}: it is not clear what the label {unclear[0]!r:.60} means. Correct it, "
            "or name it with --positive, --negative or --unmeasured."
        )
    return np.array([meanings.get(code, 0) for code in codes], np.float64)[cells]


def unclear_codes(others: Sequence[str], has_gaps: bool, has_negatives: bool) -> list[str]:
    """Return those of the codes that nobody has named which cannot be taken for negative without a guess."""
    if len(others) == 1 and not has_negatives and not has_gaps:
        return []  # it is the other class
    return [code for code in others if code == "-1" or code not in _NEGATIVE]


def stray_spellings(positives: list[str], negatives: list[str]) -> list[str]:
    """Return the labels that count as negative and look like another spelling of a positive one."""

    def alike(label: str, positive: str) -> bool:
        if {label, positive} <= _POSITIVE:
            return True
        if re.findall(r"\d+", label) != re.findall(r"\d+", positive) or is_number(label):
            return False
        shorter, longer = sorted((label, positive), key=len)
        if re.fullmatch(rf"(no|non|not|un|ab|in)[-_ ]?{re.escape(shorter)}", longer):  # its opposite
            return False
        is_typo = SequenceMatcher(None, label, positive).ratio() >= 0.8 or sorted(label) == sorted(positive)
        return is_typo or longer.startswith(shorter)

    if not 2 <= len(negatives) <= 1000:  # one negative label is the other class, however it looks
        return []
    return [label for label in negatives if label not in _NEGATIVE and any(alike(label, each) for each in positives)]
