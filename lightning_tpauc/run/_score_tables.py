"""The samples that folds leave out, and the CSV files that hold scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data._loader import subgroups_in
from lightning_tpauc.evaluation._evaluate import EvaluationOptions
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.functional._labels import Regions, column_name
from lightning_tpauc.functional._units import By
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


class HeldOut(NamedTuple):
    """Samples in the order of the catalog.

    Attributes:
        rows: Their places there.
        folds: The number of the fold that leaves each out.
        subgroups: Those of ``by``, if the run has any.
    """

    data: LongTailDataModule
    rows: np.ndarray
    folds: np.ndarray
    subgroups: np.ndarray | None

    @classmethod
    def of(cls, data: LongTailDataModule, of_folds: Sequence[LongTailDataModule], by: By | None) -> "HeldOut":
        """List the validation samples of each fold's DataModule."""
        parts = [fold.plan().splits["val"] for fold in of_folds]
        rows, folds = np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
        order = rows.argsort()
        return cls(data, rows[order], folds[order], None if by is None else subgroups_in(data.source, by)[rows[order]])

    @property
    def target(self) -> np.ndarray:
        return self.data.plan().target(self.rows)

    def evaluate(self, scores: np.ndarray, options: EvaluationOptions, regions: Regions) -> AnyEvaluation:
        """Evaluate scores that have a column for each label."""
        plan, target = self.data.plan(), self.target
        groups = plan.groups(self.rows) if options.aggregate else plan.dependent(self.rows)
        of_rows = {"groups": groups, "sample_weight": plan.weights(self.rows), "by": self.subgroups}
        return options.evaluate(scores.reshape(target.shape), target, regions, **of_rows)

    def write(self, path: Path, scores: np.ndarray, labels: list[str]) -> None:
        """Write oof.csv."""
        catalog, count = self.data.plan().catalog, int(self.folds.max()) + 1
        columns: dict[str, Any] = {"id": catalog.typed.get("id", catalog.ids)[self.rows]}
        for label, target, own in zip(labels, columns_of(self.target, len(labels)), scores.T, strict=True):
            columns[column_name("label", label)], columns[column_name("score", label)] = label_cells(target), own
        columns["fold"] = np.array(self.data.fold_names(count), dtype=object)[self.folds]
        for name, values in (("group", catalog.typed.get("group", catalog.groups)), ("weight", catalog.weights)):
            if values is not None:
                columns[name] = values[self.rows]
        if self.subgroups is not None:
            columns["subgroup"] = self.subgroups
        write_columns(path, columns, "fit")
