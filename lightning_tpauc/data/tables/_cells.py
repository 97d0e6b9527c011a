"""What a cell's text stands for, and the steps that bring it to one spelling. An export hands those on."""

import re
import unicodedata
from ast import literal_eval
from collections.abc import Sequence
from typing import Literal, TypedDict

from lightning_tpauc._types import State

_PLAIN_NAME = re.compile(r"[-+.0-9A-Za-z]*")
DecimalMark = Literal[".", ","]

MISSING = {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}
NUMERIC_LABEL = r"[-+−]?[0-9]{1,15}([.,]([0-9]{0,2}|[0-9]{4,}|0+))?([eE][-+]?[0-9]{1,2})?"
# Thai, Lao, Burmese, Khmer, kana and Chinese characters, which have no spaces between words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_QUOTED = r"""'(?:[^'\\\n]|\\u\w{4}|\\[^uUxN])*'|"(?:[^"\\\n]|\\u\w{4}|\\[^uUxN])*\""""
_SPACES = " \u00a0\u202f\u2009'’"

# A step is ["replace", pattern, replacement], ["number", pattern], ["nfkc"] or ["casefold"].
Step = list[str]

FLAG_WORDS = (
    ("0", "false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"),
    ("1", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "ja", "oui", "si", "sí"),
)

_STRIP = ["replace", r"^\s+|\s+$", ""]
CLEAN = [
    _STRIP,
    ["replace", "^[\ufeff\u200b]+|[\ufeff\u200b]+$", ""],
    ["replace", r"""(?s)^(['"])\s*(.*?)\s*\1$|^'(?=[-+]?[0-9])""", r"\2"],
]
_LABEL = [
    ["nfkc"],
    *CLEAN,
    ["number", NUMERIC_LABEL],
    ["casefold"],
    ["replace", r"\s+", " "],
    _STRIP,
    ["replace", r"(?<=[^.])\.+$", ""],
]
# What a program adds to a value when it saves it: 613.0, a date's midnight, TRUE.
_AS_SAVED = [
    ["number", r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?"],
    ["replace", r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00:00$", ""],
    ["replace", "(?i)^true$", "True"],
    ["replace", "(?i)^false$", "False"],
]


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    mark = re.escape(decimal)
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{re.escape(thousands)}{_SPACES}][0-9]{{3}})+)"
    return re.compile(rf"([+-]?(?:(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity))\s*(%?)")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}


FLAG_NUMBERS = {word: float(value) for value, side in enumerate(FLAG_WORDS) for word in side}
CURRENCY = r"(?:[a-z]{1,3})?\$|[¢-¥₠-₿฿]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|zł|kč|kr\.?"
_MONEY = re.compile(rf"([-+(]?)\s*(?:({CURRENCY})\s*([-+(]?)([^()]+?)|([^()]+?)\s*({CURRENCY}))\s*(\)?)")


def _without_currency(cell: str) -> tuple[str, str]:
    """Return the amount and the currency of a cell in lower case. Accountants put a debt in parentheses."""
    match = _MONEY.fullmatch(cell)
    if match is None:
        return cell, ""
    outer, before, inner, after_it, before_it, after, closing = match.groups("")
    if ("(" in outer + inner) != bool(closing):
        return cell, ""
    return (outer + inner).replace("(", "-") + after_it + before_it, before + after


def currency_of(cell: str) -> str:
    """Return the currency of a cleaned cell that holds a number, or ""."""
    return _without_currency(cell.lower().replace("−", "-"))[1]


def clean(cell: str) -> str:
    """Remove spaces and quotes from around a cell, and a spreadsheet's guard apostrophe from before a number."""
    if cell.isalnum():
        return cell
    cell = cell.strip().strip("\ufeff\u200b")
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return cell[1:-1].strip()
    if not re.match(r"'[-+]?[0-9]", cell):
        return cell
    return cell[1:]


def is_missing(cell: str) -> bool:
    """Say whether a cleaned cell stands for no value."""
    return cell.casefold() in MISSING


def parse_number(cell: str, decimal: DecimalMark) -> float | None:
    """Return the number that a cleaned cell holds when read with this decimal mark, if it holds one."""
    cell = cell.lower().replace("−", "-")
    match = _NUMBER[decimal].fullmatch(cell) or _NUMBER[decimal].fullmatch(_without_currency(cell)[0])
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


def tag_key(value: object) -> str:
    """Return the same for a tag. It may be a code, so 042 and 42 differ."""
    cell = clean(unicodedata.normalize("NFKC", str(value)))
    return cell if re.fullmatch(NUMERIC_LABEL, cell) else label_key(cell)


def tags_in(cell: str, separator: str) -> list[str]:
    """Return the tags of a cell, which may also be a list as Python, NumPy, JSON or a database writes it."""
    parts = cell.split(separator)
    if re.fullmatch(rf"[\[({{](?:\s*(?:{_QUOTED}),?)+\s*[\])}}]", cell):
        parts = [literal_eval(quoted) for quoted in re.findall(_QUOTED, cell)]
    elif listed := re.fullmatch(r"[\[{]([^\[\]{}]*)[\]}]", cell):
        marks = r"\s+" if re.fullmatch(r"[\d\s]+", listed[1]) else f",|{re.escape(separator)}"
        parts = re.split(marks, listed[1])
    return list(filter(None, map(clean, parts)))


class Lookup(TypedDict):
    """One try at finding a cell's category: the steps that spell it, and the code of each spelling."""

    steps: list[Step]
    codes: dict[str, int]


def gap_step(*but: str) -> Step:
    """Return the step that empties a cell which stands for no value."""
    return ["replace", f"(?i)^({'|'.join(map(re.escape, sorted(MISSING.difference(but))))})$", ""]


def spelt(cell: str, steps: Sequence[Step]) -> str:
    """Return a cell after some steps."""
    for name, *arguments in steps:
        if name == "replace":
            cell = re.sub(arguments[0], arguments[1], cell)
        elif name == "nfkc":
            cell = unicodedata.normalize("NFKC", cell)
        elif name == "casefold":
            cell = cell.casefold()
        elif re.fullmatch(arguments[0], cell):
            cell = f"{float(cell.replace(',', '.').replace('−', '-')) + 0:.15g}"
    return cell


def _typed_lookups(codes: dict[str, int]) -> list[Lookup]:
    owners: dict[str, list[int]] = {}
    for name, code in codes.items():
        owners.setdefault(spelt(name, _AS_SAVED), []).append(code)
    unambiguous = {name: found[0] for name, found in owners.items() if len(found) == 1}
    return [{"steps": CLEAN, "codes": codes}, {"steps": [*CLEAN, gap_step(), *_AS_SAVED], "codes": unambiguous}]


def lookups_of(rule: State) -> list[Lookup]:
    """Return the tries by which a column of categories is read. The first that knows a cell gives its code."""
    codes = {name: code for code, name in enumerate(rule["categories"])}
    if rule.get("as_typed"):
        return _typed_lookups(codes)
    if rule["type"] == "flag":
        for words in FLAG_WORDS:
            codes |= dict.fromkeys(words, next((codes[word] for word in words if word in codes), -1))
        codes.setdefault("", -1)
    gaps = gap_step("-") if "-" in codes or "+" in codes else gap_step()
    return [{"steps": [*CLEAN, gaps, *_LABEL], "codes": codes}]


def code_of(cell: str, lookups: Sequence[Lookup]) -> int | None:
    """Return a cell's code, or None if it is unknown."""
    tries = (lookup["codes"].get(spelt(cell, lookup["steps"])) for lookup in lookups)
    return next((code for code in tries if code is not None), None)


def column_key(name: str) -> str:
    """Return a column's name without the differences of case and spacing that people do not mean."""
    if _PLAIN_NAME.fullmatch(name):  # as the many numbers among a wide table's first rows are
        return name.lower()
    return re.sub(r"[\s_\ufeff\u200b]+", " ", unicodedata.normalize("NFKC", name)).strip(" '\"").casefold()
