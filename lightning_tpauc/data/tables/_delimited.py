"""The careful reader of delimited text: it finds the delimiter, and names the line of a fault."""

import csv
import io
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lightning_tpauc.data.tables._cells import is_number

_DELIMITERS = "\t;|, "  # the comma may be a decimal mark, and the space, which R writes, may stand in any text
_END = "\x1eend-of-file"
_PLAIN_NAME = re.compile(r"[-+.0-9A-Za-z]*")
_LONGEST_CELL = 1 << 24  # characters, enough for a book
LEADING_ROWS = 100  # how far down a header is looked for


class Rows(NamedTuple):
    """The rows that are not empty, the line on which each starts, and the delimiter."""

    cells: list[list[str]]
    lines: list[int]
    delimiter: str
    quoted: bool = False  # whether the text starts with a quotation mark, as R's does


def column_key(name: str) -> str:
    """Return a column's name without the differences of case and spacing that people do not mean."""
    if _PLAIN_NAME.fullmatch(name):  # as the many numbers among a wide table's first rows are
        return name.lower()
    return re.sub(r"[\s_\ufeff\u200b]+", " ", unicodedata.normalize("NFKC", name)).strip(" '\"").casefold()


def leading(rows: list[list[str]]) -> list[list[str]]:
    """Return the rows in which a header is looked for: fewer, if they are very wide."""
    return rows[: max(12, min(LEADING_ROWS, 50_000 // max(map(len, rows[:LEADING_ROWS]), default=1)))]


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _find_delimiter(text: str, names: set[str]) -> str:
    """Prefer the delimiter that reveals the named columns, and then the one that gives rows of one width."""

    def merit(delimiter: str) -> tuple[int, bool]:
        try:
            rows = list(islice((row for row in _reader(text[: 1 << 20], delimiter) if row), 2 * LEADING_ROWS))
        except csv.Error:
            return -1, False
        widths = Counter(map(len, rows))
        if not rows or max(widths) == 1:
            return -1, False
        width, count = widths.most_common(1)[0]
        if delimiter == " " and (width == 1 or count < len(rows) - 1):
            return -1, False
        found = max(len(names.intersection(map(column_key, row))) for row in leading(rows))
        return found, width > 1 and count >= len(rows) / 2

    if len(names) == 1 and column_key(re.split("[\r\n]", text, maxsplit=1)[0]) in names:  # the one column's header
        return "," if ";" in text else ";"
    best = max(_DELIMITERS, key=merit)
    return best if merit(best)[0] >= 0 else ";"  # one column, whose commas can only be decimal marks


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Tell rows that lie between two stray quotes from a cell of text with line breaks."""
    for cell in row:
        breaks = len([line for line in cell.splitlines() if line.strip()]) - 1
        pieces = re.split(f"[\r\n{re.escape(delimiter)}]", cell)
        if breaks > 0 and _END not in cell and cell.count(delimiter) == breaks * (len(row) - 1):
            return sum(is_number(piece.strip()) for piece in pieces) >= breaks
    return False


def read_rows(text: str, path: Path, names: set[str]) -> Rows:
    """Read a file's text, whose header, if it has one, should hold the column keys ``names``."""
    text = text.lstrip("\ufeff").rstrip("\x1a")  # the second is the end-of-file mark of old Windows programs
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))  # which only the whole process can set
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):  # Excel's own hint
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = _find_delimiter(text, names)
    if delimiter in " \t" and text.startswith('"'):  # R's write.table escapes a quotation mark with a backslash
        text = re.sub(r'\\"(?=[^\t\r\n]*")', '""', text)
    reader = _reader(f"{text}\n{_END}", delimiter)
    cells, lines, line = [], [], 1
    try:
        for row in reader:
            if reader.line_num > line and _swallows_rows(row, delimiter):
                raise ValueError(
                    f"{path}, line {line}: a quotation mark that opens here takes in the rows up to line "
                    f"{reader.line_num}. Close it or remove it."
                )
            if "".join(row).strip():
                cells.append(row)
                lines.append(line)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}. Look for a quotation mark that is never closed.") from error
    if cells[-1] != [_END]:
        raise ValueError(f"{path}, line {lines[-1]}: a quotation mark is never closed, so later rows cannot be read.")
    return Rows(cells[:-1], lines[:-1], delimiter, text.startswith('"'))
