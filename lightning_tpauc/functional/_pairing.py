"""Finding the column of each label by its name, so that no score meets another label's outcomes."""

import re
from collections.abc import Sequence
from typing import Any

from lightning_tpauc._types import as_pandas
from lightning_tpauc.functional._labels import column_name


def _own_words(names: Sequence[str]) -> list[str]:
    """Return the words of each name between spaces, without those that all names start or end with."""
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)", " ", name) for name in names)
    words = [re.findall(r"[^\W_]+", name.casefold()) for name in spaced]
    for end in (0, -1):
        while len(words) > 1 and all(len(each) > 1 and each[end] == words[0][end] for each in words):
            words = [each[1:] if end == 0 else each[:-1] for each in words]
    return [f" {' '.join(each)} " for each in words]


def labels_of(columns: Sequence[str], labels: Sequence[str]) -> list[str | None]:
    """Return the label that each column is named after, as prob_fever is after fever. The longest one counts."""
    words_of_labels, found = _own_words(labels), list[str | None]()
    for column, own_words in zip(columns, _own_words(columns), strict=True):
        words = own_words + _own_words([column])[0]
        sizes = {label: len(each) for label, each in zip(labels, words_of_labels, strict=True) if each in words}
        longest = [label for label in sizes if sizes[label] == max(sizes.values())]
        if len(longest) > 1:  # such as A+ and A-
            longest = [label for label in longest if column.endswith(label)]
        found.append(longest[0] if len(longest) == 1 else None)
    return found


def places_by_name(columns: Sequence[str], labels: Sequence[str], role: str, stem: str) -> list[int] | None:
    """Return the column of each label, or None if the names say nothing against the order that they stand in."""
    for wanted in ([column_name(stem, label) for label in labels], labels):  # beside score_NAME, NAME is the label
        if set(wanted) <= set(columns):
            return list(map(columns.index, wanted))
    owners = labels_of(columns, labels)
    if all(owners.count(label) == 1 for label in labels):
        return list(map(owners.index, labels))
    are_numbered = all(label.isdecimal() for label in labels)
    is_in_order = len(owners) == len(labels) and all(
        pair[0] in (None, pair[1]) for pair in zip(owners, labels, strict=True)
    )
    if are_numbered or is_in_order or not any(owners):
        return None
    label = next(label for label in labels if owners.count(label) != 1)
    raise ValueError(
        f"{role} has {'several columns' if label in owners else 'no column'} for the label {label!r}. Give it one, "
        f"named {column_name(stem, label)}."
    )


def columns_by_name(values: Any, labels: Sequence[str], role: str, stem: str) -> Any:
    """Return a DataFrame's column for each label. Only columns or labels that have no names go by position."""
    values = as_pandas(values)
    if not hasattr(values, "iloc") or values.ndim != 2:
        return values
    columns = list(map(str, values.columns))
    places = places_by_name(columns, labels, f"`{role}`", stem)
    if places is not None:
        return values.iloc[:, places].set_axis(list(labels), axis=1)
    if not all(map(str.isdecimal, columns)) and not all(map(str.isdecimal, labels)):
        raise ValueError(
            f"The columns of `{role}` are not all named after the labels {list(labels[:10])}. Rename them, or give "
            "`.to_numpy()` if they are in that order."
        )
    return values
