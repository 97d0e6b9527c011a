"""The one place where scores become results."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from typing_extensions import Self

from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.evaluation._guarantee import Guarantee, judge
from lightning_tpauc.evaluation._scores import Rates, Scores
from lightning_tpauc.evaluation._subgroups import Subgroup, subgroups_of
from lightning_tpauc.functional._certificate import CertifiedThreshold
from lightning_tpauc.functional._checks import check_share
from lightning_tpauc.functional._inputs import IGNORED, Samples
from lightning_tpauc.functional._labels import UNNAMED, Regions
from lightning_tpauc.functional._operating_point import OperatingPoint, find_operating_points, rates_at
from lightning_tpauc.functional._ranking import Tally
from lightning_tpauc.functional._rates import Rate, Screening, best_fpr, best_tpr, screening, shares_at
from lightning_tpauc.functional._region import Region
from lightning_tpauc.functional._statistics import Comparison, compare_two_way_partial_auc, p_of_chance


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """What a set of scores achieves in a region. ``Evaluation`` adds the ways of showing it."""

    scores: Scores
    threshold: float | None = None
    by: np.ndarray | None = None
    prevalence: float | None = None
    aggregate: str | None = None
    row_scores: Scores | None = None  # before they were aggregated
    deployed: Guarantee | None = None
    sample_name: str = "these samples"
    chose_model: bool | None = None
    seen: int = 0  # samples that were left out, since they shaped the model
    calibration: Calibration | None = None  # a run's, to be drawn against these samples

    @property
    def samples(self) -> Samples:
        """The scores, the labels and the weights."""
        return self.scores.given

    @property
    def region(self) -> Region:
        """The region, with ``min_tpr`` and ``max_fpr``."""
        return self.scores.region

    @property
    def regions(self) -> Regions:
        """The region, wrapped in the container that a multilabel evaluation uses."""
        return Regions({UNNAMED: self.region})

    @property
    def confidence(self) -> float:
        """The confidence level of every interval, and of the guarantee."""
        return self.scores.resampling.confidence

    @property
    def tally(self) -> Tally:
        """The weight of each class at each distinct score."""
        return self.scores.tally

    @property
    def counts(self) -> tuple[float, float]:
        """The numbers of positives and of negatives, or their total weights if the samples are weighted."""
        return self.scores.counts

    @property
    def shortage(self) -> str | None:
        """A message that says what is missing if the samples are too few for the region, or else None."""
        return self.region.shortage(*self.counts)

    @property
    def tpauc(self) -> float:
        """The two-way partial AUC. It is NaN, with a warning, if the samples are too few for the region."""
        return self.scores.value

    @property
    def signed(self) -> float:
        """The signed two-way partial AUC, which still orders models whose ROC curves miss the region.

        It equals ``tpauc``, except that if the curve misses the region, the distance by which it misses is subtracted.
        """
        return self.scores.signed

    @property
    def low(self) -> float:
        """The lower end of the confidence interval of ``tpauc``."""
        return self.scores.estimate.interval.low.item()

    @property
    def high(self) -> float:
        """The upper end of the confidence interval of ``tpauc``."""
        return self.scores.estimate.interval.high.item()

    @property
    def cautions(self) -> list[str]:
        """Messages about anything that looks wrong with the scores, or that may make the interval unreliable."""
        return self.scores.cautions

    @property
    def p_chance(self) -> float:
        """The one-sided p-value for the hypothesis that the model is no better than chance in the region."""
        return p_of_chance(self.tally, self.region, self.scores.estimate.draws)

    @property
    def auc(self) -> Rate:
        """The ordinary AUC, the area under the whole ROC curve, with its confidence interval."""
        return Rate(*map(float, self.scores.whole_curve.estimate.interval))

    def tpr_at_fpr(self, fpr: float | None = None) -> Rate:
        """Return the best TPR of a threshold whose FPR is at most ``fpr``, by default ``max_fpr``."""
        check_share("fpr", limit := self.region.max_fpr if fpr is None else fpr)
        return best_tpr(self._curve(), limit, self.scores.sizes, self.confidence)

    def fpr_at_tpr(self, tpr: float | None = None) -> Rate:
        """Return the best FPR of a threshold whose TPR is at least ``tpr``, by default ``min_tpr``."""
        check_share("tpr", limit := self.region.min_tpr if tpr is None else tpr)
        return best_fpr(self._curve(), limit, self.scores.sizes, self.confidence)

    def _curve(self) -> Tally:
        if 0 in self.counts:
            raise ValueError("A ROC curve needs both classes, but `target` lacks one.")
        return self.tally

    @cached_property
    def operating_point(self) -> OperatingPoint | None:
        """The threshold that meets both limits by the widest margin on these samples, with its rates.

        If you limit only the FPR, it is the threshold with the highest TPR. If you limit only the TPR, it is the one
        with the lowest FPR. It is None if no threshold meets the limits.
        """
        return find_operating_points(self.samples, self.region).safest

    @property
    def certified(self) -> CertifiedThreshold | None:
        """A threshold whose true TPR and FPR meet the limits at the confidence level, with bounds on both rates.

        It is None if these samples certify no threshold, as those that shaped the model never do.
        """
        if self.scores.certifier is None or self.chose_model:
            return None
        return self.scores.certifier.best

    @cached_property
    def at_threshold(self) -> OperatingPoint | None:
        """The TPR, FPR and precision at the threshold that was given, or None if none was given."""
        if self.threshold is None:
            return None
        return rates_at(self.samples, self.threshold)

    @cached_property
    def _in_use(self) -> float | None:
        if self.threshold is not None or self.deployed is not None or 0 in self.counts:
            return self.threshold
        point = self.certified or self.operating_point
        return point and point.threshold

    def rates_at(self, threshold: float) -> Rates:
        """Return any threshold's TPR, FPR and precision with their intervals, and its confusion matrix."""
        return self.scores.rates_at(threshold)

    @cached_property
    def rates(self) -> Rates | None:
        """The result of ``rates_at`` for the threshold in use, or None if there is no such threshold."""
        if self._in_use is None:
            return None
        return self.rates_at(self._in_use)

    def deploying(self, deployed: Guarantee, calibration: Calibration | None = None) -> Self:
        """Return the same evaluation at a run's threshold. If the run has none, no other takes its place."""
        return replace(self, threshold=deployed.threshold, deployed=deployed, calibration=calibration)

    def of_samples(self, name: str, chose_model: bool | None, seen: int = 0) -> Self:
        """Return the same evaluation, told which samples it is of."""
        if self.aggregate:
            name = f"{name.replace('samples', 'groups')} (each by its {self.aggregate} score)"
        return replace(self, sample_name=name, chose_model=chose_model, seen=seen)

    def judge(self, threshold: float | None) -> Guarantee:
        """Return a ``Guarantee`` that says whether these samples certify the given threshold."""
        found = judge(self.scores.certifier, threshold, self.scores.certainty)
        if self.chose_model and threshold is not None:
            has_margin = found.certified or threshold == self.scores.with_margin
            counts = found.counts
            if self.scores.certifier is None or found.blocking_subgroup is not None:
                counts = round(self.scores.sizes[0]), round(self.scores.sizes[1])
            found = Guarantee(threshold, "chosen", counts=counts, grouped=found.grouped, has_margin=has_margin)
        elif self.scores.flaw:
            found = replace(found, shortfall=self.scores.flaw)
        prevalence = None if self.prevalence is None else float(self.prevalence)
        found = replace(found, confidence=self.confidence, shared_by=self.scores.shared_by, prevalence=prevalence)
        return replace(found, samples=self.sample_name, chose_model=self.chose_model)

    @cached_property
    def guarantee(self) -> Guarantee:
        """A ``Guarantee`` that says whether these samples certify the threshold in use and, if not, why not."""
        return self.judge(self._in_use)

    @property
    def verdict(self) -> Guarantee:
        """The run's own ``Guarantee`` for a run's threshold, which no evaluation changes, and else ``guarantee``."""
        return self.deployed or self.guarantee

    @cached_property
    def at_prevalence(self) -> Screening | None:
        """The precision and the alarms per 1,000 cases at the threshold in use, if ``prevalence`` was given."""
        if self.prevalence is None or self._in_use is None:
            return None
        shares = shares_at(self.scores.counted, self.scores.units, self._in_use)
        return screening(shares, self.prevalence, self.confidence)

    @cached_property
    def subgroups(self) -> list[Subgroup]:
        """The results of each subgroup of ``by``, with its rates at the threshold in use."""
        if self.by is None:
            return []
        return subgroups_of(self.scores, self.by, self._in_use)

    @cached_property
    def rows(self) -> Self:
        """The evaluation of the individual rows before ``aggregate`` joined them, or else this same evaluation."""
        if self.row_scores is None:
            return self
        return replace(self, scores=self.row_scores, row_scores=None, aggregate=None, by=None)

    def check_same_samples(self, other: "Findings") -> None:
        """Refuse an evaluation that this one cannot be paired with."""
        ours, theirs = self.scores.index, other.scores.index
        are_aligned = ours is None or theirs is None or ours.equals(theirs)
        if not are_aligned or not self.samples.labels.equal(other.samples.labels) or self.region != other.region:
            raise ValueError("Two evaluations can be compared only on the same samples, in one order and one region.")

    def versus(self, other: "Findings") -> Comparison:
        """Compare this model with another model's evaluation of the same samples, by the paired bootstrap."""
        self.check_same_samples(other)
        options = {name: value for name, value in self.scores.resampling._asdict().items() if name != "method"}
        options |= {"groups": self.scores.groups, "sample_weight": self.samples.weights, "ignore_index": IGNORED}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The TPAUC's interval is")  # which the cautions of each say
            return compare_two_way_partial_auc(
                self.samples.scores, other.samples.scores, other.samples.labels, **vars(self.region) | options
            )
