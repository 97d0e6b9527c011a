"""Users' text made safe for where it is going, and the names under which values are logged."""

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


LOG_FORMAT = "{stage}_{name}"


def checked_format(log_format: str) -> str:
    """Refuse a format under which two logged values would share a name."""
    if sorted(re.findall(r"{[^{}]*}|[{}]", log_format)) != ["{name}", "{stage}"]:
        raise ValueError(f'`log_format` needs {{stage}} and {{name}}, as in "{{stage}}/{{name}}"; got {log_format!r}.')
    return log_format


def logged_name(module: object, stage: str, name: str) -> str:
    """Return the name under which a value is logged for a module."""
    return getattr(module, "_tpauc_log_format", LOG_FORMAT).format(stage=stage, name=name)
