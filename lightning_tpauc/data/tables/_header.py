"""Finding the header among a table's first rows, and turning the rows below it into columns."""

import warnings
from collections import Counter
from pathlib import Path

import pyarrow as pa

from lightning_tpauc.data.tables._cells import clean, is_missing, is_number
from lightning_tpauc.data.tables._delimited import LEADING_ROWS, Rows, column_key, leading
from lightning_tpauc.data.tables._table import ROW_NAMES, Cells, RawTable, is_blank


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
    place = None if header is False else find_header(path, rows, names, known=bool(header))
    titles, start = (None, 0) if place is None else (rows.cells[place], place + 1)
    cells, lines, short = rows.cells[start:], rows.lines[start:], []
    width = usual_width(cells) if titles is None else len(titles)
    for row, line in zip(cells, lines, strict=True):
        if len(row) != width:
            if "".join(row[width:]).strip() or (len(row) < width and titles is None):
                raise ValueError(
                    f"{path}, line {line}: the row has {len(row)} cells where {width} are expected. Look for a lost "
                    f"cell, or for a {rows.delimiter!r} inside a cell that is not in quotes."
                )
            short += [line] * bool(titles and "".join(titles[len(row) :]).strip())
            row[:] = (row + [""] * width)[:width]
    if short:
        warnings.warn(
            f"{path}: rows with fewer cells than the header: {len(short):,}, the first on line {short[0]}. Their last "
            "cells are taken as empty. If an earlier cell was lost, the later ones are in the wrong columns.",
            stacklevel=1,
        )
    columns: list[Cells] = [pa.array(column, pa.large_string()) for column in zip(*cells, strict=True)]
    return table_of(path, titles, columns, lines, rows.delimiter)
