"""The region of the ROC plane that is scored: its limits, its size in samples, and the scale of the result."""

import math
import operator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Literal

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
        divide = operator.floordiv if self.edges == "floor" else operator.truediv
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
        need_negatives = math.ceil(1 / (self.beta - typed_decimal(self.min_fpr))) if few_negatives else 1
        return (
            f"TPR >= {self.min_tpr} with FPR <= {self.max_fpr} needs at least {need_positives} positives and "
            f"{need_negatives} negatives, but there are {positives:.12g} positives and {negatives:.12g} negatives"
        )


@lru_cache(maxsize=256)
def _shares(min_tpr: str, min_fpr: str, max_fpr: str) -> tuple[Fraction, Fraction, Fraction]:
    return 1 - _fraction(min_tpr), _fraction(min_fpr), _fraction(max_fpr)


def _ratio(total: float) -> tuple[int, int]:
    return float(total).as_integer_ratio()
