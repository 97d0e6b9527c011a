"""Opening a CSV, TSV or Parquet file, and finding its header."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_tpauc.data.tables._cells import DecimalMark, clean, is_missing, is_number
from lightning_tpauc.data.tables._delimited import LEADING_ROWS, Rows, column_key, read_rows
from lightning_tpauc.data.tables._table import Column, RawTable, as_column_number

_MOST_TEXT_BYTES = 1 << 30


def read_table(
    path: Any, wanted: Sequence[Column] = (), *, header: bool | None = None, decimal: DecimalMark | None = None
) -> RawTable:
    """Read every row of a table, or say why that cannot be done.

    Args:
        path: A CSV, TSV or Parquet file, or a DataFrame.
        wanted: The columns that will be used. Their names show which row is the header.
        header: Whether there is a header; by default it is found from the content.
        decimal: The decimal mark; by default it is found from the content.
    """
    if hasattr(path, "iloc"):
        return _of_frame(path, decimal)
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no table at {path}. Give the path of a CSV, TSV or Parquet file.")
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    table = _read_parquet(path) if is_parquet else _read_text(path, wanted, header)
    if not len(table.lines):
        raise ValueError(f"{path} has no rows of data.")
    table.decimal = decimal
    return table


def _of_frame(frame: Any, decimal: DecimalMark | None) -> RawTable:
    """Read a DataFrame as its Parquet file would be read. Columns that are numbered from 0 have no names."""

    def cells(column: Any) -> Sequence[str] | np.ndarray:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
            return column.to_numpy()
        return ["" if missing else str(cell) for cell, missing in zip(column.array, column.array.isna(), strict=True)]

    names = None if list(frame.columns) == list(range(frame.shape[1])) else list(map(str, frame.columns))
    columns = [cells(column) for _, column in frame.items()]
    return RawTable(Path("The DataFrame"), names, columns, range(len(frame)), decimal=decimal)


def _read_parquet(path: Path) -> RawTable:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    columns: list[Sequence[str] | np.ndarray] = [
        column.to_numpy()
        if pa.types.is_floating(column.type) or (pa.types.is_integer(column.type) and not column.null_count)
        else ["" if cell is None else str(cell) for cell in column.to_pylist()]
        for column in table.columns
    ]
    return RawTable(path, table.column_names, columns, range(1, table.num_rows + 1))


def _read_text(path: Path, wanted: Sequence[Column], header: bool | None) -> RawTable:
    if path.stat().st_size > _MOST_TEXT_BYTES:
        raise ValueError(f"{path} is over the limit of 1 GiB for a text table. Convert it to Parquet.")
    names = {column_key(str(column)) for column in wanted if as_column_number(column) is None}
    rows = read_rows(path, names)
    if not rows.cells:
        raise ValueError(f"{path} is empty.")
    place = None if header is False else _find_header(path, rows, names, known=bool(header))
    start = 0 if place is None else place + 1
    cells, lines = rows.cells[start:], rows.lines[start:]
    width = _usual_width(cells) if place is None else len(rows.cells[place])
    for row, line in zip(cells, lines, strict=True):
        if len(row) != width:
            if "".join(row[width:]).strip() or (len(row) < width and place is None):
                raise ValueError(
                    f"{path}, line {line}: the row has {len(row)} cells where {width} are expected. Look for a lost "
                    f"cell, or for a {rows.delimiter!r} inside a cell that is not in quotes."
                )
            row[:] = (row + [""] * width)[:width]  # spreadsheets leave out empty cells at the end of a row
    columns: list[Sequence[str] | np.ndarray] = list(zip(*cells, strict=True))
    titles = None if place is None else [clean(cell) for cell in rows.cells[place]]
    while columns and not (titles and titles[len(columns) - 1]) and not "".join(columns[-1]).strip():
        columns.pop()  # left by a delimiter at the end of every line
    return RawTable(path, titles and titles[: len(columns)], columns, lines, rows.delimiter, width - len(columns))


def _usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows[: 2 * LEADING_ROWS])).most_common(1)[0][0]


def _find_header(path: Path, rows: Rows, names: set[str], known: bool) -> int | None:
    """Return the place of the header among the rows. Only titles and notes may stand above it."""
    leading = [[clean(cell) for cell in row] for row in rows.cells[:LEADING_ROWS]]
    matches = [len(names.intersection(map(column_key, row))) for row in leading]
    if max(matches):
        place = matches.index(max(matches))
        used = [column for column, name in enumerate(leading[place]) if column_key(name) in names]
        for row, line in zip(leading[:place], rows.lines, strict=False):
            if (
                len(row) > used[-1]
                and all(row[column] for column in used)
                and sum(map(bool, row)) >= len(leading[place]) / 2
                and any(map(is_number, row))
            ):
                raise ValueError(f"{path}, line {line}: data stands above the header on line {rows.lines[place]}.")
        return place
    filled = [sum(map(bool, row)) for row in leading]
    usual = Counter(filled).most_common(1)[0][0]
    place = next(place for place, count in enumerate(filled) if count > usual / 2)
    first, below = leading[place], leading[place + 1 :]
    numeric = [
        column
        for column in range(len(first))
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
