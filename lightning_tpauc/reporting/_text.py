"""Users' text made safe for where it is going."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lightning_tpauc._files import FORMULA_STARTS
from lightning_tpauc._outputs import write_output
from lightning_tpauc.evaluation._words import printable


def markdown_text(text: object) -> str:
    """Escape what Markdown would read as formatting, a link, HTML or the end of a cell."""
    return re.sub(r"[\\`*\[\]&|~$]|<(?![= ])|(?<!\w)_|_(?!\w)", r"\\\g<0>", printable(text))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table whose columns also line up in a terminal."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _as_csv_cell(value: Any) -> Any:
    # A spreadsheet would run text that starts like a formula. A plain number is none, and must still join.
    is_formula = isinstance(value, str) and value.startswith(FORMULA_STARTS)
    if is_formula and not re.fullmatch(r"[-+][0-9]+(\.[0-9]+)?", value):
        return f"'{value}"
    return value


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[Any]], writer: str) -> None:
    """Write a CSV file as an output of the command ``writer``."""
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(header)
    table.writerows(map(_as_csv_cell, row) for row in rows)
    write_output(path, text.getvalue(), writer)
