"""The cells of a curve: runs of neighbouring scores that a resample need not tell apart."""

import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._polygon import tally_value, value_range
from lightning_tpauc.functional._ranking import Tally, rank
from lightning_tpauc.functional._region import Region

_MOST_EXACT_CELLS = 256
_STEPS_OF_CELLS, _STEPS_OF_A_SIDE = 48, 16


def exact_cells(positives: Tensor, negatives: Tensor, active: Tensor | None = None) -> Tensor:
    """Number the distinct scores so that neighbours share a number wherever merging them cannot change the area."""
    kind = (positives > 0) + 2 * (negatives > 0)
    starts = (kind[1:] != kind[:-1]) | (kind[1:] == 3)
    if active is not None:
        starts = (starts & active[1:] & active[:-1]) | (active[1:] != active[:-1])
    return torch.cat([starts.new_zeros(1), starts]).cumsum(0)


def coarse_cells(positives: Tensor, negatives: Tensor, region: Region) -> Tensor:
    """Number them in about a hundred cells. That moves the area a little, and how it varies hardly at all."""
    cells = exact_cells(positives, negatives)
    count = int(cells[-1]) + 1
    if count <= _MOST_EXACT_CELLS:
        return cells
    # A cell ends at every so-manyth turn of the curve, and at even steps along it, as far as twice the region.
    misses, spared = (torch.bincount(cells, side).cumsum(0) / side.sum() for side in (positives, negatives))
    travelled = (misses / float(region.alpha)).clamp_max(2) - ((1 - spared) / float(region.beta)).clamp_max(2)
    steps = (travelled * _STEPS_OF_A_SIDE).floor()
    is_long = torch.cat([steps.new_ones(1), steps.diff()]) > 0
    starts = is_long | is_long.roll(1) | (torch.arange(count) % (count // _STEPS_OF_CELLS) == 0)
    return (starts.cumsum(0) - 1)[cells]


def slots_of(problem: Samples, cells: Tensor) -> tuple[Tensor, int]:
    """Return each sample's slot, and how many there are. A cell has one for its negatives, then one for positives."""
    return 2 * cells[rank(problem.scores)[1]] + (problem.labels == 1), 2 * int(cells[-1] + 1)


def recentred(values: Tensor, counts: Tally, cells: Tensor, region: Region) -> Tensor:
    """Move the values of resampled coarse curves by as much as the coarse cells have moved the samples' own."""
    _, positives, negatives = counts
    coarse = tally_value(torch.bincount(cells, positives), torch.bincount(cells, negatives), region)
    shift = tally_value(positives, negatives, region) - coarse
    return (values + shift).clamp(*value_range(positives.sum(), negatives.sum(), region))
