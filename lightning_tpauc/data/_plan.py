"""What the DataModule decided about a catalog: the positive classes, and the rows of each split."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc.data.sources._listing import Catalog


class ClassCounts(NamedTuple):
    """The size of each class."""

    positives: int
    negatives: int


def fingerprint(catalog: Catalog, rows: np.ndarray | None = None) -> str:
    """Return a digest of the ids and labels of ``rows``, by default of the whole catalog in any order."""
    rows = np.argsort(catalog.ids, kind="stable") if rows is None else rows
    names = np.array(catalog.class_names, dtype=object)
    labels = [""] * len(rows) if catalog.classes is None else names[catalog.classes[rows]]
    text = "".join(f"{name}\0{label}\0" for name, label in zip(catalog.ids[rows].tolist(), labels, strict=True))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


@dataclass
class Plan:
    """A labelled catalog, whether each of its classes is positive, and the rows of each split."""

    catalog: Catalog
    classes: np.ndarray
    positive_classes: np.ndarray
    splits: dict[str, np.ndarray]

    def target(self, rows: np.ndarray) -> np.ndarray:
        """Return 1 for each positive row and 0 for each negative."""
        return self.positive_classes[self.classes[rows]].astype(np.int64)

    def groups(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the group of each row, if there are groups."""
        return None if self.catalog.groups is None else self.catalog.groups[rows]

    def counts(self, split: str) -> ClassCounts:
        """Return a split's positives and negatives."""
        positives = int(self.target(self.splits[split]).sum())
        return ClassCounts(positives, len(self.splits[split]) - positives)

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
        """Return the counts of each split, and of each class in each split."""
        names = self.catalog.class_names
        sizes = {split: np.bincount(self.classes[rows], minlength=len(names)) for split, rows in self.splits.items()}
        classes = [
            {"name": name, "positive": bool(self.positive_classes[index])}
            | {split: int(counts[index]) for split, counts in sizes.items()}
            for index, name in enumerate(names)
        ]
        totals = {split: self.counts(split)._asdict() for split in sizes}
        return {**totals, "classes": classes}

    @cached_property
    def data_fingerprint(self) -> str:
        """Tells the data that was trained on from new data."""
        return fingerprint(self.catalog)

    @cached_property
    def split_fingerprint(self) -> str:
        """Tells whether the samples that were held out still are."""
        return fingerprint(self.catalog, self.all_rows())
