"""Finding the columns that act as the label, as a group or as the time, although they were given no such role."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lightning_tpauc.data.tables._encoder import ColumnRule, Columns, by_kind
from lightning_tpauc.data.tables._table import RawTable

_FEWEST_OF_A_CLASS, _MOST_OF_A_CLASS = 15, 2000
_LEAK_ERRORS, _LEAK_ERRORS_OF_A_FLAG, _MOST_VALUES_OF_A_FLAG = 0.01, 0.05, 20
_FEWEST_GROUPS, _FEWEST_PAIRS = 20, 0.3  # the second is a share of the rows
_ALIKE_IN_A_GROUP, _ALIKE_IF_NAMED_SO, _ALIKE_IN_TIME = 0.6, 0.15, 0.1  # correlations of two rows' labels
_STANDARD_ERRORS = 5
_PERIODS = 30
_MOST_ROWS, _MOST_LABELS = 200_000, 20
_NAME_OF_A_GROUP = re.compile(r"\b(id|mrn|patient|subject|person|customer|client|account|user|card|device)(s|id)?\b")
_NAME_OF_A_TIME = re.compile(r"\b(date|day|week|month|year|time|timestamp)\b")


class FittedRows(NamedTuple):
    """The rows that a model is fitted on.

    Attributes:
        places: Theirs in the catalog.
        units: Rows with one number stay in one split.
        are_timed: Whether the splits follow a column of times.
    """

    places: np.ndarray
    target: np.ndarray
    units: np.ndarray
    are_timed: bool


def _gives_label_away(values: np.ndarray, positive: np.ndarray) -> bool:
    """Say whether the classes fall apart by a column's order, or by its few values. A gap counts as a value."""
    random, size = np.random.default_rng(0), min(_MOST_OF_A_CLASS, positive.sum(), (~positive).sum())
    sample = np.concatenate([random.permutation(np.flatnonzero(side))[:size] for side in (positive, ~positive)])
    sample = random.permutation(sample)  # so that ties are in no order
    values, positive = values[sample], positive[sample]
    if np.diff(positive[values.argsort(kind="stable")]).sum() <= max(2, _LEAK_ERRORS * 2 * size):
        return True
    for codes in (np.unique(values, return_inverse=True)[1], np.isnan(values).astype(np.int64)):
        errors = np.minimum(np.bincount(codes, positive), np.bincount(codes, ~positive)).sum()
        if codes.max() < min(_MOST_VALUES_OF_A_FLAG, size / 5) and errors <= _LEAK_ERRORS_OF_A_FLAG * 2 * size:
            return True
    return False


def _likeness(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the correlation of the labels in some pairs of rows, and its standard error."""
    share = (first.mean() + second.mean()) / 2 if len(first) else 0
    if share in (0, 1):
        return 0, 1
    return 1 - (first != second).mean() / (2 * share * (1 - share)), 1 / np.sqrt(len(first))


def _in_order(values: np.ndarray) -> np.ndarray:
    """Return the rows that have a value, in its order. Equal ones are shuffled."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))
    return order[values[order].argsort(kind="stable")]


def _acts_as_group(values: np.ndarray, positive: np.ndarray, units: np.ndarray, least: float, has_order: bool) -> bool:
    """Say whether rows of one value share their label, by more than rows of neighbouring values do."""
    order = _in_order(values)
    labels, is_same = positive[order], np.diff(values[order]) == 0
    is_pair = is_same & (np.diff(units[order]) != 0)  # rows of one unit stay in one split anyway
    sizes = np.unique(values[order], return_counts=True)[1]
    if (sizes > 1).sum() < _FEWEST_GROUPS or is_pair.mean() < _FEWEST_PAIRS or sizes.max() > len(order) / 4:
        return False
    within, error = _likeness(labels[:-1][is_pair], labels[1:][is_pair])
    between, other_error = _likeness(labels[:-1][~is_same], labels[1:][~is_same])
    if has_order and between > 3 * other_error:
        within -= between
    return within > max(least, _STANDARD_ERRORS * error)


def _acts_as_time(days: np.ndarray, positive: np.ndarray, units: np.ndarray) -> bool:
    """Say whether the share of positives differs from one period to another. A period is of whole weeks."""
    known = days[~np.isnan(days)]
    if not len(known):
        return False
    length = 7 * max(1, np.ptp(np.quantile(known, [0.01, 0.99])) // (7 * _PERIODS))
    periods = days // length
    order = _in_order(periods)
    is_pair = (np.diff(periods[order]) == 0) & (np.diff(units[order]) != 0)
    likeness, error = _likeness(positive[order][:-1][is_pair], positive[order][1:][is_pair])
    return likeness > max(_ALIKE_IN_TIME, _STANDARD_ERRORS * error)


def _doubt(rule: ColumnRule, values: np.ndarray, positive: np.ndarray, units: np.ndarray, timed: bool) -> str | None:
    words = re.sub(r"[_.]|(?<=[a-z])(?=[A-Z])", " ", rule["name"]).lower()
    is_category, is_date = "categories" in rule, "day_first" in rule
    is_whole = not (values[~np.isnan(values)] % 1).any()
    if _gives_label_away(values, positive):
        return "alone tells the classes apart, as a row number or anything that is recorded after the outcome does"
    may_be_time = is_date or (not is_category and is_whole and _NAME_OF_A_TIME.search(words))
    if may_be_time and not timed and _acts_as_time(values, positive, units):
        return "acts as the rows' time: the share of positives changes with it. If it is, name it as `time`"
    least = _ALIKE_IF_NAMED_SO if _NAME_OF_A_GROUP.search(words) else _ALIKE_IN_A_GROUP
    if is_whole and not (timed and may_be_time) and _acts_as_group(values, positive, units, least, not is_category):
        return "acts as a group, such as a patient: its rows share their label. If it is, name it as `group`"
    return None


def unnamed_roles(
    table: RawTable, columns: list[int], read: Columns, rules: list[ColumnRule], rows: FittedRows
) -> Iterator[tuple[int, str]]:
    """Yield each column by which a test could look better than new data, with what it does."""
    picked = np.random.default_rng(0).permutation(len(rows.places))[:_MOST_ROWS]
    places, units = rows.places[picked], rows.units[picked]
    numeric, categorical = by_kind(list(zip(columns, rules, strict=True)), rules)
    cells = [*read.numbers.T, *(table.comparable(column) for column, _ in categorical)]
    for target in rows.target.reshape(len(rows.places), -1)[picked].T[:_MOST_LABELS]:
        measured = ~np.isnan(target)
        positive = target[measured] == 1
        if min(positive.sum(), (~positive).sum()) < _FEWEST_OF_A_CLASS:
            continue
        for (column, rule), values in zip(numeric + categorical, cells, strict=True):
            if "cycle" in rule:
                continue
            doubt = _doubt(rule, values[places[measured]], positive, units[measured], rows.are_timed)
            if doubt:
                yield column, doubt
