"""The scores that folds give the samples which they did not train on."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc.functional import column_name
from lightning_tpauc.run._run import Run
from lightning_tpauc.run._score_tables import columns_of, label_cells, write_columns


class HeldOut(NamedTuple):
    """Some samples by their ``rows`` in the catalog. ``names`` holds their "id", their "fold" and any "group"."""

    rows: np.ndarray
    scores: np.ndarray
    target: np.ndarray
    names: dict[str, np.ndarray]

    @classmethod
    def of(cls, run: Run, fold: int | str) -> "HeldOut":
        """Score the validation samples of a fold that has just been trained."""
        assert run.training is not None
        loader = run.training.data.val_dataloader()
        samples, scores = loader.dataset, run.training.scores(run.predictor.scorer, loader).astype(np.float64)
        names = {"fold": np.full(len(scores), fold, dtype=object)} | samples.names()
        return cls(samples.rows, scores, samples.target, names)

    @classmethod
    def joined(cls, folds: list["HeldOut"]) -> "HeldOut":
        """Return the samples of all folds, in the order of the catalog."""
        order = np.concatenate([fold.rows for fold in folds]).argsort()
        rows, scores, target = (np.concatenate([fold[field] for fold in folds])[order] for field in range(3))
        names = {role: np.concatenate([fold.names[role] for fold in folds])[order] for role in folds[0].names}
        return cls(rows, scores, target, names)

    def write(self, path: Path, labels: list[str], subgroups: np.ndarray | None) -> None:
        """Write oof.csv."""
        columns: dict[str, Any] = {"id": self.names["id"]}
        targets, scores = columns_of(self.target, len(labels)), columns_of(self.scores, len(labels))
        for label, target, own in zip(labels, targets, scores, strict=True):
            columns[column_name("label", label)], columns[column_name("score", label)] = label_cells(target), own
        columns |= self.names
        if subgroups is not None:
            columns["subgroup"] = subgroups
        write_columns(path, columns)
