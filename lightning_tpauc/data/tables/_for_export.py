"""What a program needs to read a table's cells as the run does, as plain data for an export's JSON file."""

from typing import Any

from lightning_tpauc.data.tables._dates import ANY_MOMENT
from lightning_tpauc.data.tables._encoder import IN_SECONDS, ColumnRule, takes_flags
from lightning_tpauc.data.tables._spellings import CLEAN, FLAG_WORDS, Step, gap_step, lookups_of

_DAY, _TIME, _ZONE = r"\d{4}-\d\d-\d\d", r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?", r"(Z|[-+]\d\d:?\d\d)"
_NO_TIME = ["replace", "^NaT$", ""]
_DATE_PATTERNS = {
    "date": _DAY,
    "time without a zone": f"{_DAY}({_TIME})?",
    "time with a zone": _DAY + _TIME + _ZONE,
    ANY_MOMENT: f"{_DAY}({_TIME}{_ZONE}?)?",
}


def _number_reading(rule: ColumnRule, decimal: str | None) -> tuple[str, list[Step], str]:
    """Return the unit, the steps, and the pattern of the spellings that have one meaning in any file."""
    if "day_first" in rule:
        steps = [["replace", f"{_TIME}{_ZONE}?$", ""]] if rule["type"] == "date" else []
        return "days since 1970", [_NO_TIME, *steps], _DATE_PATTERNS[rule["type"]]
    if rule["type"] in IN_SECONDS:
        steps = [_NO_TIME, ["replace", r"^(-?\d+:\d\d)$", r"\1:00"]]
        return "seconds", steps, r"-?\d+ days?|(-?\d+ days?,? \+?|-)?\d+:[0-5]\d:[0-5]\d(\.\d+)?"
    steps = [["casefold"], ["replace", "−", "-"], ["replace", r"\s*%$", "e-2"]]
    if takes_flags(rule):
        steps += [["replace", f"^({'|'.join(words)})$", words[0]] for words in FLAG_WORDS]
    not_thousands = r"(?![-+]?[1-9][0-9]{0,2}\.[0-9]{3}(e|$))" * (decimal == ",")
    return "number", steps, not_thousands + r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?"


def reading_of(rule: ColumnRule, decimal: str | None) -> dict[str, Any]:
    """Describe one column of a table that had a decimal mark. docs/reference/outputs.md says how to use it."""
    if "categories" in rule:
        unknown = None if rule["type"] == "flag" else -1
        return {"type": rule["type"], "lookups": lookups_of(rule), "unknown": unknown}
    unit, steps, pattern = _number_reading(rule, decimal)
    return {"type": rule["type"], "steps": [*CLEAN, gap_step(), *steps], "pattern": pattern, "unit": unit}
