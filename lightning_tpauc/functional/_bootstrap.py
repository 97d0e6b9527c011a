"""The stratified bootstrap. Scores are ranked once, and a resample only changes their weights.

A bundle holds whole units, so the bundles are independent too. With a coarse curve, all resamples are then one product
of matrices, whose cost does not grow with the samples.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._ranking import Tally, rank, tally
from lightning_tpauc.functional._region import Region, Segments, region_value, tally_value, value_range
from lightning_tpauc.functional._units import positive_units

_MOST_EXACT_CELLS = 256
_STEPS_OF_CELLS, _STEPS_OF_A_SIDE = 48, 16

_BUNDLES = 2000  # of each stratum, which give an interval's width to about 2%
_RESAMPLES_AT_A_TIME = 2000

_BLOCK = 1 << 17  # numbers in one block of resamples
_SIGMAS = 8  # a resampled edge of the region moves further than this with a chance below 1e-14
_MANY_SAMPLES = 50_000  # above which the curve is resampled in coarse cells, and units in bundles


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
    if samples.weights is None:
        weights = None
    else:
        weights = samples.weights.double()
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


def _slots(problem: Samples) -> tuple[Tensor, int]:
    return slots_of(problem, exact_cells(*tally(problem)[1:]))


def _block_sizes(resamples: int, width: int) -> Iterator[int]:
    size = max(1, _BLOCK // width)
    return (min(size, resamples - start) for start in range(0, resamples, size))


def _draw_counts(counts: np.ndarray, size: int, random: np.random.Generator) -> Tensor:
    """Return ``size`` rows of how many samples each cell gets when all of them are drawn again."""
    total = counts.sum()
    if total > 10 * len(counts):  # a binomial for each cell costs about as much as ten single draws
        return torch.from_numpy(random.multinomial(total, counts / total, size)).double()
    cells = np.repeat(np.arange(len(counts)), counts).take(random.integers(total, size=(size, total)))
    cells += np.arange(size)[:, None] * len(counts)
    return torch.from_numpy(np.bincount(cells.ravel(), minlength=size * len(counts))).double().reshape(size, -1)


def resample_counts(problem: Samples, region: Region, resamples: int, random: np.random.Generator) -> Tensor:
    """Return the value of each resample of unweighted, independent samples, by drawing counts and not samples."""
    _, positives, negatives = tallied = tally(problem)
    totals = int(positives.sum()), int(negatives.sum())
    misses, _, alarms = region.counts(*totals)
    # Scores beyond the reach of either edge matter only through their totals.
    reachable = (positives.cumsum(0) - positives < misses + _SIGMAS * (misses**0.5 + _SIGMAS)) & (
        totals[1] - negatives.cumsum(0) < alarms + _SIGMAS * (alarms**0.5 + _SIGMAS)
    )
    if not reachable.any():  # the curve is far from the region, so no resample differs
        return tally_value(positives, negatives, region).expand(resamples)
    is_large = len(problem.scores) > _MANY_SAMPLES
    if is_large:
        cells = coarse_cells(positives, negatives, region)
    else:
        cells = exact_cells(positives, negatives, reachable)
    sizes = [torch.bincount(cells, weights).long().numpy() for weights in (positives, negatives)]
    has_positives, has_negatives = (size > 0 for size in sizes)
    # For each cell of positives: how many cells of negatives lie below it, and below or in it.
    up_to = torch.from_numpy(has_negatives.cumsum()[has_positives])
    below = up_to - torch.from_numpy(has_negatives[has_positives]).long()
    untied, class_totals = torch.equal(below, up_to), torch.tensor(totals, dtype=torch.float64)
    values = []
    for size in _block_sizes(resamples, len(has_positives)):
        drawn, others = (_draw_counts(counts[counts > 0], size, random) for counts in sizes)
        missed, left = drawn.cumsum(1), totals[1] - torch.nn.functional.pad(others.cumsum(1), (1, 0))
        above = left.gather(1, up_to.expand(size, -1))
        curves = Segments(missed - drawn, missed, above if untied else left.gather(1, below.expand(size, -1)), above)
        values.append(region_value([curves], class_totals[0].expand(size), class_totals[1].expand(size), region))
    if is_large:
        return recentred(torch.cat(values), tallied, cells, region)
    return torch.cat(values)


def resample_units(
    problems: list[Samples], units: Tensor, region: Region, resamples: int, random: np.random.Generator
) -> Tensor:
    """Return the value of each problem (rows) on the same resamples (columns) of whole units, such as patients.

    Units that hold a positive are drawn apart from the rest, so every resample has as many of each.
    """
    weights, has_positive = problems[0].weights, positive_units(problems[0], units)
    strata = [stratum for stratum in (np.flatnonzero(has_positive), np.flatnonzero(~has_positive)) if len(stratum)]
    if len(units) > _MANY_SAMPLES:
        return resample_bundles([Problem(each, units, region) for each in problems], strata, resamples, random)
    slots = [(slot.numpy(), width) for slot, width in map(_slots, problems)]
    values = []
    for size in _block_sizes(resamples, max(width for _, width in slots)):
        sums = [np.empty((size, width)) for _, width in slots]
        for row in range(size):
            drawn = np.concatenate([stratum[random.integers(len(stratum), size=len(stratum))] for stratum in strata])
            copies = np.bincount(drawn, minlength=len(has_positive))[units.numpy()]
            if weights is not None:
                copies = copies * weights.double().numpy()
            for total, (slot, width) in zip(sums, slots, strict=True):
                total[row] = np.bincount(slot, copies, minlength=width)
        blocks = map(torch.from_numpy, sums)
        values.append(torch.stack([tally_value(block[:, 1::2], block[:, ::2], region) for block in blocks]))
    return torch.cat(values, 1)


def values_without(problem: Samples, parts: list[np.ndarray], region: Region) -> list[float]:
    """Return the value of the samples that are left when each part, given by its places, is taken out."""
    slots, width = _slots(problem)
    if problem.weights is None:
        weights = torch.ones(len(slots), dtype=torch.float64)
    else:
        weights = problem.weights.double()
    whole = torch.bincount(slots, weights, width)
    rests = ((whole - torch.bincount(slots[part], weights[part], width)).clamp_min(0) for part in parts)
    return [tally_value(rest[1::2], rest[::2], region).item() for rest in rests]


def degrees_of_freedom(positives: float, negatives: float, region: Region, covered: float) -> float:
    """Return the units that carry the error: ever fewer of those in the region, as the curve covers more of it."""
    return max(2.0, float(min(positives * region.alpha, negatives * region.beta)) * min(1.0, 2 * (1 - covered)))


def corrected_percentiles(values: Tensor, estimate: Tensor, influence: Tensor, normal: float, freedom: float) -> Tensor:
    """Return Efron's bias-corrected and accelerated (BCa) limits, for the normal quantile ``normal``.

    Plain percentiles lie too high, because a few hard samples skew the estimate. Those few also give the variance,
    so the quantile is widened to Student's, with a degree of freedom for each unit that carries the error.
    """
    from scipy.special import ndtr, stdtrit

    student = float(stdtrit(freedom, ndtr(normal)))
    equal = (values - estimate).abs() < 1e-12
    below = (((values < estimate) & ~equal).sum() + equal.sum() / 2).double() / len(values)
    bias = torch.special.ndtri(below.clamp(0.5 / len(values), 1 - 0.5 / len(values)))
    acceleration = influence.pow(3).sum() / (6 * influence.norm().pow(3)).clamp_min(1e-30)
    shifted = bias + values.new_tensor([-student, student])
    return values.quantile(torch.special.ndtr(bias + shifted / (1 - acceleration * shifted).clamp_min(1e-3)))
