"""What the DataModule decided about a catalog: the positive classes, and the rows of each split."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc.data._targets import Targets
from lightning_tpauc.data.sources._listing import Catalog
from lightning_tpauc.functional._labels import UNNAMED


class ClassCounts(NamedTuple):
    """The size of each class."""

    positives: int
    negatives: int


def fingerprint(catalog: Catalog, rows: np.ndarray | None = None) -> str:
    """Return a digest of the ids and labels of ``rows``, by default of the whole catalog in any order."""
    rows = np.argsort(catalog.ids, kind="stable") if rows is None else rows
    names = np.array(catalog.class_names, dtype=object)
    labels: Any = [""] * len(rows) if catalog.classes is None else names[catalog.classes[rows]]
    if catalog.label_names is not None:
        labels = map("\t".join, labels[:, np.argsort(catalog.label_names)].tolist())
    text = "".join(f"{name}\0{label}\0" for name, label in zip(catalog.ids[rows].tolist(), labels, strict=True))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


@dataclass
class Plan:
    """A labelled catalog, what each of its classes means, and the rows of each split."""

    catalog: Catalog
    targets: Targets
    splits: dict[str, np.ndarray]

    def target(self, rows: np.ndarray) -> np.ndarray:
        """Return 1 for each positive and 0 for each negative. Several labels have a column each, and may have NaN."""
        return self.targets.of(rows)

    def groups(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the group of each row, if there are groups."""
        return None if self.catalog.groups is None else self.catalog.groups[rows]

    def weights(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the weight of each row, if there are weights."""
        return None if self.catalog.weights is None else self.catalog.weights[rows]

    def counts(self, split: str) -> dict[str, ClassCounts]:
        """Return each label's positives and negatives in a split."""
        names = self.targets.names or [UNNAMED]
        target = self.target(self.splits[split]).reshape(-1, len(names))
        sizes = map(ClassCounts, (target == 1).sum(0).tolist(), (target == 0).sum(0).tolist())
        return dict(zip(names, sizes, strict=True))

    def all_rows(self) -> np.ndarray:
        """Return the rows of every split, one split after another."""
        return np.concatenate(list(self.splits.values()))

    def pooled_rows(self) -> np.ndarray:
        """Return the rows that folds are made of."""
        return np.concatenate([self.splits["train"], self.splits["val"]])

    def test_overlap(self) -> float:
        """Return the chance that a test sample is also one under another seed."""
        ready_made = self.catalog.splits is not None and (self.catalog.splits == "test").any()
        return (
            1.0
            if ready_made or self.catalog.times is not None
            else len(self.splits["test"]) / sum(map(len, self.splits.values()))
        )

    def describe(self) -> dict[str, Any]:
        """Return the counts of each split, and of each class in each split. With several labels, those of each."""
        counts = {split: self.counts(split) for split in self.splits}
        if self.targets.names is not None:
            labels = [
                {"name": name} | {split: counts[split][name]._asdict() for split in counts}
                for name in self.targets.names
            ]
            return {split: {"samples": len(rows)} for split, rows in self.splits.items()} | {"labels": labels}
        names, (classes, meanings, _) = self.catalog.class_names, self.targets
        sizes = {split: np.bincount(classes[rows], minlength=len(names)) for split, rows in self.splits.items()}
        listed = [
            {"name": name, "positive": bool(meanings[index] == 1)}
            | {split: int(own[index]) for split, own in sizes.items()}
            for index, name in enumerate(names)
        ]
        return {**{split: counts[split][UNNAMED]._asdict() for split in sizes}, "classes": listed}

    @cached_property
    def data_fingerprint(self) -> str:
        """Tells the data that was trained on from new data."""
        return fingerprint(self.catalog)

    @cached_property
    def split_fingerprint(self) -> str:
        """Tells whether the samples that were held out still are."""
        return fingerprint(self.catalog, self.all_rows())
