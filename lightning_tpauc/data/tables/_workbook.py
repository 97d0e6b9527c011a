"""The sheets of an .xlsx file."""

import re
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_tpauc._extras import needs_extra
from lightning_tpauc.data.tables._delimited import Rows, column_key, leading
from lightning_tpauc.data.tables._header import table_of_rows
from lightning_tpauc.data.tables._table import UNSAVED, RawTable
from lightning_tpauc.data.tables._typed import cell_text

_MOST_UNPACKED_BYTES = 4 << 30
# A merged range, or a formula that no value follows. Only openpyxl's slow mode shows those.
_NEEDS_FULL_READING = re.compile(rb"mergeCell |[/:<]f(?: [^>]*/|/)?>(?:<(?:\w+:)?v ?/>|<(?:\w+:)?v></|</(?:\w+:)?c>)")

_Cells = dict[int, list[Any]]  # the values of each row that has any, by its number


def _mark_unsaved_formulas(rows: _Cells, formulas: Any, values: Any) -> None:
    for cell in (cell for row in formulas.iter_rows() for cell in row if cell.data_type == "f"):
        saved = values[cell.coordinate]
        if saved.value is None and saved.data_type == "n" and cell.row in rows:  # an empty text has another type
            rows[cell.row][cell.column - 1] = UNSAVED + cell.coordinate


def _fill_merged(rows: _Cells, page: Any) -> None:
    """A title or a heading that spans several columns is no data, and stays in its first cell."""
    for span in page.merged_cells.ranges:
        first = rows.get(span.min_row, [])
        filled = [value for value in first if value is not None]
        are_data = any(not isinstance(value, str) for value in filled)
        width = span.size["columns"] if are_data and len(filled) > 1 else 1
        for line in rows.keys() & range(span.min_row, span.max_row + 1) if filled else ():
            rows[line][span.min_col - 1 : span.min_col - 1 + width] = [first[span.min_col - 1]] * width


def _sheets(path: Path, sheet: str | None) -> dict[str, Rows]:
    with needs_extra("tables", "Reading a workbook"):
        import openpyxl

    found = {}
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED_BYTES:
            raise ValueError("it unpacks to over the limit of 4 GiB")
        pages = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
        in_full = any(map(_NEEDS_FULL_READING.search, pages))
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of styles and other parts that are not read
        formulas = openpyxl.load_workbook(file) if in_full else None
        for page in openpyxl.load_workbook(file, read_only=not in_full, data_only=True).worksheets:
            if not in_full:
                page.reset_dimensions()  # which some programs write wrongly
            numbered = enumerate(page.values if sheet in (None, page.title) else (), 1)
            rows = {line: list(row) for line, row in numbered if any(cell is not None for cell in row)}
            if formulas is not None:
                _mark_unsaved_formulas(rows, formulas[page.title], page)
                _fill_merged(rows, page)
            width = max(map(len, rows.values()), default=0)
            texts = [[*map(cell_text, row)] + [""] * (width - len(row)) for row in rows.values()]
            found[page.title] = Rows(texts, list(rows), "")
    return found


def read_workbook(path: Path, names: set[str], header: bool | None, sheet: str | None) -> RawTable:
    """Read the one sheet of an .xlsx file that has the named columns. A formula gives its last saved value."""
    try:
        sheets = _sheets(path, sheet)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise ValueError(f"{path} is not a readable .xlsx workbook: {error}. Save it as .xlsx or CSV.") from error
    matches = {
        title: max(len(names.intersection(map(column_key, row))) for row in leading(rows.cells))
        for title, rows in sheets.items()
        if rows.cells
    }
    best = [title for title, count in matches.items() if count == max(matches.values())]
    if len(best) != 1:
        cause = "several sheets that could be the table" if best else "no such sheet with data"
        raise ValueError(f"{path} has {cause}. Set the `sheet` option to one of {best or list(sheets)}.")
    return replace(table_of_rows(path, sheets[best[0]], names, header), delimiter=None, is_workbook=True)
