"""What the scores of many labels achieve: each label's own evaluation, and their mean."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor
from typing_extensions import Self

from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._guarantee import Flaw, Guarantee
from lightning_tpauc.functional._bundles import Problem
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.functional._macro import macro_estimate
from lightning_tpauc.functional._significance import resampled_test
from lightning_tpauc.functional._statistics import Comparison, Estimate


@dataclass(frozen=True, eq=False, repr=False)
class LabelFindings:
    """``MultilabelEvaluation`` adds the ways of showing them."""

    labels: dict[str, Evaluation]
    regions: Regions
    measured: Tensor  # a mask of the shape (rows, labels)
    row_units: Tensor  # each row's number among the independent units

    @property
    def _first(self) -> Evaluation:
        return next(iter(self.labels.values()))

    @property
    def confidence(self) -> float:
        """The confidence level of every interval, and of the guarantees."""
        return self._first.confidence

    @property
    def aggregate(self) -> str | None:
        """How the scores of each group were joined, "max" or "mean", or None if they were not."""
        return self._first.aggregate

    @property
    def sample_name(self) -> str:
        return self._first.sample_name

    @property
    def chose_model(self) -> bool | None:
        return self._first.chose_model

    @property
    def any_positive(self) -> Tensor:
        """A mask of the rows that are positive for at least one label."""
        positive = torch.zeros_like(self.measured)
        for place, each in enumerate(self.labels.values()):
            positive[self.measured[:, place], place] = each.rows.samples.labels == 1
        return positive.any(1)

    @cached_property
    def left_out(self) -> list[str]:
        """The labels that the mean leaves out: those that you named, and those that are too rare for their region."""
        return [name for name, each in self.labels.items() if each.shortage or not self.regions.counts_in_mean(name)]

    @cached_property
    def _in_mean(self) -> dict[str, Evaluation]:
        return {name: each for name, each in self.labels.items() if name not in self.left_out}

    @property
    def shortage(self) -> str | None:
        """A message that says what is missing if no label is left for the mean, or else None."""
        return None if self._in_mean else "no label that counts has enough positives and negatives for its region"

    @property
    def tpauc(self) -> float:
        """The mean two-way partial AUC over the labels, in which every label counts equally."""
        return math.nan if self.shortage else fmean(each.tpauc for each in self._in_mean.values())

    @property
    def signed(self) -> float:
        """The mean of the labels' signed two-way partial AUCs."""
        return math.nan if self.shortage else fmean(each.signed for each in self._in_mean.values())

    @cached_property
    def _estimate(self) -> Estimate:
        parts = []
        for place, (name, each) in enumerate(self.labels.items()):
            if name in self._in_mean:
                units = self.row_units[self.measured[:, place]][each.rows.samples.counts_mask()]
                units = units.unique() if each.aggregate else units
                parts.append(Problem(each.scores.counted, units, each.region))
        _, confidence, resamples, seed = self._first.scores.resampling
        return macro_estimate(parts, [each.tpauc for each in self._in_mean.values()], confidence, resamples, seed)

    @property
    def low(self) -> float:
        """The lower end of the mean's confidence interval, for which whole rows or groups are resampled."""
        return self._estimate.interval.low.item()

    @property
    def high(self) -> float:
        """The upper end of the mean's confidence interval."""
        return self._estimate.interval.high.item()

    def _with_each(self, change: Callable[[str, Evaluation], Evaluation]) -> Self:
        return replace(self, labels={name: change(name, each) for name, each in self.labels.items()})

    def deploying(self, deployed: Mapping[str, Guarantee], calibrations: Mapping[str, Calibration]) -> Self:
        """Return the same evaluation at a run's thresholds."""
        return self._with_each(lambda name, each: each.deploying(deployed[name], calibrations.get(name)))

    def of_samples(self, name: str, chose_model: bool | None) -> Self:
        """Return the same evaluation, told which samples it is of."""
        return self._with_each(lambda _, each: each.of_samples(name, chose_model))

    def with_flaw(self, flaw: Flaw | None) -> Self:
        """Return the same evaluation, told why its samples can certify nothing, if that is so."""
        return self._with_each(lambda _, each: each.with_flaw(flaw))

    @cached_property
    def rows(self) -> Self:
        """The evaluation of the individual rows before ``aggregate`` joined them, or else this same evaluation."""
        return self._with_each(lambda _, each: each.rows) if self.aggregate else self

    def versus(self, other: "LabelFindings") -> Comparison:
        """Compare this model's mean with another model's mean on the same samples, by the paired bootstrap."""
        is_same = (
            isinstance(other, LabelFindings) and self.regions == other.regions and self.measured.equal(other.measured)
        )
        if not is_same or not self.row_units.equal(other.row_units):
            raise ValueError("Two evaluations can be compared only with the same labels, regions, samples and groups.")
        for name, each in self.labels.items():
            each.check_same_samples(other.labels[name])
        if self._first.scores.resampling != other._first.scores.resampling:
            raise ValueError("Evaluate both models with the same `confidence`, `resamples` and `seed`.")
        difference = torch.tensor(self.tpauc - other.tpauc, dtype=torch.float64)
        if self.shortage:
            return Comparison(difference, difference, difference, difference)
        # One seed gives both the same resamples.
        return Comparison(difference, *resampled_test(self._estimate.draws - other._estimate.draws, self.confidence))
