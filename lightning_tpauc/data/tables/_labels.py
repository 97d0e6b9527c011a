"""Which rows of a table are the positives."""

import re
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
