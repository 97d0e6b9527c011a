"""Looking a table over: for copies of rows, for columns that give the label away, and for data unlike training's."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from lightning_tpauc.data._copies import Contents, bare_text, digests_of
from lightning_tpauc.data.tables._cells import clean
from lightning_tpauc.data.tables._encoder import ColumnRule, Columns, by_kind
from lightning_tpauc.data.tables._table import RawTable

_LONG_TEXT, _MOST_COPIES = 20, 20  # letters, from which two texts do not agree by chance

_MOST_NAMED = 10
_FAR_DEVIATIONS = 7.1  # beyond which at most 2% of any column lie (Chebyshev)
_FEWEST_FOR_A_MEDIAN = 10
_NO_RANGE = (np.nan, np.nan)
_MOST_ODD_TIMES = 0.6  # where training had a tenth


def text_digest(text: str) -> bytes:
    """Return what a text is known by."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()


def row_digests(read: Columns, texts: Sequence[str] = ()) -> np.ndarray:
    """Return a number for each row's features, which is the same in any format that keeps float32's digits."""
    digests = np.zeros(len(read.numbers), dtype=np.uint64)
    if texts:
        digests = np.frombuffer(b"".join(text_digest(text)[:8] for text in texts), np.uint64)
    with np.errstate(over="ignore"):
        numbers = (
            np.nan_to_num(column.astype(np.float32) + 0, nan=-np.inf).view(np.uint32) for column in read.numbers.T
        )
        for column in chain(read.categories.T, numbers):
            digests = (digests ^ (digests >> np.uint64(29)) ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return digests


def _contents(read: Columns, columns: Iterable[np.ndarray], texts: Sequence[str]) -> Contents:
    """A long text is known by its letters alone, unless it is a stock phrase."""
    bare = list(map(bare_text, texts))
    digests = row_digests(read, bare).view(np.int64)
    if not bare:
        return Contents.of(digests, columns)
    of_texts = digests_of(text.encode(errors="backslashreplace") for text in bare)
    _, places, sizes = np.unique(of_texts, return_inverse=True, return_counts=True)
    is_long = np.array([len(text) >= _LONG_TEXT for text in bare])
    is_rare = sizes[places] <= max(_MOST_COPIES, len(bare) / 100)
    is_distinct = np.where(is_long, is_rare, Contents.of(digests, [places, *columns]).is_distinct)
    return Contents(np.where(is_long, of_texts, digests), is_distinct)


def row_contents(read: Columns, rules: list[ColumnRule], texts: Sequence[str] = ()) -> Contents:
    """Return what rows are known by, however their file spells them."""
    own = [column for column, rule in zip(read.numbers.T, by_kind(rules, rules)[0], strict=True) if "cycle" not in rule]
    return _contents(read, chain(own, read.categories.T), texts)


def cell_contents(table: RawTable, features: list[int], texts: list[int]) -> Contents:
    """Return what tells the copies within one table, which needs no rules."""
    cells = np.empty((len(features), len(table.lines)))
    for place, column in enumerate(features):
        cells[place] = table.comparable(column)
    rows = zip(*(table.text(column, allow_missing=True) for column in texts), strict=True)
    bits = np.nan_to_num(cells + 0, nan=-np.inf).view(np.int64)
    return _contents(Columns(cells[:0].T, bits.T), cells, list(map(" ".join, rows)))


def table_digest(digests: np.ndarray, ids: np.ndarray) -> str:
    """Return one digest of the rows' digests, whatever their order in the file."""
    return hashlib.sha256(digests[ids.argsort(kind="stable")].tobytes()).hexdigest()


def has_training_means(read: Columns, rules: list[ColumnRule], possible_rows: Sequence[np.ndarray]) -> bool:
    """Say whether the rules may have been fitted to one of these sets of rows, for a checkpoint without a digest."""
    numbers, rules = np.ma.masked_invalid(read.numbers), by_kind(rules, rules)[0]
    centres, spreads = (np.array([rule[name] for rule in rules]) for name in ("centre", "spread"))
    gaps = (np.abs(numbers[rows].mean(0).filled(0) - centres) for rows in possible_rows)
    return not rules or not possible_rows or any((gap <= 1e-6 * (spreads + np.abs(centres))).all() for gap in gaps)


def _clock_doubt(rule: ColumnRule, times: np.ndarray) -> str | None:
    _, low, high, _ = rule["range"]
    if not times.any() and low > 0:
        return "has dates alone, where training had times. They are taken as midnight"
    if len(times) >= _FEWEST_FOR_A_MEDIAN and ((times < low) | (times > high)).mean() > _MOST_ODD_TIMES:
        return "may be in another zone, since its times of day are unlike those of training"
    return None


def _merged_codes(table: RawTable, column: int) -> str | None:
    """A column that is not taken as typed loses a code's leading zeros."""
    cells = set(map(clean, table.distinct(column)[0]))
    padded = sorted(cell for cell in cells if re.fullmatch("0+[1-9][0-9]*", cell))
    for first, second in [*((cell, cell.lstrip("0")) for cell in padded), ("NA", "")]:
        if first in cells and second in cells:
            return f"has {first!r} and {second!r}, which this run takes for one value. Train it anew to keep them apart"
    return None


def _number_doubt(rule: ColumnRule, values: np.ndarray) -> str | None:
    present = values[~np.isnan(values)]
    if not len(present):
        if "cycle" in rule:  # whose date speaks for it
            return None
        by_chance = rule["gaps"] ** len(values)
        if by_chance < 1e-4:
            return "is empty, so it adds nothing to the scores"
        return None
    if rule.get("cycle") == 1:
        return _clock_doubt(rule, present % 1)
    if "day_first" in rule or not rule["spread"]:  # new dates are expected to be later
        return None
    lowest, low, high, highest = rule["range"]
    median, reach = np.median(present), highest - lowest
    far = (present < lowest - reach) | (present > highest + reach)
    far &= np.abs(present - rule["centre"]) > _FAR_DEVIATIONS * rule["spread"]  # the range leaves a long tail out
    if far.mean() > 0.02 or (len(present) >= _FEWEST_FOR_A_MEDIAN and not low <= median <= high):
        return (
            f"may be in another unit: its values run from {present.min():.4g} to {present.max():.4g} with the median "
            f"{median:.4g}, where most of training's lay from {low:.4g} to {high:.4g}"
        )
    return None


def _places_in_doubt(numbers: np.ndarray, rules: list[ColumnRule]) -> Iterable[int]:
    """Of a few rows, only a gap or a value beyond training's range says anything, and those are found at once."""
    if len(numbers) >= _FEWEST_FOR_A_MEDIAN:
        return range(len(rules))
    ranges = [_NO_RANGE if "cycle" in rule else rule["range"] for rule in rules]
    lowest, highest = (np.array([each[end] for each in ranges]) for end in (0, -1))
    is_within = (numbers >= lowest) & (numbers <= highest)
    return np.flatnonzero(~is_within.all(0)).tolist()


def _category_doubt(rule: ColumnRule, codes: np.ndarray, table: RawTable, column: int) -> str | None:
    rare, unknown = rule["rare"], codes < 0
    if unknown.mean() <= min(2 * rare, (1 + rare) / 2) + 3 * np.sqrt(rare / len(codes)):
        if not rule.get("may_merge_codes"):
            return None
        return _merged_codes(table, column)
    cells = (table.as_typed(column) if rule.get("as_typed") else table.text(column, allow_missing=True))[unknown]
    if unknown.all() and not any(cells):
        return "is empty, so it adds nothing to the scores"
    new, known = (
        ", ".join(f"{cell!r:.40}" for cell in islice(dict.fromkeys(side), 5)) for side in (cells, rule["categories"])
    )
    return (
        f"has values that training never saw, or seldom, in {unknown.sum():,} of {len(codes):,} rows, such as {new}. "
        f"They add nothing to the scores. Spell them as in training, such as {known}"
    )


def unlike_training(read: Columns, table: RawTable, columns: list[int], rules: list[ColumnRule]) -> Iterator[str]:
    """Yield a sentence for each column that does not look as it did in training."""
    if not len(table.lines):
        return
    numeric, categorical = by_kind(list(zip(columns, rules, strict=True)), rules)
    doubts: dict[str, str | None] = {}
    for place in _places_in_doubt(read.numbers, [rule for _, rule in numeric]):
        rule = numeric[place][1]
        doubts[rule["name"]] = doubts.get(rule["name"]) or _number_doubt(rule, read.numbers[:, place])
    doubts |= {
        rule["name"]: _category_doubt(rule, read.categories[:, at], table, column)
        for at, (column, rule) in enumerate(categorical)
    }
    if not any(doubts.values()):
        return
    found = [(name, doubts[name]) for name in dict.fromkeys(rule["name"] for rule in rules) if doubts.get(name)]
    yield from (f"{table.path}: column {name!r} {doubt}." for name, doubt in found[:_MOST_NAMED])
    if len(found) > _MOST_NAMED:
        yield f"{table.path}: {len(found) - _MOST_NAMED:,} more columns are unlike the training data."
