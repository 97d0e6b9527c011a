"""Reading delimited text: its separator, its titles and its header."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from lightning_tpauc.data.tables._cells import clean, column_key, is_missing, is_number
from lightning_tpauc.data.tables._table import ROW_NAMES, Cells, RawTable, is_blank

_DELIMITERS = "\t;|, "  # the comma may be a decimal mark, and the space, which R writes, may stand in any text
_END = "\x1eend-of-file"
_LONGEST_CELL = 1 << 24  # characters, enough for a book
LEADING_ROWS = 100  # how far down a header is looked for

_HEAD_BYTES, _FEWEST_LINES = 1 << 20, 14


class Rows(NamedTuple):
    """The rows that are not empty, the line on which each starts, and the delimiter."""

    cells: list[list[str]]
    lines: list[int]
    delimiter: str
    quoted: bool = False  # whether the text starts with a quotation mark, as R's does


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


def usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows[: 2 * LEADING_ROWS])).most_common(1)[0][0]


def find_header(path: Path, rows: Rows, names: set[str], known: bool) -> int | None:
    """Return the place of the header among the rows. Only titles and notes may stand above it."""
    first_rows = [[clean(cell) for cell in row] for row in leading(rows.cells)]
    matches = [len(names.intersection(map(column_key, row))) for row in first_rows]
    if max(matches):
        place = matches.index(max(matches))
        used = [column for column, name in enumerate(first_rows[place]) if column_key(name) in names]
        for row, line in zip(first_rows[:place], rows.lines, strict=False):
            if (
                len(row) > used[-1]
                and all(row[column] for column in used)
                and sum(map(bool, row)) >= len(first_rows[place]) / 2
                and any(map(is_number, row))
            ):
                raise ValueError(f"{path}, line {line}: data stands above the header on line {rows.lines[place]}.")
        return place
    filled = [sum(map(bool, row)) for row in first_rows]
    usual = Counter(filled).most_common(1)[0][0]
    place = next(place for place, count in enumerate(filled) if count > usual / 2)
    first, below = first_rows[place], first_rows[place + 1 :]
    numeric = [
        column
        for column in range(min(len(first), 1000))
        if sum(column < len(row) and is_number(row[column]) for row in below) > len(below) / 2
    ]
    words = [column for column in numeric if not is_number(first[column]) and not is_missing(first[column])]
    repeated = any(
        cell and cell in (row[column] for row in below if column < len(row)) for column, cell in enumerate(first)
    )
    if known or (words and len(words) >= 0.75 * len(numeric) and not repeated):
        return place
    if names and (words or not numeric):
        return place  # so that the error for the missing column lists the names that there are
    numbered = [cell for cell in first if cell]  # as pandas names the columns that have no names
    if words or not numeric or (len(numbered) > 1 and numbered == [str(number) for number in range(len(numbered))]):
        raise ValueError(
            f"{path}, line {rows.lines[place]}: this row may be a header or data. Set the `header` option to true "
            "or false."
        )
    return None


def has_row_names(rows: Rows) -> bool:
    """Say whether R wrote the table with its row names, which get no name in the header."""
    titles, *cells = rows.cells
    if not cells or any(len(row) != len(titles) + 1 for row in cells) or not any(row[-1].strip() for row in cells):
        return False
    # Commas that are decimal marks also make one cell too many, but leave no unique first column in a quoted file.
    return (rows.quoted or rows.delimiter in (" ", "\t")) and len({row[0] for row in cells}) == len(cells)


def table_of(
    path: Path, titles: list[str] | None, columns: list[Cells], lines: list[int] | range, delimiter: str
) -> RawTable:
    """Return the table, without the empty columns that a delimiter at the end of every line leaves."""
    width, titles = len(columns), titles and [clean(title) for title in titles]
    while columns and not (titles and titles[len(columns) - 1]) and is_blank(columns[-1]).all():
        columns.pop()
    return RawTable(path, titles and titles[: len(columns)], columns, lines, delimiter, width - len(columns))


def table_of_rows(path: Path, rows: Rows, names: set[str], header: bool | None) -> RawTable:
    """Return the table that the careful reader's rows hold."""
    if not rows.cells:
        raise ValueError(f"{path} is empty.")
    if header is not False and has_row_names(rows):
        rows.cells[0].insert(0, ROW_NAMES)
        header = True
    if header is False:
        place = None
    else:
        place = find_header(path, rows, names, known=bool(header))
    if place is None:
        titles, start = (None, 0)
    else:
        titles, start = (rows.cells[place], place + 1)
    cells, lines = rows.cells[start:], rows.lines[start:]
    width = usual_width(cells) if titles is None else len(titles)
    for row, line in zip(cells, lines, strict=True):
        if len(row) != width:
            lacks_cells = len(row) < width and (titles is None or "".join(titles[len(row) :]).strip())
            if lacks_cells or "".join(row[width:]).strip():
                raise ValueError(
                    f"{path}, line {line}: the row has {len(row)} cells where {width} are expected. Look for a lost "
                    f"cell, or for a {rows.delimiter!r} inside a cell that is not in quotes. An empty last cell needs "
                    f"its {rows.delimiter!r} too."
                )
            row[:] = (row + [""] * width)[:width]
    columns: list[Cells] = [pa.array(column, pa.large_string()) for column in zip(*cells, strict=True)]
    return table_of(path, titles, columns, lines, rows.delimiter)


def _head(data: bytes) -> bytes:
    """Return the whole lines by which the delimiter and the header are found."""
    end = 0
    for count in range(2 * LEADING_ROWS):
        if (found := data.find(b"\n", end)) < 0:
            return data
        end = found + 1
        if end > _HEAD_BYTES and count >= _FEWEST_LINES:
            break
    return data[:end]


def read_if_clean(data: bytes, path: Path, names: set[str], header: bool | None) -> RawTable | None:
    """Read UTF-8 in which every line below the header is one full row. Return None for anything else."""
    if b"\0" in data or b'\\"' in data or data.endswith(b"\x1a"):
        return None
    try:
        rows = read_rows((head := _head(data)).decode(), path, names)
        if not rows.cells or rows.delimiter == " ":
            return None
        if header is False:
            place = None
        else:
            place = find_header(path, rows, names, known=bool(header))
        if place is None:
            titles, skipped = (None, rows.lines[0] - 1)
        else:
            titles, skipped = (rows.cells[place], rows.lines[place])
        width = usual_width(rows.cells) if titles is None else len(titles)
        keys = [str(number) for number in range(width)]
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(skip_rows=skipped, column_names=keys, block_size=max(1 << 24, len(head))),
            arrow_csv.ParseOptions(delimiter=rows.delimiter),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except (ValueError, pa.ArrowException):  # which the careful reader can put into words
        return None
    end = len(data) - len(tail := data[-4096:]) + len(tail.rstrip(b"\r\n"))
    last_line = data[data.rfind(b"\n", 0, end) + 1 : end]
    if skipped + table.num_rows != data.count(b"\n", 0, end) + 1 or last_line.count(b'"') % 2:
        return None
    columns, blank = table.columns, np.ones(table.num_rows, dtype=bool)
    for column in columns:
        if not (blank := blank & is_blank(column)).any():
            break
    spaced_quotes = b' "' in data and re.search(b'[%s\\n] +"' % re.escape(rows.delimiter.encode()), data)
    if blank.any() or spaced_quotes:
        return None
    if b" " in data:  # which the careful reader skips at the start of a cell
        columns = [pc.utf8_ltrim(column, " ") for column in columns]
    return table_of(path, titles, columns, range(skipped + 1, skipped + 1 + table.num_rows), rows.delimiter)
