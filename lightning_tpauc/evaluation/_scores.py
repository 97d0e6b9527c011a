"""One model's scores of some samples, and all that they show before any threshold is chosen."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.evaluation._guarantee import Flaw
from lightning_tpauc.functional._area import binary_value
from lightning_tpauc.functional._certificate import Certifier, most_errors, risk_of_each
from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._operating_point import find_operating_points, flagged
from lightning_tpauc.functional._ranking import Tally, tally
from lightning_tpauc.functional._rates import Rate, effective_sizes, shares_at
from lightning_tpauc.functional._region import Region
from lightning_tpauc.functional._statistics import Estimate, estimate_of, unit_influence
from lightning_tpauc.functional._units import positive_units, read_units


class Resampling(NamedTuple):
    """How intervals are made."""

    method: Any
    confidence: float
    resamples: int
    seed: int


class Rates(NamedTuple):
    """What "positive if score >= threshold" does: three rates with their intervals, and four counts or weights."""

    threshold: float
    tpr: Rate
    fpr: Rate
    precision: Rate
    true_positives: float
    false_negatives: float
    false_positives: float
    true_negatives: float


@dataclass(frozen=True, eq=False)
class Scores:
    """Samples as they were given, ignored ones included. Each result is worked out once, when it is asked for."""

    given: Samples
    groups: np.ndarray | None
    region: Region
    resampling: Resampling
    index: Any = None  # that of pandas inputs
    flaw: Flaw | None = None  # why they can certify nothing
    shared_by: int = 1  # labels, whose guarantees are to hold together
    certified_by: np.ndarray | None = None  # each sample's subgroup, if a guarantee is to hold in every one

    @cached_property
    def counted(self) -> Samples:
        return self.given.counted()

    @cached_property
    def units(self) -> Tensor:
        return read_units(self.groups, self.given, len(self.given.scores))

    @cached_property
    def tally(self) -> Tally:
        return tally(self.counted)

    def total(self, members: Tensor) -> float:
        """Return the number or the weight of some of the counted samples."""
        if self.given.weights is None:
            return int(members.sum())
        weights = self.given.weights[self.given.counts_mask()].double()
        return (weights if weights.sum().isfinite() else self.counted.weights)[members].sum().item()  # type: ignore[index]

    @cached_property
    def counts(self) -> tuple[float, float]:
        return self.total(self.counted.labels == 1), self.total(self.counted.labels != 1)

    @cached_property
    def value(self) -> float:
        return binary_value(self.given, self.region).item()

    @cached_property
    def signed(self) -> float:
        return binary_value(self.given, self.region, signed=True).item()

    @cached_property
    def estimate(self) -> Estimate:
        return estimate_of(self.counted, self.units, self.region, *self.resampling)

    @cached_property
    def unit_influence(self) -> Tensor:
        """Each unit's first-order share of the value's error."""
        return unit_influence(self.counted, self.units, self.region)

    @cached_property
    def positive_units(self) -> Tensor:
        """A mask of the units that hold a positive."""
        return positive_units(self.counted, self.units)

    @cached_property
    def sizes(self) -> tuple[float, float]:
        """What each class is worth in independent samples."""
        return effective_sizes(self.counted, self.units)

    @cached_property
    def whole_curve(self) -> "Scores":
        return replace(self, region=Region(0, 1, edges="exact"))

    @property
    def certainty(self) -> float:
        """The confidence of this label's own guarantee, which has its share of the risk (Bonferroni)."""
        confidence = self.resampling.confidence
        if self.shared_by == 1:
            return confidence
        return 1 - (1 - confidence) / self.shared_by

    @property
    def _has_even_weights(self) -> bool:
        """Weights that are constant in each class change neither rate."""
        _, labels, weights = self.counted
        return weights is None or all(len(weights[side].unique()) <= 1 for side in (labels == 1, labels != 1))

    @cached_property
    def with_margin(self) -> float | None:
        """A threshold within the bounds, if they allow one. For unequal weights they follow the effective sizes."""
        if self.flaw or 0 in self.counts:
            return None
        if self.certifier is not None:
            safest = find_operating_points(self.counted, self.region).safest
            best = (safest and self.certifier.judge(safest.threshold)) or self.certifier.best
            return best.threshold if best and not self.certifier.is_idle(best.threshold) else None
        risk, shares = risk_of_each(self.region, self.certainty), []
        for size, limit in zip(self.sizes, (self.region.alpha, self.region.beta), strict=True):
            shares.append(1.0 if limit == 1 else float(most_errors(round(size), float(limit), risk)) / round(size))
        if min(shares) <= 0:
            return None
        point = find_operating_points(self.counted, Region(1 - shares[0], shares[1])).safest
        return point and point.threshold

    @cached_property
    def certifier(self) -> Certifier | None:
        if self.flaw or not self._has_even_weights:
            return None
        if self.certified_by is None:
            by = None
        else:
            by = self.certified_by[self.given.counts_mask().numpy()]
        return Certifier(self.counted, self.units, self.region, self.certainty, self.resampling.seed, by)

    def part(self, members: np.ndarray, seed: int) -> "Scores":
        """Return the samples of a mask or at some places, with resamples of their own."""
        kept = Samples(*(None if column is None else column[torch.from_numpy(members)] for column in self.given))  # type: ignore[arg-type]
        groups = None if self.groups is None else self.groups[members]
        return Scores(kept, groups, self.region, self.resampling._replace(seed=seed))

    def rates_at(self, threshold: float) -> Rates:
        called, positive = flagged(self.counted.scores, threshold), self.counted.labels == 1
        tpr, fpr, precision = (
            s.rate(self.resampling.confidence) for s in shares_at(self.counted, self.units, threshold)
        )
        cells = (self.total(side & decision) for side in (positive, ~positive) for decision in (called, ~called))
        return Rates(threshold, tpr, fpr, precision, *cells)

    @cached_property
    def looks_reversed(self) -> bool:
        """Whether the full AUC is below a half by over two of its standard errors under chance."""
        if 0 in self.counts:
            return False
        positives, negatives = self.sizes
        return self.whole_curve.value < 0.5 - 2 * math.sqrt((positives + negatives + 1) / (12 * positives * negatives))

    @cached_property
    def oddities(self) -> list[str]:
        """What looks wrong with the scores themselves."""
        found = []
        if self.looks_reversed:
            found.append(
                f"The scores look reversed: the full AUC is {self.whole_curve.value:.3f}, so the positives score lower "
                "than the negatives. Negate the scores, or check which label is the positive one."
            )
        if len(self.tally.scores) == 2:
            found.append(
                "The scores take only two values, so they look like 0/1 decisions, and the curve is one point. Give "
                "the probabilities or logits from before the threshold."
            )
        if len(self.tally.scores) == 1:
            found.append("Every sample has the same score, so nothing is ranked. Look for a collapsed model.")
        return found

    @cached_property
    def cautions(self) -> list[str]:
        found = self.oddities
        if shortage := self.region.shortage(*self.counts):
            return [*found, f"The two-way partial AUC is NaN: {shortage}."]
        return found if self.looks_reversed else found + self.estimate.cautions  # a wider region is not the cure then
