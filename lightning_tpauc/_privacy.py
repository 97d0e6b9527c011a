"""Keeping single people's values out of what a run stores, since checkpoints and exports get passed on."""

import hashlib

import numpy as np

FEWEST_ROWS = 5  # that must share a value for it to be stored


def hashed(text: str, buckets: int) -> int:
    """Return a number below ``buckets`` that stands for a text. The fewer there are, the more texts share each."""
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest()
    return int.from_bytes(digest, "big") % buckets


def blurred(values: np.ndarray) -> np.ndarray:
    """Return numbers in order, with a mean of five neighbours in place of each that under five rows share.

    The four lowest and the four highest enter no such mean.
    """
    ordered = np.sort(values).astype(np.float64)
    if len(ordered) < FEWEST_ROWS:
        return np.zeros(1)
    inner = ordered[FEWEST_ROWS - 1 : 1 - FEWEST_ROWS]
    if len(inner) < FEWEST_ROWS:
        stand_ins = ordered.mean() + ordered.std() * np.linspace(-1, 1, len(ordered))
    else:
        # A mean of equal numbers must be that number, to the last digit.
        windows = np.lib.stride_tricks.sliding_window_view(inner, FEWEST_ROWS)
        means = np.where(windows[:, 0] == windows[:, -1], windows[:, 0], windows.mean(1))
        stand_ins = means.take(np.arange(len(ordered)) - (len(ordered) - len(means)) // 2, mode="clip")
    holders = ordered.searchsorted(ordered, "right") - ordered.searchsorted(ordered)
    return np.sort(np.where(holders >= FEWEST_ROWS, ordered, stand_ins))
