"""The evidence that errors have become more common than a limit allows, which may be looked at again and again.

Each observation has a gain of at least -1, whose mean is at most 0 while the limit holds. A bet that stakes a share of
its wealth on each gain starts at every moment, with starting sums that add up to 1. The total is then a non-negative
supermartingale, so it ever reaches 1/δ with a chance of at most δ (Ville's inequality). This is a Shiryaev-Roberts
statistic with a summable prior; see Shin, Ramdas and Rinaldo (2023).
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

LimitName = Literal["tpr", "fpr"]
_BETS = 6  # of a half of the wealth, a quarter, and so on
_FEW_ERRORS = 1 / 32


def gains_of(
    limit: LimitName, allowed: float, flags: np.ndarray, outcomes: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """Return each case's gain. An outcome that is not known is taken in the model's favour, so it can only rise.

    Args:
        limit: The rate that is watched.
        allowed: The share of errors that it allows.
        flags: Whether each case was flagged.
        outcomes: 1, 0, or NaN for one that is not known.
        chances: The chance that each case had of getting an outcome.
    """
    of_an_error, missed = (1 - allowed) / allowed, ~flags & (outcomes == 1)
    if limit == "tpr":
        return missed * (of_an_error / chances) - (flags & (outcomes != 0))
    # Every case without a flag counts as a true negative, and each miss that an audit finds takes its share back.
    return (flags & (outcomes == 0)) * of_an_error - ~flags + missed / chances


class Bets(NamedTuple):
    """Some gains in their order.

    Attributes:
        moments: The number of each one's moment, from 0. Bets start, and are read, only between moments.
        error_share: The share of errors among the observed outcomes, at the limit. A low one needs smaller bets too.
    """

    gains: np.ndarray
    moments: np.ndarray
    error_share: float

    @property
    def firsts(self) -> np.ndarray:
        """The place of each moment's first gain."""
        return np.flatnonzero(np.diff(self.moments, prepend=-1))

    @property
    def _count(self) -> int:
        return _BETS + min(10, max(0, math.ceil(math.log2(_FEW_ERRORS / self.error_share))))

    def _log_growths(self) -> Iterator[np.ndarray]:
        """Yield, for each bet, the log of what a wealth of 1 has become after each moment, from before the first on."""
        lasts = np.append(self.firsts, len(self.gains))
        for step in range(1, self._count + 1):
            yield np.append(0, np.log1p(self.gains / 2**step).cumsum())[lasts]

    def log_evidence(self, start: int = 0) -> np.ndarray:
        """Return its logarithm after each moment that has a gain, of the bets from the moment ``start`` on."""
        unspent = 1 / (self.moments[self.firsts] + 2)
        starting_sums, total = np.log(-np.diff(unspent, prepend=1 / (start + 1)) / self._count), np.log(unspent)
        for growth in self._log_growths():
            total = np.logaddexp(total, growth[1:] + np.logaddexp.accumulate(starting_sums - growth[:-1]))
        return total

    def likeliest_start(self, end: int) -> int:
        """Return the place, among the moments that have a gain, of the one whose bet has grown most by another."""
        return int(np.max([growth[end + 1] - growth[: end + 1] for growth in self._log_growths()], 0).argmax())
