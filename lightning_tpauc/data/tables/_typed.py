"""Tables whose cells have types: Parquet, workbooks and DataFrames."""

import io
import warnings
import zipfile
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_tpauc.data.tables._delimited import Rows, column_key, leading
from lightning_tpauc.data.tables._header import table_of_rows
from lightning_tpauc.data.tables._table import Cells, RawTable

_MOST_UNPACKED_BYTES = 4 << 30


def _as_text(values: Any) -> Cells:
    return pa.array(list(map(_cell_text, values)), pa.large_string())


def of_frame(frame: Any) -> RawTable:
    """Read a DataFrame as its Parquet file would be read. Columns that are numbered from 0 have no names."""

    def cells(column: Any) -> Cells:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
            return column.to_numpy()
        return _as_text(column.array.to_numpy(object, na_value=None))

    names = None if list(frame.columns) == list(range(frame.shape[1])) else list(map(str, frame.columns))
    return RawTable(Path("The DataFrame"), names, [cells(column) for _, column in frame.items()], range(len(frame)))


def as_parquet(frame: Any) -> bytes:
    """Return a Parquet file that is read as the DataFrame is, whatever objects its cells hold."""
    import pyarrow.parquet as pq

    table, file = of_frame(frame), io.BytesIO()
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
        table = _read_parts(path) if path.is_dir() else pq.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{path} is not a readable Parquet {'folder' if path.is_dir() else 'file'}: {error}"
        ) from error
    kept = [
        (name, column)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if not name.startswith(("__index_level_", "__null_dask_index"))
    ]
    return RawTable(
        path, [name for name, _ in kept], [_arrow_cells(column) for _, column in kept], range(1, table.num_rows + 1)
    )


def _cell_text(value: Any) -> str:
    if isinstance(value, float | Decimal) and f"{value:.3f}" == str(value):
        return f"{value:.4f}"  # which cannot be taken for thousands
    return "" if value is None else str(value)


def _sheets(path: Path, sheet: str | None) -> dict[str, Rows]:
    import openpyxl

    found = {}
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED_BYTES:
            raise ValueError("it unpacks to over the limit of 4 GiB")
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of styles and other parts that are not read
        for page in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            page.reset_dimensions()  # which some programs write wrongly
            numbered = enumerate(page.values if sheet in (None, page.title) else (), 1)
            rows = {line: list(map(_cell_text, row)) for line, row in numbered if any(cell is not None for cell in row)}
            width = max(map(len, rows.values()), default=0)
            found[page.title] = Rows([row + [""] * (width - len(row)) for row in rows.values()], list(rows), "")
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
    return replace(table_of_rows(path, sheets[best[0]], names, header), delimiter=None)
