"""The one place where scores become results."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lightning_tpauc.functional import (
    IGNORED,
    Comparison,
    Edges,
    OperatingPoint,
    Region,
    Samples,
    Scale,
    Tally,
    Ties,
    binary_value,
    check_resampling,
    compare_two_way_partial_auc,
    find_operating_points,
    rates_at,
    read_binary,
    spread_groups,
    tally,
    two_way_partial_auc_interval,
)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What a set of scores achieves in a region. Each result is worked out when it is first asked for."""

    samples: Samples
    region: Region
    threshold: float | None
    _resampling: dict[str, Any]

    @cached_property
    def tally(self) -> Tally:
        """The weight of each class at each distinct score."""
        return tally(self.samples)

    @cached_property
    def counts(self) -> tuple[float, float]:
        """The positives and the negatives, or their total weights."""
        labels, weights = self.samples.counted()[1:]
        sides = (labels == 1, labels != 1)
        positives, negatives = ((side if weights is None else weights[side].double()).sum().item() for side in sides)
        return positives, negatives

    @cached_property
    def tpauc(self) -> float:
        """The two-way partial AUC. It is NaN, with a warning, if the samples are too few for the region."""
        return binary_value(self.samples, self.region).item()

    @cached_property
    def signed(self) -> float:
        """The same, less how far the curve misses the region if it does."""
        return binary_value(self.samples, self.region, signed=True).item()

    def _options(self) -> dict[str, Any]:
        return vars(self.region) | self._resampling | {"sample_weight": self.samples.weights, "ignore_index": IGNORED}

    @cached_property
    def _interval(self) -> tuple[float, float, list[str]]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            _, low, high = two_way_partial_auc_interval(*self.samples[:2], **self._options())
        return low.item(), high.item(), [str(warning.message) for warning in caught]

    @property
    def low(self) -> float:
        """The lower end of the value's confidence interval."""
        return self._interval[0]

    @property
    def high(self) -> float:
        """Its upper end."""
        return self._interval[1]

    @property
    def cautions(self) -> list[str]:
        """Why the interval may not be reliable, if there is a reason."""
        return self._interval[2]

    @cached_property
    def operating_point(self) -> OperatingPoint | None:
        """The threshold that clears both limits by the widest margin on these samples, with its rates, or None."""
        return find_operating_points(self.samples, self.region).safest

    @cached_property
    def at_threshold(self) -> OperatingPoint | None:
        """The rates of the threshold that was given, if one was."""
        return None if self.threshold is None else rates_at(self.samples, self.threshold)

    def versus(self, other: "Evaluation") -> Comparison:
        """Compare with another model's scores of the same samples, by the paired bootstrap."""
        if not self.samples.labels.equal(other.samples.labels) or self.region != other.region:
            raise ValueError("Two evaluations can be compared only on the same samples, in one order and one region.")
        options = {name: value for name, value in self._options().items() if name != "method"}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The interval may be")  # which the cautions of each say
            return compare_two_way_partial_auc(self.samples.scores, *other.samples[:2], **options)

    def __repr__(self) -> str:
        caution = f", cautions={self.cautions}" * bool(self.cautions)
        return f"Evaluation(tpauc={self.tpauc:.4f}, low={self.low:.4f}, high={self.high:.4f}{caution})"


def evaluate(
    preds: Any,
    target: Any,
    *,
    min_tpr: float,
    max_fpr: float,
    groups: Any = None,
    threshold: float | None = None,
    sample_weight: Any = None,
    edges: Edges | None = None,
    scale: Scale = "region",
    ties: Ties = "polygon",
    min_fpr: float = 0.0,
    ignore_index: int | None = None,
    confidence: float = 0.95,
    method: str = "bootstrap",
    resamples: int = 2000,
    seed: int = 0,
) -> Evaluation:
    """Evaluate a binary model's scores. Options that are not listed are those of ``two_way_partial_auc_interval``.

    Args:
        groups: A name for each sample, such as its patient. Samples of one group are resampled together.
        threshold: A threshold to judge, such as one that was chosen on other samples.
        edges: By default ``"floor"``, or ``"exact"`` with sample weights.

    Example:
        >>> result = evaluate([0.9, 0.8, 0.6, 0.3, 0.7, 0.5, 0.4, 0.2], [1] * 4 + [0] * 4, min_tpr=0.5, max_fpr=0.5)
        >>> result.tpauc, result.operating_point.threshold
        (0.25, 0.6)
    """
    region = Region(min_tpr, max_fpr, min_fpr, edges or ("floor" if sample_weight is None else "exact"), scale, ties)
    if sample_weight is not None:
        region.require_exact_edges()
    check_resampling(confidence, resamples)
    scores, labels, weights = read_binary(preds, target, sample_weight, ignore_index)
    groups = None if groups is None else spread_groups(groups, len(target), len(scores))
    options = {"groups": groups, "confidence": confidence, "method": method, "resamples": resamples, "seed": seed}
    return Evaluation(Samples(scores.clone(), labels, weights), region, threshold, options)
