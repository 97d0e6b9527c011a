"""Learning from the training rows how each column becomes features, and reading columns by those rules."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc.data.tables._dates import holds_dates, read_dates
from lightning_tpauc.data.tables._table import RawTable

# Plain types only, so that a checkpoint loads with weights_only=True. A rule has a "name", and either "categories" or
# a "centre". With "coded", a category becomes its number and not one-hot; with "knots", a number becomes its normal
# score; and a date has "day_first", and one more rule for each "cycle" of days that it is also read in.
ColumnRule = dict[str, Any]

_MOST_ONE_HOT, _MOST_WHEN_POOLED, _MOST_CODED = 1000, 256, 100_000
_FEW_CATEGORIES, _FEWEST_ROWS = 50, 5  # above the first, a category with fewer rows than the second is rare
_CYCLES = {7.0: "day of the week", 365.2425: "day of the year", 1.0: "time of day"}
_ADVICE = ", or, to train, list the column under `categorical` or `exclude`"
_OUTLIER_REACH = 0.01
KNOTS, EXTREME_SHARE = 64, 0.002


class Columns(NamedTuple):
    """A table as its rules read it: float64 numbers with NaN for a gap, and each category's place or -1."""

    numbers: np.ndarray
    categories: np.ndarray


def _finite_numbers(table: RawTable, column: int) -> np.ndarray:
    values = table.numbers(column, allow_missing=True, advice=_ADVICE)
    if np.isinf(values).any():
        raise ValueError(f"{table.where(column, int(np.isinf(values).argmax()))}: a feature cannot be infinite.")
    return values


def _category_rule(table: RawTable, column: int, rows: np.ndarray, coded: bool) -> ColumnRule:
    cells, places = table.values(column, as_labels=True)
    counts: dict[str, int] = {}
    for cell, count in zip(cells, np.bincount(places[rows], minlength=len(cells)).tolist(), strict=True):
        counts |= {cell: counts.get(cell, 0) + count} if count else {}
    name, many = table.name(column), len(counts) > _FEW_CATEGORIES
    if many and len(counts) > 0.9 * len(rows):
        raise ValueError(
            f"{table.path}: column {name!r} has {len(counts)} different values in {len(rows)} training rows, like an "
            "identifier or free text. List it under `exclude`, or name it as `id`."
        )
    kept = list(counts)
    if many and (coded or len(counts) > _MOST_ONE_HOT):
        ranked = sorted(counts, key=lambda cell: (-counts[cell], cell))[: _MOST_CODED if coded else _MOST_WHEN_POOLED]
        kept = [cell for cell in ranked if counts[cell] >= _FEWEST_ROWS] or ranked[:1]
    elif many and len(counts) > len(rows) / _FEWEST_ROWS:
        warnings.warn(
            f"Column {name!r} has {len(counts)} categories in {len(rows)} training rows, so a model can memorise the "
            "rows by it. List it under `exclude`, or use the preset `tabular`, which pools rare ones.",
            stacklevel=1,
        )
    # Values that were seen once show how often a new one is to be expected (Good and Turing).
    rare = 1 - sum(counts[cell] for cell in kept if counts[cell] > 1 or not many) / max(len(rows), 1)
    return {"name": name, "categories": sorted(kept), "rare": rare} | ({"coded": True} if coded else {})


def _number_rule(name: str, values: np.ndarray, ranked: bool) -> ColumnRule:
    present = values[~np.isnan(values)]
    known = present if len(present) else np.zeros(1)
    ordered = np.sort(known)
    rule = {
        "name": name,
        "filler": float(ordered[[(len(known) - 1) // 2, len(known) // 2]].mean()),
        "centre": float(known.mean()),
        "spread": float(known.std()) if ordered[0] < ordered[-1] else 0.0,
        "flag_missing": len(present) < len(values),
        "gaps": 1 - len(present) / max(len(values), 1),
        "range": ordered[[0, len(known) // 20, -1 - len(known) // 20, -1]].tolist(),
    }
    if not ranked:
        return rule
    from scipy.special import ndtri

    knots, tail = (
        np.unique(ordered[np.linspace(0, len(known) - 1, KNOTS).round().astype(int)]),
        math.ceil(len(known) * EXTREME_SHARE),
    )
    for end, inner, near in ((0, 1, tail), (-1, -2, -1 - tail)) if len(knots) > 1 else ():
        # An outlier as the last knot would press the whole tail before it into one score.
        reach = (ordered[near] - knots[inner]) / (knots[end] - knots[inner])
        knots[end] = ordered[near] if 0 < reach < _OUTLIER_REACH else knots[end]
    shares = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / (2 * len(known))
    scores = ndtri(shares.clip(EXTREME_SHARE, 1 - EXTREME_SHARE)) if len(knots) != 2 else np.array([-1.0, 1.0])
    return rule | {"knots": knots.tolist(), "scores": scores.tolist()}


def fit_column(
    table: RawTable, column: int, rows: np.ndarray, *, categorical: bool, embedded: bool, day_first: bool | None
) -> list[ColumnRule]:
    """Return the rules of one column, for a network that has ``embedded`` inputs or for any other."""
    name = table.name(column)
    if not categorical and table.is_numeric(column):
        return [_number_rule(name, _finite_numbers(table, column)[rows], embedded)]
    if categorical or not holds_dates(table, column):
        return [_category_rule(table, column, rows, embedded)]
    days, day_first = read_dates(table, column, day_first)
    days, dated = days[rows], {"day_first": day_first}
    cycles = [cycle for cycle in _CYCLES if cycle > 1 or np.nansum(days % 1)]
    turns = [
        _number_rule(name, days % cycle, embedded) | dated | {"cycle": cycle, "flag_missing": False} for cycle in cycles
    ]
    return [_number_rule(name, days, embedded) | dated, *turns]


def describe_rule(rule: ColumnRule) -> str:
    """Say how a column is read."""
    if "categories" in rule:
        pooled = f", and {rule['rare']:.0%} of rows with rare ones" * (rule.get("rare", 0) >= 0.005)
        return f"{rule['name']} ({len(rule['categories'])} categories{pooled})"
    return f"{rule['name']} ({_CYCLES.get(rule.get('cycle', 0)) or ('date' if 'day_first' in rule else 'number')})"


def feature_kinds(rule: ColumnRule) -> list[int]:
    """Return, for each feature of a rule, 0 for a number, 1 for a flag, or else how many codes it has."""
    if "categories" in rule:
        return [len(rule["categories"]) + 1] if rule.get("coded") else [1] * len(rule["categories"])
    return [int(len(rule.get("knots", "any")) <= 2), *[1] * rule["flag_missing"]]


def by_kind(items: list[Any], rules: list[ColumnRule]) -> list[list[Any]]:
    """Sort one item for each rule into those of the numbers and those of the categories."""
    return [
        [item for item, rule in zip(items, rules, strict=True) if ("categories" in rule) == kind]
        for kind in (False, True)
    ]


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
            numbers[place] = read_dates(table, column, day_first, rule["day_first"])[0]
        else:
            numbers[place] = _finite_numbers(table, column)
    for place, (column, rule) in enumerate(categorical):
        known = {name: code for code, name in enumerate(rule["categories"])}
        cells, rows = table.values(column, as_labels=True, keeps_dash="-" in known)
        categories[place] = np.array([known.get(cell, -1) for cell in cells], dtype=np.int64)[rows]
    return Columns(numbers.T, categories.T)
