"""Naming each sample's subgroup, such as its site, or its site and its sex together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lightning_tpauc.functional._alignment import check_aligned
from lightning_tpauc.functional._units import coded_names, missing_names, spread_groups

MOST_SUBGROUPS = 100
_UNNAMED = "(missing)"

By = str | int | list[str | int]  # a column or a pattern, or several


def _as_text(names: np.ndarray) -> np.ndarray:
    distinct, places = coded_names(names)
    texts = np.array([name or _UNNAMED for name in distinct], dtype=object)[places]
    texts[missing_names(names)] = _UNNAMED
    return texts


def crossed(columns: Sequence[Any]) -> np.ndarray:
    """Return a name for each combination of the values of some columns. One column stays as it is."""
    if len(columns) == 1:
        return columns[0]
    texts = [_as_text(spread_groups(column, len(columns[0]), len(columns[0]), "by")) for column in columns]
    return np.array(list(map(" / ".join, zip(*texts, strict=True))), dtype=object)


def subgroups_from(by: By, read: Callable[[Any], np.ndarray | None]) -> np.ndarray | None:
    """Return the subgroups of one name or of several, or None if ``read`` does not find one of them."""
    columns = list(map(read, by if isinstance(by, list) else [by]))
    return None if any(column is None for column in columns) else crossed(columns)


def as_one_column(by: Any, target: Any, has_label_axis: bool = False) -> Any:
    """Cross a ``by`` that is a DataFrame, a matrix with a row for each sample, or a list of columns."""
    if hasattr(by, "columns"):
        return crossed([column for _, column in by.items()])
    if getattr(by, "ndim", 1) == 2 and len(by) == len(target) and (has_label_axis or np.ndim(target) == 1):
        return crossed(list(by.T))
    if isinstance(by, list | tuple) and 0 < len(by) != len(target) and np.ndim(by[0]) == 1:
        check_aligned(target=target, **{f"by[{place}]": column for place, column in enumerate(by)})
        return crossed(by)
    return by


def subgroup_names(by: np.ndarray) -> np.ndarray:
    """Return each sample's subgroup as text. Samples that name none form one too."""
    names = _as_text(by)
    if (count := len(set(names.tolist()))) > MOST_SUBGROUPS:
        raise ValueError(
            f"`by` has {count:,} different values, over the limit of {MOST_SUBGROUPS}. Cut a number such as the age "
            "into bands, and give patients as groups."
        )
    return names


def members_of(by: np.ndarray) -> dict[str, np.ndarray]:
    """Return the places of each subgroup's samples, in the order of the names."""
    names, codes = coded_names(by)
    places = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    order = sorted(names, key=int) if all(name.isdecimal() for name in names) else names
    return {name: places[names.index(name)] for name in order}
