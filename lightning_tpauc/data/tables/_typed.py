"""Tables whose cells have types: Parquet and DataFrames."""

import io
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_tpauc.data.tables._table import Cells, RawTable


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
    names = None if labels == list(range(len(labels))) else list(map(str, labels))
    return RawTable(Path("The DataFrame"), names, [columns[place] for place in range(len(labels))], range(len(frame)))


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


def cell_text(value: Any) -> str:
    """Return a typed cell as the text that is read as the same value."""
    if isinstance(value, float | Decimal) and f"{value:.3f}" == str(value):
        return f"{value:.4f}"  # which cannot be taken for thousands
    return "" if value is None else str(value)
