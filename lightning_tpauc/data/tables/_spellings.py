"""How a cell's text is brought to one spelling, as plain data. The run follows it, and an export hands it on."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, TypedDict

from lightning_tpauc.data.tables._cells import MISSING, NUMERIC_LABEL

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


def lookups_of(rule: dict[str, Any]) -> list[Lookup]:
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
