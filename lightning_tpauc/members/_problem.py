"""What a member is fitted on, and what fitting gives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_tpauc.functional._region import Region
from lightning_tpauc.models._fitted import TERM, Fitted


class FittedMember(NamedTuple):
    """The mean of all folds' models, and each row's logits from the fold that left it out, or NaN if none did."""

    module: Fitted
    held_out: np.ndarray


@dataclass(frozen=True)
class FoldedProblem:
    """All rows that are not in the test split.

    Attributes:
        features: float32, of the shape (rows, features).
        kinds: For each feature, 0 for a number, 1 for a flag, ``ENCODED``, ``TERM``, or else how many codes it has.
        target: 1, 0 or NaN, of the shape (rows, labels).
        weights: Each row's weight, with a mean of 1, if the rows have weights.
        held_out_in: The fold that leaves each row out, or -1 for a row that always trains.
        regions: That of each label.
        with_band: Whether a model that is fitted by reweighting is to be fitted for its region.
        terms: The size of the vocabulary, if there is text.
    """

    features: np.ndarray
    kinds: list[int]
    target: np.ndarray
    weights: np.ndarray | None
    held_out_in: np.ndarray
    regions: list[Region]
    with_band: bool
    seed: int
    terms: int = 0

    @property
    def folds(self) -> int:
        return int(self.held_out_in.max()) + 1

    @property
    def coded(self) -> list[int]:
        """The features that hold the code of a category."""
        return [place for place, kind in enumerate(self.kinds) if kind > 1]

    @property
    def without_terms(self) -> np.ndarray:
        """The features that all members but the n-grams read."""
        return self.features[:, : len(self.kinds) - self.kinds.count(TERM)]

    def masses(self, label: int) -> np.ndarray:
        """Return what each row counts for a label, which is nothing where that was not measured."""
        measured = ~np.isnan(self.target[:, label])
        if self.weights is None:
            return measured.astype(np.float64)
        return measured * self.weights

    def rows_of(self, fold: int, label: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that count for a label: those that a fold trains on, and those that it leaves out."""
        counts, is_left_out = self.masses(label) > 0, self.held_out_in == fold
        return np.flatnonzero(counts & ~is_left_out), np.flatnonzero(counts & is_left_out)

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        if self.weights is None:
            return None
        return self.weights[rows]
