"""Choosing the positive classes, and thinning classes into a long tail."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Literal

import numpy as np

from lightning_tpauc.data.sources._listing import Catalog
from lightning_tpauc.data.tables._cells import label_key, parse_number

Imbalance = Literal["exponential", "step", "none"]

_YAML_BOOLEANS = {True: ("true", "yes", "on", "1"), False: ("false", "no", "off", "0")}


def _find_class(catalog: Catalog, wanted: str | float) -> int:
    names = catalog.class_names
    keys = [label_key(name) for name in names]
    # YAML reads a bare yes as True, so a boolean stands for any of its spellings.
    spellings = _YAML_BOOLEANS[wanted] if isinstance(wanted, bool) else (label_key(wanted),)
    by_name = next((keys.index(key) for key in spellings if key in keys), None)
    by_name = names.index(wanted) if isinstance(wanted, str) and wanted in names else by_name
    if catalog.indexed and type(wanted) is int and 0 <= wanted < len(names):
        if by_name not in (None, wanted):
            raise ValueError(
                f"The positive class {wanted} may be the class named {names[by_name or 0]!r} or the one at that index, "
                f'{names[wanted]!r}. Give its name as a string, such as "class:{names[by_name or 0]}".'
            )
        return wanted
    if by_name is None and str(wanted).removeprefix("class:") in names:
        by_name = names.index(str(wanted).removeprefix("class:"))
    if by_name is not None:
        return by_name
    close = get_close_matches(str(wanted), names, n=1)
    raise ValueError(
        f"There is no class {wanted!r}.{f' Did you mean {close[0]!r}?' if close else ''} The {len(names)} classes "
        f"{'(by name, or by index from 0) ' if catalog.indexed else ''}are {', '.join(map(repr, names[:20]))}"
        f"{' and more' if len(names) > 20 else ''}."
    )


def reaches(labels: Sequence[str], threshold: float) -> np.ndarray:
    """Return whether each numeric label is at least ``threshold``."""
    values = [parse_number(label, ".") for label in labels]
    for label, value in zip(labels, values, strict=True):
        if value is None or "," in label:
            raise ValueError(f"`positive_threshold` needs labels that are plain numbers, but one is {label!r}.")
    return np.array(values) >= threshold


def positive_class_mask(catalog: Catalog, classes: Sequence[str | float], threshold: float | None) -> np.ndarray:
    """Return, for each class, whether it is positive."""
    if threshold is None:
        mask = np.isin(np.arange(len(catalog.class_names)), [_find_class(catalog, wanted) for wanted in classes])
    else:
        mask = reaches(catalog.class_names, threshold)
    if mask.all() or not mask.any():
        raise ValueError(
            f"{'Every' if mask.all() else 'No'} class is positive, with labels from {catalog.class_names[0]!r} to "
            f"{catalog.class_names[-1]!r}. Change `positive_classes` or `positive_threshold`."
        )
    return mask


def thin(catalog: Catalog, rows: np.ndarray, imbalance: Imbalance, ratio: float) -> np.ndarray:
    """Return the first of the shuffled ``rows`` of each class that the long tail keeps, in their order.

    In each part, class c of C keeps ``int(n_head * ratio ** (c / (C - 1)))`` samples, where ``n_head`` is the size
    of class 0. A step keeps the first half of the classes whole, and ``int(n_head * ratio)`` of each of the others.
    """
    if imbalance == "none" or catalog.classes is None:
        return rows
    num_classes, classes = len(catalog.class_names), catalog.classes[rows]
    parts = catalog.splits if catalog.parts is None else catalog.parts
    parts = np.zeros(len(rows)) if parts is None else parts[rows]
    keep = np.zeros(len(rows), dtype=bool)
    for part in set(parts):
        in_part = parts == part
        head = int((in_part & (classes == 0)).sum())
        for index in range(num_classes):
            if imbalance == "exponential":
                size = int(head * ratio ** (index / (num_classes - 1)))
            else:
                size = len(rows) if index < num_classes // 2 else int(head * ratio)
            keep[np.flatnonzero(in_part & (classes == index))[:size]] = True
    return rows[keep]
