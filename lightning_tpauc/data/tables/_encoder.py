"""Learning from the training rows how each column becomes features, and reading columns by those rules."""

import math
import re
import warnings
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc._privacy import FEWEST_ROWS, blurred
from lightning_tpauc._types import State
from lightning_tpauc.data.tables._cells import FLAG_NUMBERS, FLAG_WORDS, UNSPACED, clean, code_of, lookups_of
from lightning_tpauc.data.tables._dates import duration_type, holds_dates, moments_as, read_dates, read_seconds
from lightning_tpauc.data.tables._table import RawTable

_MOST_ONE_HOT, _MOST_WHEN_POOLED, _MOST_CODED = 1000, 256, 100_000
_FEW_CATEGORIES = 50
_MOST_RARE_SENTENCES = 0.2  # a share of the rows


_ADVICE_FOR_TEXT = "To learn from its words, list it under `text`, with the preset `text`."

# Plain types only, so that a checkpoint loads with weights_only=True. A rule has a "name", a "type", and
# either "categories" or a "centre". With "coded", a category becomes its number and not one-hot, and
# with "as_typed" its spelling counts. With "knots", a number becomes its normal score. A date has "day_first", and
# one more rule for each "cycle" of days that it is also read in.
ColumnRule = dict[str, Any]

_CYCLES = {7.0: "day of the week", 365.2425: "day of the year", 1.0: "time of day"}
_ADVICE = ", or, to train, list the column under `categorical` or `exclude`"
_OUTLIER_REACH = 0.01
_LARGEST = 1e140  # whose squares still add up to a float
_WILD = 1000.0  # standard deviations
IN_SECONDS = ("duration", "time of day")
KNOTS, EXTREME_SHARE = 64, 0.002


def _are_sentences(cells: list[str], many: bool) -> bool:
    """Chinese, Japanese and Thai have no spaces, and about two characters to a word."""
    words = [len(cell.split()) + len(re.findall(f"[{UNSPACED}]", cell)) / 2 for cell in cells[:1000]]
    return bool(words) and fmean(words) >= (4 if many else 5)


def _cells_as_typed(table: RawTable, column: int) -> tuple[list[str], np.ndarray]:
    cells, rows = table.distinct(column)
    holds_numbers = isinstance(table.columns[column], np.ndarray)
    return ["" if holds_numbers and cell == "nan" else cell for cell in cells], rows


def are_flags(labels: set[str]) -> bool:
    """Letters alone may be codes, such as f, n and y, so they count only as one pair."""
    sides = [labels.intersection(words) for words in FLAG_WORDS]
    letters = [[label for label in side if len(label) == 1 and label.isalpha()] for side in sides]
    are_codes = max(map(len, letters)) > 1 or (any(letters) and not all(sides))
    return any(sides) and labels <= {"", *sides[0], *sides[1]} and not are_codes


def _in_one_spelling(labels: list[str]) -> list[str]:
    for words in FLAG_WORDS:
        first = next((word for word in words if word in labels), "")
        labels = [first if label in words else label for label in labels]
    return labels


def _common(counts: dict[str, int], coded: bool) -> list[str]:
    """Return the categories that are stored. The others are pooled with those that training never saw."""
    common = [cell for cell in counts if counts[cell] >= FEWEST_ROWS]
    common.sort(key=lambda cell: (-counts[cell], cell))
    if coded:
        common = common[:_MOST_CODED]
    elif len(counts) > _MOST_ONE_HOT:
        common = common[:_MOST_WHEN_POOLED]
    return sorted(common)


def category_rule(table: RawTable, column: int, rows: np.ndarray, *, coded: bool, as_typed: bool) -> State:
    """Learn a column's categories from the training rows."""
    if as_typed:
        cells, places = _cells_as_typed(table, column)
    else:
        cells, places = table.values(column, as_labels=True)
    is_flag = not as_typed and are_flags(set(cells))
    if is_flag:
        cells = _in_one_spelling(cells)
    elif as_typed:
        cells = [*map(clean, cells)]
    counts: dict[str, int] = {}
    for cell, count in zip(cells, np.bincount(places[rows], minlength=len(cells)).tolist(), strict=True):
        counts |= {cell: counts.get(cell, 0) + count} if count else {}
    name, many = table.name(column), len(counts) > _FEW_CATEGORIES
    if many and len(counts) > 0.9 * len(rows):
        raise ValueError(
            f"{table.path}: column {name!r} has {len(counts)} different values in {len(rows)} training rows, like an "
            "identifier or free text. List it under `exclude`, or name it as `id`. "
            f"{_ADVICE_FOR_TEXT}"
        )
    kept = sorted(counts) if is_flag else _common(counts, coded)
    rare = 1 - sum(counts[cell] for cell in kept) / max(len(rows), 1)
    if not as_typed and rare > _MOST_RARE_SENTENCES and _are_sentences([cell for cell in counts if cell], many):
        raise ValueError(
            f"{table.path}: column {name!r} holds sentences, of which too few repeat to be categories. List it under "
            f"`exclude` or `categorical`. {_ADVICE_FOR_TEXT}"
        )
    rule: State = {"name": name, "type": "flag" if is_flag else "category", "categories": kept, "rare": rare}
    rule |= {"rows": len(rows), "shares": [counts[cell] / len(rows) for cell in kept]}
    if kept:
        rule["commonest"] = max(kept, key=counts.__getitem__)
    else:
        warnings.warn(
            f"Column {name!r} has no value in {FEWEST_ROWS} training rows or more, so nothing is learnt from it. Merge "
            "its values into larger categories, or list it under `exclude`.",
            stacklevel=1,
        )
    return rule | {option: True for option, is_set in (("coded", coded), ("as_typed", as_typed)) if is_set}


def _refuse_lost_zeros(table: RawTable, column: int, cells: list[str], categories: list[str]) -> None:
    padded = {float(name): name for name in categories if re.fullmatch(r"0[0-9]+", name)}
    if lost := next((padded[float(cell)] for cell in cells if cell and float(cell) in padded), None):
        raise ValueError(
            f"{table.path}: column {table.name(column)!r} holds numbers, but training had codes such as {lost!r}, "
            "whose zeros a number loses. Give the column as text, as `read_csv(..., dtype=str)` does."
        )


def read_codes(table: RawTable, column: int, rule: State) -> np.ndarray:
    """Return each row's place among the rule's categories, or -1 for one that is rare or new."""
    (cells, rows), lookups = _cells_as_typed(table, column), lookups_of(rule)
    if rule.get("as_typed") and isinstance(table.columns[column], np.ndarray):
        _refuse_lost_zeros(table, column, cells, rule["categories"])
    codes = [code_of(cell, lookups) for cell in cells]
    if rule["type"] == "flag" and None in codes:
        where = table.where(column, int((rows == (bad := codes.index(None))).argmax()))
        raise ValueError(
            f"{where}: {cells[bad]!r:.60} is neither true nor false, as the column was in training. Correct the cell, "
            "or, to train, list the column under `categorical`."
        )
    return np.array([-1 if code is None else code for code in codes], dtype=np.int64)[rows]


class Columns(NamedTuple):
    """A table as its rules read it: float64 numbers with NaN for a gap, and each category's place or -1."""

    numbers: np.ndarray
    categories: np.ndarray


def takes_flags(rule: ColumnRule) -> bool:
    """Say whether a column of numbers ran from 0 to 1, so that false and true can stand for those."""
    return {rule["range"][0], rule["range"][-1]} <= {0, 1}


def _numbers(table: RawTable, column: int, with_flags: bool = False) -> np.ndarray:
    words = FLAG_NUMBERS if with_flags else {}
    return table.numbers(column, allow_missing=True, advice=_ADVICE, words=words)


def _refuse_infinite(numbers: np.ndarray, table: RawTable, columns: list[int]) -> None:
    """``numbers`` has a row for each of the ``columns``."""
    is_infinite = np.isinf(numbers)
    if is_infinite.any():
        place, row = np.unravel_index(is_infinite.argmax(), is_infinite.shape)
        raise ValueError(
            f"{table.where(columns[place], int(row))}: a feature cannot be infinite. Empty the cell, which makes it a "
            "gap, or put the largest real value there."
        )


def shares_below(values: np.ndarray, edges: Sequence[float]) -> list[float]:
    """Return the share of some numbers that lies below each edge."""
    return (np.sort(values).searchsorted(edges) / max(len(values), 1)).tolist()


def _number_rule(name: str, values: np.ndarray, ranked: bool) -> ColumnRule:
    present = values[~np.isnan(values)]
    ordered = blurred(present)
    size, varies = len(ordered), ordered[0] < ordered[-1]
    has_outliers = varies and present.std() > _WILD * ordered.std()  # beside which all other values would be one
    scaled_by = ordered if has_outliers else present
    rule = {
        "name": name,
        "filler": float(ordered[[(size - 1) // 2, size // 2]].mean()),
        # Where only a few rows differ from the rest, the mean and the deviation would give their values away.
        "centre": float(scaled_by.mean() if varies else ordered[0]),
        "spread": float(scaled_by.std()) if varies else 0.0,
        "flag_missing": len(present) < len(values),
        "gaps": 1 - len(present) / max(len(values), 1),
        "range": ordered[[0, size // 20, -1 - size // 20, -1]].tolist(),
    }
    if has_outliers:
        rule["limit"] = _WILD
    # The inner edges lie just above the deciles, which rounding then cannot cross. The outer ones are far out.
    deciles, reach = np.unique(ordered[np.arange(1, 10) * size // 10]), ordered[-1] - ordered[0]
    margin = 1e-6 * (np.abs(ordered[[0, -1]]).max() or 1)
    edges = [ordered[0] - reach - margin, *(deciles + 1e-6 * np.abs(deciles) + 1e-12), ordered[-1] + reach + margin]
    rule |= {"rows": len(values), "edges": list(map(float, edges)), "below": shares_below(present, edges)}
    if not ranked:
        return rule
    from scipy.special import ndtri

    knots = np.unique(ordered[np.linspace(0, size - 1, KNOTS).round().astype(int)])
    tail = math.ceil(size * EXTREME_SHARE)
    for end, inner, near in ((0, 1, tail), (-1, -2, -1 - tail)) if len(knots) > 1 else ():
        # An outlier as the last knot would press the whole tail before it into one score.
        reach = (ordered[near] - knots[inner]) / (knots[end] - knots[inner])
        if 0 < reach < _OUTLIER_REACH:
            knots[end] = ordered[near]
    shares = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / (2 * size)
    if len(knots) != 2:
        scores = ndtri(shares.clip(EXTREME_SHARE, 1 - EXTREME_SHARE))
    else:
        scores = np.array([-1.0, 1.0])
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
    if column in table.categories:  # of which words are read as those of any other column are
        categorical = categorical or table.is_numeric(column) or holds_dates(table, column)
    if categorical:
        return [category_rule(table, column, rows, coded=coded, as_typed=True)]
    if table.is_numeric(column):
        values = _numbers(table, column)
        _refuse_infinite(values[None], table, [column])
        rule = _number_rule(name, values[rows].clip(-_LARGEST, _LARGEST), ranked) | {"type": "number"}
        if currency := table.currency(column):
            rule["currency"] = currency
        return [rule]
    if holds_dates(table, column):
        return _date_rules(table, column, rows, ranked, day_first)
    if column not in table.categories and (kind := duration_type(table, column)):
        return [_number_rule(name, read_seconds(table, column)[rows], ranked) | {"type": kind}]
    return [category_rule(table, column, rows, coded=coded, as_typed=False)]


def _date_rules(
    table: RawTable, column: int, rows: np.ndarray, ranked: bool, day_first: bool | None
) -> list[ColumnRule]:
    name, dates = table.name(column), read_dates(table, column, day_first)
    days, dated = moments_as(dates.type, dates, table, column)[rows], {"type": dates.type, "day_first": dates.day_first}
    cycles = [cycle for cycle in _CYCLES if cycle > 1 or np.nansum(days % 1)]
    known = days[~np.isnan(days)].astype("datetime64[D]")
    if (known == known.astype("datetime64[M]")).all():  # months have no day of the week
        cycles.remove(7.0)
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
    if "cycle" in rule:
        return f"{rule['name']} ({_CYCLES[rule['cycle']]})"
    return rule["name"]


def feature_kinds(rule: ColumnRule) -> list[int]:
    """Return, for each feature of a rule, 0 for a number, 1 for a flag, or else how many codes it has."""
    if "categories" in rule:
        if rule.get("coded"):
            return [len(rule["categories"]) + 1]
        return [1] * len(rule["categories"])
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
        if "currency" in rule and table.currency(column) not in ("", rule["currency"]):
            raise ValueError(
                f"{table.path}: column {rule['name']!r} is in {table.currency(column)}, and was in {rule['currency']} "
                "in training. Convert it."
            )
    _refuse_infinite(numbers, table, [column for column, _ in numeric])
    numbers.clip(-_LARGEST, _LARGEST, out=numbers)
    for place, (column, rule) in enumerate(categorical):
        categories[place] = read_codes(table, column, rule)
    return Columns(numbers.T, categories.T)
