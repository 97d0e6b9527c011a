"""What the text of one cell means: a number in either decimal convention, a label, or nothing."""

import re
import unicodedata
from typing import Literal

DecimalMark = Literal[".", ","]

MISSING = {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}
NUMERIC_LABEL = r"[-+−]?[0-9]{1,15}([.,]([0-9]{0,2}|[0-9]{4,}|0+))?([eE][-+]?[0-9]{1,2})?"
# Thai, Lao, Burmese, Khmer, kana and Chinese characters, which have no spaces between words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_SPACES = " \u00a0\u202f\u2009'’"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    mark = re.escape(decimal)
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{re.escape(thousands)}{_SPACES}][0-9]{{3}})+)"
    return re.compile(rf"([+-]?(?:(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity))\s*(%?)")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}


def clean(cell: str) -> str:
    """Remove spaces and quotes from around a cell, and a spreadsheet's guard apostrophe from before a number."""
    if cell.isalnum():
        return cell
    cell = cell.strip().strip("\ufeff\u200b")
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return cell[1:-1].strip()
    return cell[1:] if re.match(r"'[-+]?[0-9]", cell) else cell


def is_missing(cell: str) -> bool:
    """Say whether a cleaned cell stands for no value."""
    return cell.casefold() in MISSING


def parse_number(cell: str, decimal: DecimalMark) -> float | None:
    """Return the number that a cleaned cell holds when read with this decimal mark, if it holds one."""
    match = _NUMBER[decimal].fullmatch(cell.lower().replace("−", "-"))
    if match is None:
        return None
    return float(match[1].translate(_TO_PYTHON[decimal])) / (100 if match[2] else 1)


def is_number(cell: str) -> bool:
    """Say whether a cleaned cell is a number in either convention."""
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def label_key(value: object) -> str:
    """Return one spelling for the ways that a label is typed: ``Yes`` and `` yes``, or ``1``, ``'1'`` and ``1,0``."""
    cell = clean(unicodedata.normalize("NFKC", str(value)))
    if re.fullmatch(NUMERIC_LABEL, cell):
        return f"{float(cell.replace(',', '.').replace('−', '-')) + 0:.15g}"
    return " ".join(cell.casefold().split()).rstrip(".") or cell
