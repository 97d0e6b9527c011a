"""Learning from the training rows how each column becomes features, and reading columns by those rules."""

import math
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc._privacy import blurred
from lightning_tpauc.data.tables._categories import category_rule, read_codes
from lightning_tpauc.data.tables._dates import holds_dates, moments_as, read_dates
from lightning_tpauc.data.tables._durations import duration_type, read_seconds
from lightning_tpauc.data.tables._spellings import FLAG_WORDS
from lightning_tpauc.data.tables._table import RawTable

# Plain types only, so that a checkpoint loads with weights_only=True. A rule has a "name", a "type", and
# either "categories" or a "centre". With "coded", a category becomes its number and not one-hot, and
# with "as_typed" its spelling counts. With "knots", a number becomes its normal score. A date has "day_first", and
# one more rule for each "cycle" of days that it is also read in.
ColumnRule = dict[str, Any]

_CYCLES = {7.0: "day of the week", 365.2425: "day of the year", 1.0: "time of day"}
_ADVICE = ", or, to train, list the column under `categorical` or `exclude`"
_OUTLIER_REACH = 0.01
_LARGEST = 1e150  # whose square is still a float
IN_SECONDS = ("duration", "time of day")
KNOTS, EXTREME_SHARE = 64, 0.002


class Columns(NamedTuple):
    """A table as its rules read it: float64 numbers with NaN for a gap, and each category's place or -1."""

    numbers: np.ndarray
    categories: np.ndarray


def takes_flags(rule: ColumnRule) -> bool:
    """Say whether a column of numbers ran from 0 to 1, so that false and true can stand for those."""
    return {rule["range"][0], rule["range"][-1]} <= {0, 1}


def _numbers(table: RawTable, column: int, with_flags: bool = False) -> np.ndarray:
    words = {word: float(value) for value, side in enumerate(FLAG_WORDS) for word in side} if with_flags else {}
    return table.numbers(column, allow_missing=True, advice=_ADVICE, words=words)


def _refuse_huge(numbers: np.ndarray, table: RawTable, columns: list[int]) -> None:
    """``numbers`` has a row for each of the ``columns``."""
    is_huge = (numbers > _LARGEST) | (numbers < -_LARGEST)
    if is_huge.any():
        place, row = np.unravel_index(is_huge.argmax(), is_huge.shape)
        raise ValueError(
            f"{table.where(columns[place], int(row))}: a feature cannot be infinite or beyond {_LARGEST:g}, and this "
            f"is {numbers[place, row]:g}. Empty the cell, which makes it a gap, or put the largest real value there."
        )


def _number_rule(name: str, values: np.ndarray, ranked: bool) -> ColumnRule:
    present = values[~np.isnan(values)]
    ordered = blurred(present)
    size, varies = len(ordered), ordered[0] < ordered[-1]
    rule = {
        "name": name,
        "filler": float(ordered[[(size - 1) // 2, size // 2]].mean()),
        # Where only a few rows differ from the rest, the mean and the deviation would give their values away.
        "centre": float(present.mean() if varies else ordered[0]),
        "spread": float(present.std()) if varies else 0.0,
        "flag_missing": len(present) < len(values),
        "gaps": 1 - len(present) / max(len(values), 1),
        "range": ordered[[0, size // 20, -1 - size // 20, -1]].tolist(),
    }
    if not ranked:
        return rule
    from scipy.special import ndtri

    knots = np.unique(ordered[np.linspace(0, size - 1, KNOTS).round().astype(int)])
    tail = math.ceil(size * EXTREME_SHARE)
    for end, inner, near in ((0, 1, tail), (-1, -2, -1 - tail)) if len(knots) > 1 else ():
        # An outlier as the last knot would press the whole tail before it into one score.
        reach = (ordered[near] - knots[inner]) / (knots[end] - knots[inner])
        knots[end] = ordered[near] if 0 < reach < _OUTLIER_REACH else knots[end]
    shares = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / (2 * size)
    scores = ndtri(shares.clip(EXTREME_SHARE, 1 - EXTREME_SHARE)) if len(knots) != 2 else np.array([-1.0, 1.0])
    return rule | {"knots": knots.tolist(), "scores": scores.tolist()}


def fit_column(
    table: RawTable,
    column: int,
    rows: np.ndarray,
    *,
    categorical: bool,
    ranked: bool,
    coded: bool,
    day_first: bool | None,
) -> list[ColumnRule]:
    """Return the rules of one column, with ``ranked`` numbers as normal scores and ``coded`` categories as one code."""
    name = table.name(column)
    if categorical:
        return [category_rule(table, column, rows, coded=coded, as_typed=True)]
    if table.is_numeric(column):
        values = _numbers(table, column)
        _refuse_huge(values[None], table, [column])
        return [_number_rule(name, values[rows], ranked) | {"type": "number"}]
    if holds_dates(table, column):
        return _date_rules(table, column, rows, ranked, day_first)
    if kind := duration_type(table, column):
        return [_number_rule(name, read_seconds(table, column)[rows], ranked) | {"type": kind}]
    return [category_rule(table, column, rows, coded=coded, as_typed=False)]


def _date_rules(
    table: RawTable, column: int, rows: np.ndarray, ranked: bool, day_first: bool | None
) -> list[ColumnRule]:
    name, dates = table.name(column), read_dates(table, column, day_first)
    days, dated = moments_as(dates.type, dates, table, column)[rows], {"type": dates.type, "day_first": dates.day_first}
    cycles = [cycle for cycle in _CYCLES if cycle > 1 or np.nansum(days % 1)]
    turns = [
        _number_rule(name, days % cycle, ranked) | dated | {"cycle": cycle, "flag_missing": False} for cycle in cycles
    ]
    return [_number_rule(name, days, ranked) | dated, *turns]


def describe_rule(rule: ColumnRule) -> str:
    """Say how a column is read."""
    if "categories" in rule and rule["type"] != "flag":
        pooled = f", and {rule['rare']:.0%} of rows with rare ones" * (rule["rare"] >= 0.005)
        return f"{rule['name']} ({len(rule['categories'])} categories{pooled})"
    return f"{rule['name']} ({_CYCLES.get(rule.get('cycle', 0)) or rule['type']})"


def title_of(rule: ColumnRule) -> str:
    """Return the name of a rule's column, with the part of a date that the rule reads."""
    return f"{rule['name']} ({_CYCLES[rule['cycle']]})" if "cycle" in rule else rule["name"]


def feature_kinds(rule: ColumnRule) -> list[int]:
    """Return, for each feature of a rule, 0 for a number, 1 for a flag, or else how many codes it has."""
    if "categories" in rule:
        return [len(rule["categories"]) + 1] if rule.get("coded") else [1] * len(rule["categories"])
    return [int(len(rule.get("knots", "any")) <= 2), *[1] * rule["flag_missing"]]


def by_kind(items: list[Any], rules: list[ColumnRule]) -> list[list[Any]]:
    """Sort one item for each rule into those of the numbers and those of the categories."""
    numbers: list[Any] = []
    categories: list[Any] = []
    for item, rule in zip(items, rules, strict=True):
        (categories if "categories" in rule else numbers).append(item)
    return [numbers, categories]


def read_columns(table: RawTable, columns: list[int], rules: list[ColumnRule], day_first: bool | None) -> Columns:
    """Read the column of each rule. A category that is rare or new gets -1."""
    numeric, categorical = by_kind(list(zip(columns, rules, strict=True)), rules)
    numbers, categories = (
        np.empty((len(numeric), len(table.lines))),
        np.empty((len(categorical), len(table.lines)), np.int64),
    )
    for place, (column, rule) in enumerate(numeric):
        if "cycle" in rule:  # which follows its date
            numbers[place] = numbers[place - 1]
        elif "day_first" in rule:
            dates = read_dates(table, column, day_first, rule["day_first"])
            numbers[place] = moments_as(rule["type"], dates, table, column)
        elif rule["type"] in IN_SECONDS:
            numbers[place] = read_seconds(table, column)
        elif isinstance(cells := table.columns[column], np.ndarray):
            numbers[place] = cells
        else:
            numbers[place] = _numbers(table, column, takes_flags(rule))
    _refuse_huge(numbers, table, [column for column, _ in numeric])
    for place, (column, rule) in enumerate(categorical):
        categories[place] = read_codes(table, column, rule)
    return Columns(numbers.T, categories.T)
