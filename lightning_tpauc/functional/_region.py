"""The region of the ROC plane that is scored, and the geometry of the ROC polygon within it, in counts of samples.

Every route to the area ends here: exact, binned and resampled. Leading dimensions are a batch of curves.
"""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lightning_tpauc.functional._checks import check_choice, check_share

Edges = Literal["floor", "exact", "round"]
Scale = Literal["region", "area", "mcclish"]
Ties = Literal["polygon", "half"]


def typed_decimal(value: float) -> Fraction:
    """Return the number that the user typed: in floats, ``floor(100 * (1 - 0.8))`` is 19 and not 20."""
    return _fraction(str(value))


@lru_cache(maxsize=256)
def _fraction(text: str) -> Fraction:
    # The limit also recovers 1/3, and 0.3 from the float 1 - 0.7.
    return Fraction(text).limit_denominator(10**12)


@dataclass(frozen=True)
class Region:
    """TPR from ``min_tpr`` to 1 and FPR from ``min_fpr`` to ``max_fpr``, with the rules for scoring it."""

    min_tpr: float
    max_fpr: float
    min_fpr: float = 0.0
    edges: Edges = "floor"
    scale: Scale = "region"
    ties: Ties = "polygon"

    def __post_init__(self) -> None:
        for name in ("min_tpr", "max_fpr", "min_fpr"):
            check_share(name, getattr(self, name))
        check_choice("edges", self.edges, Edges)
        check_choice("scale", self.scale, Scale)
        check_choice("ties", self.ties, Ties)
        if self.alpha == 0:
            raise ValueError("`min_tpr=1` leaves an empty region. Choose a `min_tpr` below 1.")
        if self.beta <= typed_decimal(self.min_fpr):
            raise ValueError(f"`max_fpr={self.max_fpr}` leaves an empty region. Choose one above {self.min_fpr:g}.")
        if self.ties == "half" and self.min_fpr > 0:
            raise ValueError('`ties="half"` is defined only for `min_fpr=0`. Use `ties="polygon"`.')

    @property
    def alpha(self) -> Fraction:
        """The share of the positives that the region covers."""
        return 1 - typed_decimal(self.min_tpr)

    @property
    def beta(self) -> Fraction:
        """The share of the negatives that the region covers."""
        return typed_decimal(self.max_fpr)

    @property
    def binds(self) -> tuple[bool, bool]:
        """Whether the limit on the TPR, and that on the FPR, rule out any threshold."""
        return self.alpha < 1, self.beta < 1

    def doubled(self) -> "Region":
        """Return the region that is twice as high and twice as wide, as far as the plane allows."""
        return replace(self, min_tpr=max(0.0, float(1 - 2 * self.alpha)), max_fpr=min(1.0, float(2 * self.beta)))

    def require_exact_edges(self) -> None:
        """Refuse whole-sample edges, which mean nothing once samples have weights."""
        if self.edges != "exact":
            raise ValueError('Sample weights need `edges="exact"`, because weighted counts cannot be rounded.')

    def counts(self, positives: float, negatives: float) -> tuple[float, float, float]:
        """Return the region in samples: the hardest positives, and the first and last of the hardest negatives."""
        if self.edges == "round":  # in floats and at least one, as LibAUC does
            return (
                min(positives, max(1, round(positives * (1 - self.min_tpr)))),
                round(negatives * self.min_fpr),
                min(negatives, max(1, round(negatives * self.max_fpr))),
            )
        # In whole numbers, since fractions would take most of a bootstrap's time.
        if self.edges == "floor":
            divide = operator.floordiv
        else:
            divide = operator.truediv
        shares = _shares(str(self.min_tpr), str(self.min_fpr), str(self.max_fpr))
        misses, first, last = (
            divide(share.numerator * total[0], share.denominator * total[1])
            for share, total in zip(shares, map(_ratio, (positives, negatives, negatives)), strict=True)
        )
        return misses, first, last

    def as_scored(self, positives: float, negatives: float) -> "Region":
        """Return the region that these totals are really scored on, once its edges are rounded."""
        misses, first, last = self.counts(positives, negatives)
        return Region(1 - misses / positives, last / negatives, first / negatives, "exact", self.scale, self.ties)

    def shortage(self, positives: float, negatives: float) -> str | None:
        """Say how many samples the region needs, if these are too few."""
        hard_positives, first, last = self.counts(positives, negatives)
        if hard_positives > 0 and last > first:
            return None
        whole = self.edges == "floor"
        need_positives = math.ceil(1 / self.alpha) if whole else 1
        few_negatives = whole or (self.edges == "round" and self.min_fpr > 0)
        if few_negatives:
            need_negatives = math.ceil(1 / (self.beta - typed_decimal(self.min_fpr)))
        else:
            need_negatives = 1
        return (
            f"TPR >= {self.min_tpr} with FPR <= {self.max_fpr} needs at least {need_positives} positives and "
            f"{need_negatives} negatives, but there are {positives:.12g} positives and {negatives:.12g} negatives"
        )


@lru_cache(maxsize=256)
def _shares(min_tpr: str, min_fpr: str, max_fpr: str) -> tuple[Fraction, Fraction, Fraction]:
    return 1 - _fraction(min_tpr), _fraction(min_fpr), _fraction(max_fpr)


def _ratio(total: float) -> tuple[int, int]:
    return float(total).as_integer_ratio()


class Segments(NamedTuple):
    """Straight pieces of the curve. As the threshold passes a score, misses rise and false alarms fall."""

    misses_before: Tensor
    misses_after: Tensor
    alarms_before: Tensor
    alarms_after: Tensor


def segments_of(positives: Tensor, negatives: Tensor) -> Segments:
    """Return the curve of the weights that each class has at each distinct score, in rising order of score."""
    misses = positives.cumsum(-1)
    alarms = negatives.flip(-1).cumsum(-1).flip(-1)
    return Segments(misses - positives, misses, alarms, alarms - negatives)


def mean_positive_part(start: Tensor, end: Tensor) -> Tensor:
    """Return the mean of max(h, 0) as h rises in a straight line from ``start`` to ``end``."""
    low, high = start.clamp_min(0), end.clamp_min(0)
    above_zero = torch.where(start < 0, high / (end - start).clamp_min(1e-300), 1.0)
    return above_zero * (low + high) / 2


def corner_area(segments: Segments, misses: Tensor | float, alarms: Tensor | float, half_ties: bool = False) -> Tensor:
    """Return the area under the curve with at most ``misses`` misses and ``alarms`` false alarms."""
    before, after, alarms_before, alarms_after = segments
    width = (after.clamp_max(misses) - before).clamp_min(0)
    if alarms_before is alarms_after:  # no ties between the classes, so the curve is a staircase
        return width.mul_((alarms - alarms_after).clamp_min_(0)).sum(-1)
    start, end = alarms - alarms_before, alarms - alarms_after
    if half_ties:  # select first, so a tie that crosses an edge becomes a diagonal of what is left
        return (width * (start.clamp_min(0) + end.clamp_min(0))).sum(-1) / 2
    end = start + (end - start) * (width / (after - before).clamp_min(1e-300))
    return (width * mean_positive_part(start, end)).sum(-1)


def _totals_and_counts(region: Region, positives: Tensor, negatives: Tensor) -> list[Tensor]:
    totals = list(zip(positives.flatten().tolist(), negatives.flatten().tolist(), strict=True))
    counts = {pair: (*pair, *region.counts(*pair)) for pair in set(totals)}
    table = torch.tensor([counts[pair] for pair in totals], dtype=torch.float64, device=positives.device)
    return list(table.reshape(*positives.shape, 1, 5).unbind(-1))


def region_value(chunks: Iterable[Segments], positives: Tensor, negatives: Tensor, region: Region) -> Tensor:
    """Return the scaled area inside ``region``, given the total of each class. An empty region gives NaN."""
    positives, negatives, misses, first, last = _totals_and_counts(region, positives, negatives)
    whole = (misses * (last - first)).squeeze(-1)
    area, flawless = torch.zeros_like(whole), torch.full_like(whole, region.edges == "exact", dtype=torch.bool)
    for segments in chunks:
        area += corner_area(segments, misses, last, region.ties == "half")
        if region.min_fpr > 0:
            area -= corner_area(segments, misses, first)
        if region.edges == "exact":  # whose widths are not whole numbers, and may add up to a little less than 1
            inside = (segments.misses_before < misses) & (segments.misses_after > segments.misses_before)
            flawless &= ~(inside & (segments.alarms_before > first)).any(-1)
    share = (area / whole).clamp(0, 1)
    share = share.masked_fill(flawless & (share > 1 - 1e-10), 1)
    if region.scale == "area":
        return share * whole / (positives * negatives).squeeze(-1)
    if region.scale == "mcclish":
        diagonal = Segments(0 * positives, positives, negatives, 0 * negatives)
        chance = (corner_area(diagonal, misses, last) - corner_area(diagonal, misses, first)) / whole
        return (1 + (share - chance) / (1 - chance)) / 2
    return share


def tally_value(positives: Tensor, negatives: Tensor, region: Region) -> Tensor:
    """Return the scaled area from the weights that each class has at each distinct score."""
    return region_value([segments_of(positives, negatives)], positives.sum(-1), negatives.sum(-1), region)


def value_range(positives: Tensor, negatives: Tensor, region: Region) -> tuple[Tensor, Tensor]:
    """Return the values of the worst and the best possible curves, given the total of each class."""
    zero = torch.zeros_like(positives)
    ends = torch.stack([negatives, zero])[:, None]
    curves = Segments(zero.expand(2, 1), positives.expand(2, 1), ends, ends)
    worst, best = region_value([curves], positives.expand(2), negatives.expand(2), region)
    return worst, best


def chance_value(positives: Tensor, negatives: Tensor, region: Region) -> Tensor:
    """Return the value of the diagonal, given the total of each class."""
    return tally_value(positives[None], negatives[None], replace(region, ties="polygon"))


def signed_value(value: Tensor, positives: Tensor, negatives: Tensor, region: Region) -> Tensor:
    """If the curve has no area in the region, subtract how far both limits must be loosened for it to touch."""
    if value > value_range(positives.sum(), negatives.sum(), region)[0]:
        return value
    total_positives, total_negatives = positives.sum().item(), negatives.sum().item()
    misses, _, alarms = region.counts(total_positives, total_negatives)
    curve = segments_of(positives, negatives)
    too_many_misses = (curve.misses_before - misses) / total_positives
    too_many_alarms = (curve.alarms_before - alarms) / total_negatives
    rise, fall = positives / total_positives, negatives / total_negatives
    # Along a segment the larger excess is smallest where the two are equal.
    along = ((too_many_alarms - too_many_misses) / (rise + fall).clamp_min(1e-300)).clamp(0, 1)
    distance = torch.maximum(too_many_misses + along * rise, too_many_alarms - along * fall).min().clamp_min(0)
    # The distance moves in whole samples, so models often tie on it. The full AUC decides between those.
    return value - distance - 1e-4 * (1 - tally_value(positives, negatives, Region(0, 1, edges="exact")))
