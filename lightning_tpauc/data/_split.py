"""The seeded choice of samples: the long tail, and then the training, validation and test splits."""

import math
from fractions import Fraction
from typing import Literal

import numpy as np

from lightning_tpauc.data.sources._base import SPLITS, Catalog, number_classes
from lightning_tpauc.functional._units import coded_names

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


def shuffled_rows(catalog: Catalog, seed: int) -> np.ndarray:
    """Return the rows in an order that depends on their ids and the seed alone."""
    return np.random.default_rng(seed).permutation(np.argsort(catalog.ids, kind="stable"))


def _cuts(size: int, shares: list[Fraction]) -> list[int]:
    train = math.floor(size * shares[0] / sum(shares))
    held_out = shares[1] + shares[2]
    return [train, train + math.floor((size - train) * shares[1] / held_out) if held_out else size]


def _assign_samples(strata: np.ndarray, shares: list[Fraction]) -> np.ndarray:
    assigned = np.empty(len(strata), dtype=np.int64)
    order = np.argsort(strata, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        assigned[members] = np.searchsorted(_cuts(len(members), shares), np.arange(len(members)), side="right")
    return assigned


def _kinds(positive: np.ndarray) -> np.ndarray:
    """Return masks of each label's positives, from the rarest label on, and last of the rows that have none."""
    by_label = positive.reshape(len(positive), -1)
    return np.column_stack([by_label[:, np.argsort(by_label.sum(0), kind="stable")], ~by_label.any(1)])


def _fill_evenly(sizes: np.ndarray, filled: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Give each of some groups, in turn, to the split that is furthest below its share."""
    wanted = np.flatnonzero(targets)
    filled, targets = filled[wanted].astype(np.float64), targets[wanted]
    if (sizes == 1).all():  # the same, without a loop over a million rows
        fullness = (filled[:, None] + np.arange(len(sizes))) / targets[:, None]
        return wanted[fullness.argsort(axis=None, kind="stable")[: len(sizes)] // len(sizes)]
    assigned = np.empty(len(sizes), dtype=np.int64)
    for group, size in enumerate(sizes):
        assigned[group] = (filled / targets).argmin()
        filled[assigned[group]] += size
    return wanted[assigned]


def _assign_groups(groups: np.ndarray | None, positive: np.ndarray, shares: list[Fraction], seed: int) -> np.ndarray:
    """Share out the groups, or else the rows, that hold the rarest label, then those that hold the next, and so on.

    This is the iterative stratification of Sechidis, Tsoumakas and Vlahavas (2011).
    """
    if groups is None:
        members = np.arange(len(positive))
    else:
        members = coded_names(groups)[1]
    targets = np.array([float(share / sum(shares)) for share in shares])
    assigned = np.full(members.max() + 1, -1)
    order = np.random.default_rng(seed).permutation(len(assigned))
    for kind in _kinds(positive).T:
        sizes = np.bincount(members[kind], minlength=len(assigned))
        filled = np.bincount(assigned + 1, sizes, len(shares) + 1)[1:]
        waiting = order[(assigned[order] < 0) & (sizes[order] > 0)]
        if len(waiting):
            assigned[waiting] = _fill_evenly(sizes[waiting], filled, targets)
    return assigned[members]


def _assign_times(times: np.ndarray, groups: np.ndarray | None, shares: list[Fraction]) -> np.ndarray:
    """Cut the rows in order of time. Equal times stay together, and a group goes with its latest row."""
    if groups is not None:
        members, latest = coded_names(groups)[1], np.full(len(times), -np.inf)
        np.maximum.at(latest, members, times)
        times = latest[members]
    ordered = np.sort(times)
    middles = (ordered.searchsorted(times) + ordered.searchsorted(times, "right") - 1) / 2
    return np.searchsorted(_cuts(len(times), shares), middles, side="right")


def _one_period_each(periods: np.ndarray, units: np.ndarray, shares: list[Fraction], seed: int) -> np.ndarray:
    """Give each unit to the split that is furthest below its share, of those whose periods it has rows in.

    Its other rows get -1, since they would bring a later time into training, or a known group into the test.
    """
    sizes = np.bincount(units * len(shares) + periods, minlength=(units.max() + 1) * len(shares))
    sizes, targets = sizes.reshape(-1, len(shares)), np.array(shares, float).clip(1e-9)
    homes, spans = sizes.argmax(1), (sizes > 0).sum(1) > 1
    filled = sizes[~spans].sum(0)
    for unit in np.random.default_rng(seed).permutation(np.flatnonzero(spans)):
        homes[unit] = np.where(sizes[unit] > 0, filled / targets, np.inf).argmin()
        filled[homes[unit]] += sizes[unit, homes[unit]]
    return np.where(periods == homes[units], periods, -1)


def _kept_together(assigned: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """Let all rows of a unit follow one of them, whichever split that is in."""
    if units is None:
        return assigned
    order = np.random.default_rng(0).permutation(len(units))
    distinct, first = np.unique(units[order], return_index=True)
    return assigned[order[first]][distinct.searchsorted(units)]


def _refuse_shared_groups(groups: np.ndarray, splits: np.ndarray) -> None:
    homes: dict[object, str] = {}
    for group, split in zip(groups, splits, strict=True):
        if homes.setdefault(group, split) != split:
            raise ValueError(
                f"The group {group!r} is in both the {homes[group]} and the {split} split. Move it into one of "
                "them, or leave out the ready-made splits."
            )


def split_rows(
    catalog: Catalog,
    rows: np.ndarray,
    strata: np.ndarray | None,
    positive: np.ndarray,
    shares: list[Fraction],
    seed: int,
    units: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """Split the shuffled ``rows``, each stratum by the same shares. Each split comes back in the order of its ids.

    With groups or without ``strata``, each label's positives are shared out instead.
    Ready-made splits are kept, and one that is missing is taken from the training samples.
    The rows of one of the ``units`` stay in one split, and with times each split then has a period of its own.
    """
    assigned = np.zeros(len(rows), dtype=np.int64)
    if catalog.splits is not None:
        if catalog.groups is not None:
            _refuse_shared_groups(catalog.groups, catalog.splits)
        for place in (1, 2):
            assigned[catalog.splits[rows] == SPLITS[place]] = place
        shares = [Fraction(0) if place and (assigned == place).any() else share for place, share in enumerate(shares)]
    free = rows[assigned == 0]
    groups = None if catalog.groups is None else catalog.groups[free]
    units = None if units is None else units[free]
    if len(free) and catalog.times is not None and units is not None:
        periods = _assign_times(catalog.times[free], None, shares)
        assigned[assigned == 0] = _one_period_each(periods, units, shares, seed)
    elif len(free) and catalog.times is not None:
        assigned[assigned == 0] = _assign_times(catalog.times[free], groups, shares)
    elif len(free) and groups is None and strata is not None:
        assigned[assigned == 0] = _kept_together(_assign_samples(strata[free], shares), units)
    elif len(free):
        assigned[assigned == 0] = _kept_together(_assign_groups(groups, positive[free], shares, seed), units)
    members = {name: rows[assigned == place] for place, name in enumerate(SPLITS)}
    return {name: part[np.argsort(catalog.ids[part], kind="stable")] for name, part in members.items()}


def named_folds(catalog: Catalog, rows: np.ndarray) -> list[str]:
    """Return the folds that a source names for some rows, if it names any."""
    if catalog.folds is None:
        return []
    return number_classes(catalog.folds[rows])[1]


def fold_rows(
    catalog: Catalog, rows: np.ndarray, target: np.ndarray, fold: int, folds: int, seed: int, units: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``rows`` outside one stratified fold, and those in it. A group or a unit stays in one fold."""
    if catalog.folds is not None:
        if "" in catalog.folds[rows]:
            raise ValueError("The column of folds is empty in a row that is not in the test split. Fill it in.")
        if catalog.groups is not None:
            _refuse_shared_groups(catalog.groups[rows], np.array([f"fold {name}" for name in catalog.folds[rows]]))
        inside = catalog.folds[rows] == named_folds(catalog, rows)[fold]
        return rows[~inside], rows[inside]
    if catalog.groups is not None or target.ndim > 1:
        groups = None if catalog.groups is None else catalog.groups[rows]
        inside = _assign_groups(groups, target == 1, [Fraction(1)] * folds, seed) == fold
    else:
        from sklearn.model_selection import StratifiedKFold

        inside = np.zeros(len(rows), bool)
        inside[list(StratifiedKFold(folds, shuffle=True, random_state=seed).split(rows, target))[fold][1]] = True
    inside = _kept_together(inside, None if units is None else units[rows])
    return rows[~inside], rows[inside]
