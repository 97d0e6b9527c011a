"""Thinning classes into a long tail."""

from typing import Literal

import numpy as np

from lightning_tpauc.data.sources._listing import Catalog

Imbalance = Literal["exponential", "step", "none"]


def thin(catalog: Catalog, rows: np.ndarray, imbalance: Imbalance, ratio: float) -> np.ndarray:
    """Return the first of the shuffled ``rows`` of each class that the long tail keeps, in their order.

    In each part, class c of C keeps ``int(n_head * ratio ** (c / (C - 1)))`` samples, where ``n_head`` is the size
    of class 0. A step keeps the first half of the classes whole, and ``int(n_head * ratio)`` of each of the others.
    """
    if imbalance == "none" or catalog.classes is None:
        return rows
    if catalog.label_names is not None or catalog.tag_separator is not None:
        raise ValueError("`imbalance` thins classes, and a sample with several labels has no one class. Leave it out.")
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
