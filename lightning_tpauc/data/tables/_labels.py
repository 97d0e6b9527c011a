"""Which rows of a table of scores are the positives."""

import numpy as np

from lightning_tpauc.data.tables._cells import label_key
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
