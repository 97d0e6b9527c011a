"""Printing an evaluation, for every command alike: in words, or as JSON."""

import json
import math
import re

from lightning_tpauc._types import State
from lightning_tpauc.evaluation._summary import Summary, TextTable


def print_table(caption: str, table: TextTable) -> None:
    """Print a table with its columns lined up."""
    lines = [table[0], *table[1]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"  {caption}:", *("    " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines), sep="\n")


def _print_tables(summary: Summary, prefix: str = "") -> None:
    for caption, table in summary.tables.items():
        print_table(prefix + caption, table)
    for note in summary.notes:
        print(f"    {note}")


def print_summary(title: str, summary: Summary, *, with_tables: bool = True) -> None:
    """Print the TPAUC, the threshold with its rates, and the one verdict."""
    print(summary.block(title))
    if with_tables:
        _print_tables(summary)
        for label, each in summary.labels.items():
            _print_tables(each, f"{label}: ")


def _for_json(value: object) -> object:
    """Name the fields of named tuples, and write NaN as JSON's null."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, float) and math.isnan(value):
        return None
    return value


def print_json(numbers: State) -> None:
    """JSON has no infinity, which a threshold can be, but a number as large as 1e999 is read as one."""
    print(re.sub(r'("threshold": -?)Infinity', r"\g<1>1e999", json.dumps(_for_json(numbers))))
