"""Finding samples that are copies of each other, and telling them from rows that agree by chance."""

import warnings
from collections.abc import Iterable

import numpy as np

from lightning_tpauc.functional._units import coded_names

_TOLERATED_SHARE = 0.01
_MOST_BY_CHANCE = 0.05  # rows that are expected to agree with a given one, if the columns were independent
_FEWEST_SINGLES, _BEYOND_CHANCE = 0.1, 1e-3


def originals_of(digests: np.ndarray, columns: Iterable[np.ndarray] | None = None) -> np.ndarray:
    """Return, for each sample, the first one with its digest. With ``columns``, common values make no copy."""
    from scipy.special import pdtrc

    _, first, places, sizes = np.unique(digests, return_index=True, return_inverse=True, return_counts=True)
    if columns is None or len(first) == len(digests):
        return first[places]
    by_chance = _expected_agreements(columns, first, sizes)
    are_copies = by_chance < _MOST_BY_CHANCE
    if (sizes == 1).mean() < _FEWEST_SINGLES:  # the whole table seems repeated, so each set's size is evidence too
        are_copies |= (sizes > 1) & (pdtrc(sizes - 2, by_chance) < _BEYOND_CHANCE)
    return np.where(are_copies[places], first[places], np.arange(len(digests)))


def _expected_agreements(columns: Iterable[np.ndarray], first: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return, for each distinct row, how many others would agree with it if the columns were independent."""
    rows, seen = sizes.sum(), set()
    expected = np.full(len(first), float(rows))
    for column in columns:
        cells = column[first]
        ranks = np.unique(cells, return_inverse=True)[1]
        order = hash(ranks.tobytes())
        if order not in seen:  # else it is an earlier column in another unit
            expected *= np.where(np.isnan(cells), 1, (np.bincount(ranks, sizes)[ranks] - 1) / rows)
        seen.add(order)
    return expected


def _copied_rows(originals: np.ndarray, target: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return the copies that no group holds together with their original."""
    sizes, positives = np.bincount(originals)[originals], np.bincount(originals, target == 1)[originals]
    are_mixed = (positives > 0) & (positives < sizes)
    # Columns that follow from each other make chance look unlikely, but rows that agree by chance differ in label.
    if 2 * (are_mixed & (target == 1)).sum() > ((sizes > 1) & (target == 1)).sum():
        return np.zeros(0, np.int64)
    if groups is None:
        units = np.arange(len(originals))
    else:
        units = coded_names(groups)[1]
    return np.flatnonzero((units != units[originals]) & ~are_mixed)


def warn_of_copies(originals: np.ndarray, target: np.ndarray, groups: np.ndarray | None, ids: np.ndarray) -> bool:
    """Name the copies if they are too many for a guarantee, among all samples or among the positives."""
    target = (target.reshape(len(target), -1) == 1).any(1) if len(target) else target  # a positive of any label
    copies = _copied_rows(originals, target, groups)
    are_positive = target[copies] == 1
    shares = len(copies) / max(len(target), 1), (are_positive.sum() - 1) / max((target == 1).sum(), 1)
    if max(shares) <= _TOLERATED_SHARE:
        return False
    examples = ", ".join(f"{ids[row]!s:.40} of {ids[originals[row]]!s:.40}" for row in copies[:3])
    warnings.warn(
        f"{len(copies):,} of the {len(target):,} samples are copies of others, such as {examples}. A model can "
        "memorise them, so results may be too good and nothing is certified. Remove them, or give them one `group`.",
        stacklevel=2,
    )
    return True
