"""Columns of dates, times and durations, in the ways that people and programs write them."""

import re
import warnings
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_tpauc.data.tables._cells import clean, is_missing, parse_number
from lightning_tpauc.data.tables._table import RawTable

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)}
_MONTH_NUMBERS |= {"q1": 1, "q2": 4, "q3": 7, "q4": 10}
_WITH_TIME = (
    r"(?i)^(?P<day>.*?)(?:(?:T|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<name>[a-z]{1,5})?(?:(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
# Hours from UTC. Names that several zones share, such as CST, IST and BST, are left out.
_ZONES = {
    "": 0, "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3,
    "HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10,
}  # fmt: skip
_YEAR = r"(?P<y>\d{4}|\d\d)"
_SPELLINGS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)",
        rf"(?P<d>\d\d?)(?:st|nd|rd|th)?[-/. ]*(?P<m>[a-z]+)[-/., ]*{_YEAR}",
        r"(?P<m>[a-z]+)[-. ]+(?P<d>\d\d?)(?:st|nd|rd|th)?[-, ]+(?P<y>\d{4})",
        r"(?P<a>\d\d?)(?P<mark>[-/]|\. ?)(?P<b>\d\d?)(?P=mark)(?P<y>\d{4})",
        r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<y>\d\d)",
        r"(?P<a>\d\d)(?P<mark>[-.])(?P<b>\d\d)(?P=mark)(?P<y>\d\d)",  # padded, unlike a version's number
        r"(?P<y>[12]\d{3})(?P<m>\d\d)(?P<d>\d\d)(?:\.0)?",
        # A month or a quarter stands for its first day.
        r"(?P<y>[12]\d{3})(?:[-/]|-?m)(?P<m>\d\d)",
        r"(?P<m>\d\d?)[-/](?P<y>[12]\d{3})",
        r"(?P<m>[a-z]+)[-/., ]*(?P<y>[12]\d{3})",
        r"(?P<y>[12]\d{3})[-/ ](?P<m>[a-z]+)",
        r"(?P<m>[a-z]+)-(?P<y>\d\d)",
        r"(?P<y>[12]\d{3})[- ]?(?P<m>q[1-4])",
        r"(?P<m>q[1-4])[-/ ](?P<y>[12]\d{3})",
    )
]
_ADVICE = "Correct the cell, or, to train, list the column under `categorical` or `exclude`"

DAY = 86_400
_SECONDS = {"d": DAY, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"\d+(?:\.\d+)?"
_CLOCK = r"(?P<sign>[-+]?)(?P<h>\d+):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?"
_DURATIONS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:(?P<days>-?\d+) days?,? )?{_CLOCK}",  # where only the days carry the sign, as Python writes it
        r"(?P<h>0?[1-9]|1[0-2])(?::(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d))?)? ?(?P<half>[ap])\.?m\.?",
        rf"(?P<sign>-?)p(?=.*\d)(?:(?P<d>-?{_AMOUNT})d)?"
        rf"(?:t(?:(?P<h>{_AMOUNT})h)?(?:(?P<m>{_AMOUNT})m)?(?:(?P<s>{_AMOUNT})s)?)?",
        rf"(?P<sign>-?)(?=\d)(?:(?P<d>{_AMOUNT}) ?d(?:ays?)?,? ?)?(?:(?P<h>{_AMOUNT}) ?h(?:ours?|rs?)?,? ?)?"
        rf"(?:(?P<m>{_AMOUNT}) ?m(?:inutes?|ins?)?,? ?)?(?:(?P<s>{_AMOUNT}) ?s(?:econds?|ecs?)?)?",
    )
]
_MAY_BE_NO_TIME = re.compile(rf"-?{_AMOUNT} ?[dms]")  # such as metres
_MOST_CODES = 50


def _day(year: str, month: str, day: str) -> float:
    full_year = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100  # as POSIX has it
    try:
        return (
            date(full_year, int(month) if month.isdecimal() else _MONTH_NUMBERS[month], int(day)) - date(1970, 1, 1)
        ).days
    except (ValueError, KeyError):
        return np.nan


def _readings(cell: str) -> tuple[float, float]:
    """Return the day that a cell means with the day first, and with the month first. NaN is none."""
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "", clean(cell).lower())
    parts = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    if parts is None:
        return np.nan, np.nan
    if "a" in parts.groupdict():
        return _day(parts["y"], parts["b"], parts["a"]), _day(parts["y"], parts["a"], parts["b"])
    day = _day(parts["y"], parts["m"], parts.groupdict().get("d", "1"))
    return day, day


class _Parts(NamedTuple):
    """The distinct days as text and, for each row, its place among them and its time in UTC as a share of a day."""

    days: list[str]
    rows: np.ndarray
    times: np.ndarray  # NaN in a zone that is not known
    zoned: np.ndarray


class Dates(NamedTuple):
    """Each row's day as it is written and the time to add for UTC, both in days, and whether it names a zone."""

    days: np.ndarray  # NaN for a gap
    times: np.ndarray
    zoned: np.ndarray
    day_first: bool | None

    @property
    def moments(self) -> np.ndarray:
        return self.days + self.times

    @property
    def type(self) -> str:
        """What a column of these is."""
        if self.zoned.any():
            return "time with a zone"
        if self.times.any():
            return "time without a zone"
        return "date"


def _is_gap(day: str) -> bool:
    return is_missing(clean(day)) or day == "NaT"


def _split(cells: pa.Array) -> _Parts:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    parts = pc.extract_regex(pc.utf8_trim(pc.replace_substring(cells, "\n", " "), " \t\r'"), _WITH_TIME)

    def number(name: str) -> np.ndarray:
        return np.array(pc.cast(pc.if_else(pc.equal(parts.field(name), ""), "0", parts.field(name)), pa.float64()))

    morning, evening = (np.asarray(pc.equal(pc.utf8_lower(parts.field("half")), half)) for half in ("am", "pm"))
    hours = np.where(morning | evening, number("hour") % 12 + 12 * evening, number("hour")) - number("zone")
    minutes = number("minute") - np.copysign(number("zone_minute"), number("zone"))
    days, names = parts.field("day").dictionary_encode(), pc.utf8_upper(parts.field("name")).dictionary_encode()
    written = names.dictionary.to_pylist()
    zones = _ZONES | ({"CST": -6} if "CDT" in written else {})
    has_name, has_offset = (np.asarray(pc.not_equal(parts.field(part), "")) for part in ("name", "zone"))
    by_name = np.array([zones.get(name, np.nan) for name in written])[np.asarray(names.indices)]
    hours, zoned = hours - np.where(has_offset, 0, by_name), has_name | has_offset
    times = (hours + minutes / 60 + number("second") / 3600) / 24
    return _Parts(days.dictionary.to_pylist(), np.asarray(days.indices), times, zoned)


def holds_dates(table: RawTable, column: int) -> bool:
    """Say whether most of a column's values are dates."""
    if isinstance(cells := table.columns[column], np.ndarray):
        return False
    filled = cells.filter(pc.not_equal(cells, ""))
    days, rows, *_ = _split(filled.take(np.arange(0, len(filled), max(1, len(filled) // 200))))
    votes = np.array([0 if _is_gap(day) else -1 if np.isnan(_readings(day)).all() else 1 for day in days])
    return bool(votes[rows].sum() > 0)


def read_dates(table: RawTable, column: int, day_first: bool | None, trained: bool | None = None) -> Dates:
    """Read a column, and find out whether its day comes first, if that matters.

    The option ``day_first`` wins, then what the column proves, and then what the training file had.
    """
    cells = table.columns[column]
    table.refuse_unsaved_formulas(column)
    days, rows, times, zoned = _split(pa.array(cells.astype(str)) if isinstance(cells, np.ndarray) else cells)
    readings = np.array(list(map(_readings, days))).reshape(-1, 2)
    fits, gaps = ~np.isnan(readings), np.array([_is_gap(day) for day in days], dtype=bool)

    def fault(marked: np.ndarray, reason: str) -> ValueError:
        row = int(marked[rows].argmax())
        return ValueError(f"{table.where(column, row)}: {days[rows[row]]!r:.60} {reason}.")

    if (bad := ~fits.any(1) & ~gaps).any():
        raise fault(bad, f"is not a date. {_ADVICE}")
    if day_first is None and (proofs := fits[:, 0] != fits[:, 1]).any():
        day_first = bool(fits[proofs.argmax(), 0])
    if day_first is None:
        day_first = trained
    if day_first is None and (doubtful := fits.all(1) & (readings[:, 0] != readings[:, 1])).any():
        raise fault(doubtful, "may have its day or its month first. Set the `day_first` option to true or false")
    if (bad := ~fits[:, side := int(day_first is False)] & ~gaps).any():
        raise fault(bad, f"does not have its {('day', 'month')[side]} first, as the column does. {_ADVICE}")
    if np.isnan(times).any():
        row = int(np.isnan(times).argmax())
        raise ValueError(
            f"{table.where(column, row)}: the zone of {table.cell(column, row)!r:.60} is unknown, or has a name that "
            "several zones share. Write its offset instead, such as +05:30."
        )
    return Dates(readings[rows, side], times, zoned, day_first)


ANY_MOMENT = "date or time"  # the type of a column that takes either, with a zone or without


def moments_as(kind: str, dates: Dates, table: RawTable, column: int) -> np.ndarray:
    """Return dates as days since 1970, for a column of one type."""
    if kind == "date":
        if dates.times.any():
            warnings.warn(
                f"{table.path}: column {table.name(column)!r} has times, where training had dates. They are left out.",
                stacklevel=1,
            )
        return dates.days
    odd = (dates.zoned != (kind == "time with a zone")) & ~np.isnan(dates.days)
    if kind != ANY_MOMENT and odd.any():
        row = int(odd.argmax())
        if dates.zoned[row]:
            fix = "Give the local time without its zone"
        else:
            fix = "Add its zone, such as +09:00"
        raise ValueError(
            f"{table.where(column, row)}: {table.cell(column, row)!r:.60} is not a {kind}, as the column's are in "
            f"training, so it could be hours off. {fix}."
        )
    return dates.moments


def read_times(table: RawTable, column: int, day_first: bool | None) -> np.ndarray:
    """Return a column of dates or numbers, by which rows are put in order."""
    numeric = table.is_numeric(column)
    if numeric:
        times = table.numbers(column)
    else:
        times = read_dates(table, column, day_first).moments
    table.refuse_missing(column, np.isnan(times))
    return times


def arrival_times(table: RawTable, column: int, day_first: bool | None) -> np.ndarray:
    """Return the same with dates as dates."""
    times = read_times(table, column, day_first)
    if table.is_numeric(column):
        return times
    return (times * DAY * 1000).round().astype("datetime64[ms]")


def _is_no_duration(cell: str) -> bool:
    return is_missing(cell) or cell == "nat"


def _seconds(cell: str) -> float | None:
    match = next(filter(None, (spelling.fullmatch(cell) for spelling in _DURATIONS)), None)
    if match is None:
        return None
    parts = match.groupdict()
    amounts = {unit: float(parts.get(unit) or 0) for unit in _SECONDS}
    if half := parts.get("half"):
        amounts["h"] = amounts["h"] % 12 + 12 * (half == "p")
    total = sum(amount * _SECONDS[unit] for unit, amount in amounts.items())
    return int(parts.get("days") or 0) * DAY + (-total if parts.get("sign") == "-" else total)


def _cells(table: RawTable, column: int) -> tuple[list[str], np.ndarray]:
    cells, rows = table.distinct(column)
    return [clean(cell).lower() for cell in cells], rows


def duration_type(table: RawTable, column: int) -> str | None:
    """Return "duration" or "time of day" if a column holds those. A few codes, such as 1:20 and 1:160, are neither."""
    cells = table.distinct(column)[0]
    sample = [cell for cell in (clean(cell).lower() for cell in cells[:1000]) if not _is_no_duration(cell)]
    found = [_seconds(cell) for cell in sample]
    times = [seconds for seconds in found if seconds is not None]
    has_strays = len(times) < len(sample)
    if all(map(_MAY_BE_NO_TIME.fullmatch, sample)) or (has_strays and len(times) <= max(_MOST_CODES, len(sample) / 2)):
        return None
    on_a_clock = 0 <= min(times) <= max(times) < DAY and all(re.fullmatch(r"[\d:. ]+([ap].*)?", c) for c in sample)
    return "time of day" if on_a_clock else "duration"


def read_seconds(table: RawTable, column: int) -> np.ndarray:
    """Return a column as seconds, with NaN for a gap."""
    cells, rows = _cells(table, column)
    values = [np.nan if _is_no_duration(cell) else _seconds(cell) for cell in cells]
    for place in (place for place, value in enumerate(values) if value is None):
        days = parse_number(cells[place], ".") if table.is_workbook else None  # the unit in which it keeps any time
        if days is None:
            raise ValueError(
                f"{table.where(column, int((rows == place).argmax()))}: {cells[place]!r:.60} is not a duration or a "
                "time of day, such as 01:30 or 90 min. Correct the cell, or, to train, list the column under "
                "`categorical` or `exclude`."
            )
        values[place] = round(days * DAY, 4)
    return np.array(values, dtype=np.float64)[rows]
