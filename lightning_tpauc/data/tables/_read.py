"""Opening a table of any format."""

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_tpauc._files import decode
from lightning_tpauc.data.tables._cells import DecimalMark
from lightning_tpauc.data.tables._clean_text import read_if_clean
from lightning_tpauc.data.tables._delimited import column_key, read_rows
from lightning_tpauc.data.tables._header import table_of_rows
from lightning_tpauc.data.tables._table import Column, RawTable, as_column_number
from lightning_tpauc.data.tables._typed import of_frame, read_parquet
from lightning_tpauc.data.tables._workbook import read_workbook

_MOST_TEXT_BYTES = 1 << 30
_NAME_THE_ENCODING = (
    "Save it as UTF-8, or name its `encoding` (--encoding, or --data.source.encoding): such as cp1252 for Western "
    "European Windows, cp1250 for Polish, cp1251 for Cyrillic, cp932 for Japanese, or utf-16."
)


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
    if hasattr(path, "iloc"):
        table = of_frame(path)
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
