"""Opening a table of any format: text, a workbook, Parquet or a DataFrame."""

import gzip
import io
import re
import warnings
import zipfile
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_tpauc._files import decode
from lightning_tpauc._importing import needs_extra
from lightning_tpauc._internals import sheet_part
from lightning_tpauc._types import as_pandas
from lightning_tpauc.data.tables._cells import DecimalMark, column_key
from lightning_tpauc.data.tables._table import UNSAVED, Cells, Column, RawTable, as_column_number
from lightning_tpauc.data.tables._text import Rows, leading, read_if_clean, read_rows, table_of_rows

_MOST_UNPACKED_BYTES = 4 << 30
_MERGED = re.compile(rb"mergeCell [^>]*?ref=.([A-Z0-9:]+)")
_UNSAVED_FORMULA = re.compile(rb"[/:<]f(?: [^>]*/|/)?>(?:<(?:\w+:)?v ?/>|<(?:\w+:)?v></|</(?:\w+:)?c>)")
_MOST_SHEET_CELLS = 100_000_000
_Cells = dict[int, list[Any]]  # the values of each row that has any, by its number

_MOST_TEXT_BYTES = 1 << 30
_NAME_THE_ENCODING = (
    "Save it as UTF-8, or name its `encoding` (--encoding, or --data.source.encoding): such as cp1252 for Western "
    "European Windows, cp1250 for Polish, cp1251 for Cyrillic, cp932 for Japanese, or utf-16."
)


def _as_text(values: Any) -> Cells:
    return pa.array(list(map(cell_text, values)), pa.large_string())


def _cells_of_one_type(frame: Any, places: list[int], dtype: Any) -> Iterable[Cells]:
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iuf":
        return [_as_text(frame.iloc[:, place].array.to_numpy(object, na_value=None)) for place in places]
    if len(frame) < len(places):  # a copy of so few rows is quicker than a Series for each column
        return frame.take(places, axis=1).to_numpy().T
    return [frame.iloc[:, place].to_numpy() for place in places]


def of_frame(frame: Any) -> RawTable:
    """Read a DataFrame as its Parquet file would be read. Columns that are numbered from 0 have no names."""
    places_by_type: dict[Any, list[int]] = {}
    for place, dtype in enumerate(frame.dtypes.tolist()):
        places_by_type.setdefault(dtype, []).append(place)
    columns: dict[int, Cells] = {}
    for dtype, places in places_by_type.items():
        columns.update(zip(places, _cells_of_one_type(frame, places, dtype), strict=True))
    labels = frame.columns.tolist()
    if labels == list(range(len(labels))):
        names = None
    else:
        names = list(map(str, labels))
    categories = {place for dtype, places in places_by_type.items() if dtype.name == "category" for place in places}
    cells = [columns[place] for place in range(len(labels))]
    return RawTable(Path("The DataFrame"), names, cells, range(len(frame)), categories=categories)


def as_parquet(frame: object) -> bytes:
    """Return a Parquet file that is read as the DataFrame is, whatever objects its cells hold."""
    import pyarrow.parquet as pq

    table, file = of_frame(frame), io.BytesIO()
    for place in table.categories:
        table.columns[place] = table.columns[place].dictionary_encode()
    pq.write_table(pa.table(table.columns, [table.name(place) for place in range(len(table.columns))]), file)
    return file.getvalue()


def _arrow_cells(column: Any) -> Cells:
    kind = column.type
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not column.null_count):
        return column.to_numpy()
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_integer(kind):
        return column.cast(pa.large_string()).fill_null("")
    if pa.types.is_dictionary(kind):
        return _arrow_cells(column.cast(kind.value_type))
    return _as_text(column.to_pylist())


def _read_parts(folder: Path) -> Any:
    from pyarrow import dataset

    parts = dataset.dataset(folder, format="parquet", partitioning="hive")
    schemas = {part.path: part.physical_schema for part in parts.get_fragments()}
    if not schemas:
        raise ValueError(f"The folder {folder} holds no Parquet files. Give a table, or a folder of its parts.")
    (first, schema), *_ = schemas.items()
    if odd := next((name for name, other in schemas.items() if {*other.names} != {*schema.names}), None):
        raise ValueError(f"{odd} has other columns than {first}, so they are not parts of one table. Move one away.")
    widest = pa.unify_schemas([parts.schema, *schemas.values()], promote_options="permissive")
    return parts.replace_schema(widest).to_table()


def read_parquet(path: Path) -> RawTable:
    """Read a Parquet file, or a folder of parts in the order of their names."""
    import pyarrow.parquet as pq

    try:
        if path.is_dir():
            table = _read_parts(path)
        else:
            table = pq.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{path} is not a readable Parquet {'folder' if path.is_dir() else 'file'}: {error}"
        ) from error
    kept = [
        (name, column)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if not name.startswith(("__index_level_", "__null_dask_index"))
    ]
    # Parquet gives whole numbers back as such, and only pandas' own note says that they were categories.
    noted = (table.schema.pandas_metadata or {}).get("columns", ())
    by_note = {column["name"] for column in noted if column["pandas_type"] == "categorical"}
    categories = {
        place for place, (name, column) in enumerate(kept) if name in by_note or pa.types.is_dictionary(column.type)
    }
    names, cells = [name for name, _ in kept], [_arrow_cells(column) for _, column in kept]
    return RawTable(path, names, cells, range(1, table.num_rows + 1), categories=categories)


def cell_text(value: object) -> str:
    """Return a typed cell as the text that is read as the same value."""
    if isinstance(value, float | Decimal) and f"{value:.3f}" == str(value):
        return f"{value:.4f}"  # which cannot be taken for thousands
    if isinstance(value, np.ndarray):  # a list of tags, which NumPy would shorten
        value = value.tolist()
    return "" if value is None else str(value)


def _filled_rows(page: Any) -> _Cells:
    """Formats may reach far beyond the values, and some programs write a sheet's size wrongly."""
    page.reset_dimensions()
    rows = {}
    for line, row in enumerate(page.values, 1):
        if row.count(None) < len(row):
            last = next(place for place in reversed(range(len(row))) if row[place] is not None)
            rows[line] = list(row[: last + 1])
    return rows


def _mark_unsaved_formulas(rows: _Cells, formulas: Any, values: Any) -> None:
    formulas.reset_dimensions()
    for written, saved in zip(chain.from_iterable(formulas), chain.from_iterable(values), strict=True):
        # An empty text has another type.
        if written.data_type == "f" and saved.value is None and saved.data_type == "n" and written.row in rows:
            row = rows[written.row]
            row += [None] * (written.column - len(row))
            row[written.column - 1] = UNSAVED + written.coordinate


def _fill_merged(rows: _Cells, spans: Iterable[Any]) -> None:
    """A title or a heading that spans several columns is no data, and stays in its first cell."""
    lines = list(rows)
    for left, top, right, bottom in spans:
        first = rows.get(top, [])
        filled = [value for value in first if value is not None]
        are_data = len(filled) > 1 and any(not isinstance(value, str) for value in filled)
        cells = first[left - 1 : left] * (right - left + 1 if are_data else 1)
        for line in lines[bisect_left(lines, top) : bisect_right(lines, bottom)] if cells else ():
            rows[line] += [None] * (left - 1 - len(rows[line]))
            rows[line][left - 1 : left - 1 + len(cells)] = cells


def _sheets(path: Path, sheet: str | None) -> dict[str, Rows]:
    with needs_extra("tables", "Reading a workbook"):
        from openpyxl import load_workbook
        from openpyxl.utils import range_boundaries

    found = {}
    with path.open("rb") as file, zipfile.ZipFile(path) as archive, warnings.catch_warnings():
        if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED_BYTES:
            raise ValueError("it unpacks to over the limit of 4 GiB")
        warnings.simplefilter("ignore")  # of styles and other parts that are not read
        for page in load_workbook(file, read_only=True, data_only=True).worksheets:
            rows = _filled_rows(page) if sheet in (None, page.title) else {}
            # openpyxl shows merged cells only in the mode that builds an object for every cell within the formats.
            markup = archive.read(sheet_part(page))
            if rows and _UNSAVED_FORMULA.search(markup):
                _mark_unsaved_formulas(rows, load_workbook(file, read_only=True)[page.title], page)
            _fill_merged(rows, (range_boundaries(span.decode()) for span in _MERGED.findall(markup)))
            width = max(map(len, rows.values()), default=0)
            if width * len(rows) > _MOST_SHEET_CELLS:
                raise ValueError(f"its values span over the limit of {_MOST_SHEET_CELLS:,} cells")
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
        if best:
            cause = "several sheets that could be the table"
        else:
            cause = "no such sheet with data"
        raise ValueError(f"{path} has {cause}. Set the `sheet` option to one of {best or list(sheets)}.")
    return replace(table_of_rows(path, sheets[best[0]], names, header), delimiter=None, is_workbook=True)


def read_table(
    path: Any,
    wanted: Sequence[Column] = (),
    *,
    header: bool | None = None,
    decimal: DecimalMark | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> RawTable:
    """Read every row of a table, or say why that cannot be done.

    Args:
        path: Delimited text, which may be gzipped; an .xlsx or Parquet file; a folder of Parquet parts; or a DataFrame.
        wanted: The columns that will be used. Their names show which row is the header.
        header: Whether there is a header; by default it is found from the content.
        decimal: The decimal mark; by default it is found from the content.
        encoding: That of text, unless it is UTF-8.
        sheet: The sheet of a workbook; by default the one that has the wanted columns.
    """
    if hasattr(path, "columns"):
        table = of_frame(as_pandas(path))
    else:
        names = {column_key(str(column)) for column in wanted if as_column_number(column) is None}
        table = _read(Path(path).expanduser(), names, header, encoding, sheet)
        if not len(table.lines):
            raise ValueError(f"{table.path} has no rows of data.")
    table.decimal = decimal
    return table


def _read(path: Path, names: set[str], header: bool | None, encoding: str | None, sheet: str | None) -> RawTable:
    if path.is_dir():
        return read_parquet(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no table at {path}. Give the path of a CSV, TSV, .xlsx or Parquet file.")
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        return read_parquet(path)
    if start == b"PK\x03\x04":
        return read_workbook(path, names, header, sheet)
    if start == b"\xd0\xcf\x11\xe0":
        raise ValueError(f"{path} is an old .xls workbook, or has a password. Save it as .xlsx or CSV.")
    data = _content(path, zipped=start.startswith(b"\x1f\x8b"))
    if encoding is None and (table := read_if_clean(data, path, names, header)):
        return table
    return table_of_rows(path, read_rows(decode(data, path, encoding, _NAME_THE_ENCODING), path, names), names, header)


def _content(path: Path, zipped: bool) -> bytes:
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            data = file.read(_MOST_TEXT_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file: {error}. Copy or pack it again.") from error
    if len(data) > _MOST_TEXT_BYTES:
        raise ValueError(f"{path} is over the limit of 1 GiB for a text table. Convert it to Parquet.")
    return data
