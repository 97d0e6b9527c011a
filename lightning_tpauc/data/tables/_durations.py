"""Durations and times of day in their usual spellings, as seconds."""

import re

import numpy as np

from lightning_tpauc.data.tables._cells import clean, is_missing, parse_number
from lightning_tpauc.data.tables._table import RawTable

DAY = 86_400
_SECONDS = {"d": DAY, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"\d+(?:\.\d+)?"
_CLOCK = r"(?P<sign>[-+]?)(?P<h>\d+):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?"
_SPELLINGS = [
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


def _is_gap(cell: str) -> bool:
    return is_missing(cell) or cell == "nat"


def _seconds(cell: str) -> float | None:
    match = next(filter(None, (spelling.fullmatch(cell) for spelling in _SPELLINGS)), None)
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
    sample = [cell for cell in (clean(cell).lower() for cell in cells[:1000]) if not _is_gap(cell)]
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
    values = [np.nan if _is_gap(cell) else _seconds(cell) for cell in cells]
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
