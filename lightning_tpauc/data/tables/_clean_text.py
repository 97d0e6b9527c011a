"""The fast reader, pyarrow's, for delimited text in which the careful one would have nothing to do."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lightning_tpauc.data.tables._delimited import LEADING_ROWS, read_rows
from lightning_tpauc.data.tables._header import find_header, table_of, usual_width
from lightning_tpauc.data.tables._table import RawTable, is_blank

_HEAD_BYTES, _FEWEST_LINES = 1 << 20, 14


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
        place = None if header is False else find_header(path, rows, names, known=bool(header))
        titles, skipped = (None, rows.lines[0] - 1) if place is None else (rows.cells[place], rows.lines[place])
        width = usual_width(rows.cells) if titles is None else len(titles)
        keys = [str(number) for number in range(width)]
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(skip_rows=skipped, column_names=keys, block_size=max(1 << 24, len(head))),
            csv.ParseOptions(delimiter=rows.delimiter),
            csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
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
