"""The bootstrap of many units. They are dealt at random into bundles, and the bundles are resampled.

A bundle holds whole units, so the bundles are independent too. With a coarse curve, all resamples are then one product
of matrices, whose cost does not grow with the samples.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._cells import coarse_cells, recentred, slots_of
from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._polygon import tally_value
from lightning_tpauc.functional._ranking import tally
from lightning_tpauc.functional._region import Region

_BUNDLES = 2000  # of each stratum, which give an interval's width to about 2%
_RESAMPLES_AT_A_TIME = 2000


class Problem(NamedTuple):
    """Counted samples, the unit of each, and their region."""

    samples: Samples
    units: Tensor
    region: Region


def _deal(strata: Sequence[np.ndarray], random: np.random.Generator) -> tuple[Tensor, list[int]]:
    """Return each unit's bundle, and how many bundles each stratum has."""
    bundles = np.empty(sum(map(len, strata)), np.int64)
    sizes = [min(len(stratum), _BUNDLES) for stratum in strata]
    for number, stratum in enumerate(strata):
        bundles[stratum] = sum(sizes[:number]) + random.permutation(len(stratum)) % sizes[number]
    return torch.from_numpy(bundles), sizes


def _copies(bundles: int, resamples: int, random: np.random.Generator) -> Tensor:
    """Return how often each resample (rows) holds each bundle (columns)."""
    drawn = random.integers(bundles, size=(resamples, bundles)) + bundles * np.arange(resamples)[:, None]
    return torch.from_numpy(np.bincount(drawn.ravel(), minlength=drawn.size)).view(resamples, bundles).double()


def _values(problem: Problem, bundles: Tensor, copies: Tensor) -> Tensor:
    samples, units, region = problem
    counts = tally(samples)
    cells = coarse_cells(counts.positives, counts.negatives, region)
    slots, width = slots_of(samples, cells)
    weights = None if samples.weights is None else samples.weights.double()
    held = torch.bincount(bundles[units] * width + slots, weights, copies.shape[1] * width)
    sums = copies @ held.double().view(-1, width)
    return recentred(tally_value(sums[:, 1::2], sums[:, ::2], region), counts, cells, region)


def resample_bundles(
    problems: Sequence[Problem], strata: Sequence[np.ndarray], resamples: int, random: np.random.Generator
) -> Tensor:
    """Return the value of each problem (rows) on the same resamples (columns). The ``strata`` list all units."""
    (bundles, sizes), blocks = _deal(strata, random), []
    for start in range(0, resamples, _RESAMPLES_AT_A_TIME):
        count = min(_RESAMPLES_AT_A_TIME, resamples - start)
        copies = torch.cat([_copies(size, count, random) for size in sizes], 1)
        blocks.append(torch.stack([_values(problem, bundles, copies) for problem in problems]))
    return torch.cat(blocks, 1)
