"""The columns of the CSV files that hold scores: predictions.csv and oof.csv."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lightning_tpauc.reporting._text import write_csv


def label_cells(target: np.ndarray) -> list[Any]:
    """Return 1 or 0 for each sample, or nothing where its label is not known."""
    return [int(label) if label >= 0 else "" for label in target.tolist()]


def columns_of(values: np.ndarray, labels: int) -> np.ndarray:
    """Return a row of scores or targets for each label, also if there is only one."""
    return values.reshape(len(values), labels).T


def write_columns(path: Path, columns: Mapping[str, Any], writer: str) -> None:
    """Write a CSV file with these columns."""
    cells = [column if isinstance(column, list) else column.tolist() for column in columns.values()]
    write_csv(path, list(columns), zip(*cells, strict=True), writer)
