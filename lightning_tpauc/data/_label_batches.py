"""Batches in which each of many labels has positives."""

import math

import numpy as np


def _strata(positive: np.ndarray, seed: int) -> list[np.ndarray]:
    """Give each row to one of its labels, more likely a rare one. The rows without a positive come last."""
    random, owners = np.random.default_rng(seed), np.full(len(positive), positive.shape[1])
    earliest = np.full(len(positive), np.inf)
    for label, rows in enumerate(map(np.flatnonzero, positive.T)):
        times = random.exponential(len(rows), len(rows))  # a race, which a label wins in proportion to its rarity
        times[times.argsort()[:1]] = 0  # so that none is left without a row
        wins = times < earliest[rows]
        owners[rows[wins]], earliest[rows[wins]] = label, times[wins]
    return [np.flatnonzero(owners == label) for label in range(positive.shape[1] + 1)]


class LabelBatches:
    """Deals rows into global batches. Each label has an equal share of the reserved places, or its natural share.

    Where the places are fewer than the labels, the labels take turns.
    """

    def __init__(self, positive: np.ndarray, seed: int) -> None:
        self._strata = _strata(positive, seed)
        self._sizes = np.array(list(map(len, self._strata)))

    def _rates(self, size: int, reserved: int | None) -> np.ndarray:
        """Return the places that each stratum has in a batch, on average."""
        labels, rows = len(self._sizes) - 1, self._sizes.sum()
        if rows < size:
            raise ValueError(f"{rows} samples cannot fill a batch of {size} on all processes. Use a smaller batch.")
        reserved = max(size // 4, min(labels, size // 2)) if reserved is None else reserved
        least = np.append(self._sizes[:-1].clip(max=reserved / labels), 0)
        low, high = 0.0, size / rows
        for _ in range(60):  # the factor on the natural shares at which the batch is just full
            middle = (low + high) / 2
            low, high = (middle, high) if np.maximum(least, middle * self._sizes).sum() < size else (low, middle)
        return np.maximum(least, high * self._sizes)

    def count(self, size: int, reserved: int | None) -> int:
        """Return the batches in which every row is seen."""
        rates = self._rates(size, reserved)
        return math.ceil((self._sizes[rates > 0] / rates[rates > 0]).max() - 1e-9)

    def draw(self, size: int, reserved: int | None, random: np.random.Generator) -> np.ndarray:
        """Return an epoch's batches, one in each row, with its strata one after another. None holds a row twice."""
        batches = self.count(size, reserved)
        # Evenly spaced offsets round each stratum's rate up or down, so that every batch is full.
        ends = np.append(0, self._rates(size, reserved).cumsum())
        ends = np.append(ends[:-1].clip(max=size), size)
        places = np.diff(np.floor(ends + (random.permutation(batches)[:, None] + 0.5) / batches)).astype(np.int64)
        rows = [np.resize(random.permutation(own), n) for own, n in zip(self._strata, places.sum(0), strict=True)]
        numbers = np.concatenate([np.repeat(np.arange(batches), own) for own in places.T])
        return np.concatenate(rows)[numbers.argsort(kind="stable")].reshape(batches, size)
