"""From the bytes of a CSV or TSV file to rows of text, whatever its encoding and delimiter."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lightning_tpauc.data.tables._cells import is_number

_DELIMITERS = "\t;|,"  # the comma is last, because it may be a decimal mark
_END = "\x1eend of file"
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
LEADING_ROWS = 100  # how far down a header is looked for


class Rows(NamedTuple):
    """The rows that are not empty, the line on which each starts, and the delimiter."""

    cells: list[list[str]]
    lines: list[int]
    delimiter: str


def column_key(name: str) -> str:
    """Return a column's name without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s_\ufeff\u200b]+", " ", unicodedata.normalize("NFKC", name)).strip(" '\"").casefold()


def _decode(data: bytes, path: Path) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{path} is a workbook or an archive. Save or unpack it as CSV, TSV or Parquet.")
    encodings = [encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:200]:
        encodings = ["utf-16-le" if data[1:200:2].count(0) > data[:200:2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.rstrip("\x1a")  # the end-of-file mark of old Windows programs
    raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")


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
        found = max(len(names.intersection(map(column_key, row))) for row in rows[:LEADING_ROWS])
        width, count = widths.most_common(1)[0]
        return found, width > 1 and count >= len(rows) / 2

    best = max(_DELIMITERS, key=merit)
    return best if merit(best)[0] >= 0 else ";"  # one column, whose commas can only be decimal marks


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Tell rows that lie between two stray quotes from a cell of text with line breaks."""
    for cell in row:
        breaks = len([line for line in cell.splitlines() if line.strip()]) - 1
        pieces = re.split(f"[\r\n{re.escape(delimiter)}]", cell)
        if breaks > 0 and _END not in cell and cell.count(delimiter) >= breaks * (len(row) - 1):
            return sum(is_number(piece.strip()) for piece in pieces) >= breaks
    return False


def read_rows(path: Path, names: set[str]) -> Rows:
    """Read a delimited file whose header, if it has one, should hold the column keys ``names``."""
    text = _decode(path.read_bytes(), path)
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):  # Excel's own hint
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = _find_delimiter(text, names)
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
    return Rows(cells[:-1], lines[:-1], delimiter)
