"""Weightings that select samples: all of them, the hardest, or by the negatives alone."""

from fractions import Fraction

import torch
from torch import Tensor

from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.functional._region import Region, typed_decimal
from lightning_tpauc.losses._base import RunFacts
from lightning_tpauc.losses._batch import Batch
from lightning_tpauc.losses._weighting import Weighting


class RegionOption:
    """Limits that are given to a constructor, or else taken from the mixin."""

    def __init__(self, min_tpr: float | None, max_fpr: float | None, widening: float = 1.0) -> None:
        self._limits, self._widening = (min_tpr, max_fpr), typed_decimal(widening)
        self._region: Region | None = None
        Region(0 if min_tpr is None else min_tpr, 1 if max_fpr is None else max_fpr)  # checks those that are given
        self.adopt(RunFacts())

    def adopt(self, facts: RunFacts) -> None:
        """Fill in the limits that were not given."""
        min_tpr = facts.min_tpr if self._limits[0] is None else self._limits[0]
        max_fpr = facts.max_fpr if self._limits[1] is None else self._limits[1]
        if min_tpr is not None and max_fpr is not None:
            region = Region(min_tpr, max_fpr)
            self._region = region
            # Small integers, so that counts are floored exactly and on the device.
            shares = (min(share * self._widening, Fraction(1)) for share in (region.alpha, region.beta))
            self._ratios = [share.limit_denominator(10**6).as_integer_ratio() for share in shares]

    def ratios(self) -> list[tuple[int, int]]:
        """Return α and β, each as a numerator and a denominator."""
        if self._region is None:
            raise ValueError("This objective needs `min_tpr` and `max_fpr`. Pass them, or use it through `TPAUCMixin`.")
        return self._ratios

    def shares(self) -> list[float]:
        """Return α and β."""
        return [numerator / denominator for numerator, denominator in self.ratios()]


class UniformWeighting(Weighting):
    """Gives every sample the weight 1, which makes the loss a surrogate of the full AUC.

    Examples:
        >>> from lightning_tpauc.losses import TPAUCLoss
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> TPAUCLoss(UniformWeighting(), surrogate="logistic")(preds, target)
        tensor(0.6931)
    """

    def weigh(self, batch: Batch) -> Tensor:
        return torch.ones_like(batch.preds)


class HardestWeighting(Weighting):
    """Keeps only the hardest samples of each batch: the lowest-scoring positives and highest-scoring negatives.

    This is the hard selection of Yang et al. (ICML 2021). Of n₊ positives it keeps ⌊(1 - min_tpr) n₊⌋, and of n₋
    negatives ⌊max_fpr · n₋⌋. The loss is the mean over their pairs. At least one sample of each class is kept, so that
    the model still learns from small batches.

    Args:
        min_tpr: The lowest true positive rate that counts. 0 keeps every positive. By default it comes from
            ``TPAUCMixin``.
        max_fpr: The highest false positive rate that counts. By default it comes from ``TPAUCMixin``.
        widening: Multiplies ``1 - min_tpr`` and ``max_fpr``. Above 1, the model also learns from samples near the
            region's edges, and overfits less.

    Examples:
        >>> from lightning_tpauc.losses import TPAUCLoss
        >>> TPAUCLoss(HardestWeighting(min_tpr=0.5, max_fpr=0.5))(torch.zeros(4), torch.tensor([1, 1, 0, 0]))
        tensor(1.)
    """

    needs_global_batch = True

    def __init__(self, min_tpr: float | None = None, max_fpr: float | None = None, *, widening: float = 1.0) -> None:
        super().__init__()
        self.widening = check_positive("widening", widening)
        self._region = RegionOption(min_tpr, max_fpr, self.widening)

    def _adopt(self, facts: RunFacts) -> None:
        self._region.adopt(facts)

    def weigh(self, batch: Batch) -> Tensor:
        order = (batch.preds.detach() * (batch.classes[0] - batch.classes[1])).argsort(stable=True)
        weights = torch.zeros_like(batch.preds)
        for masses, (numerator, denominator) in zip(batch.masses()[:, order], self._region.ratios(), strict=True):
            members = (masses > 0).long()
            size = members.sum()
            kept = (size * numerator // denominator).clamp_min(1)
            if batch.sample_weight is None:
                taken = members * (members.cumsum(0) <= kept)
            else:  # the same share, of the class's weight
                room = masses.sum() * kept / size.clamp_min(1) - masses.cumsum(0) + masses
                taken = members * (room / masses.clamp_min(1e-30)).clamp(0, 1)
            # Scaled by n / kept, which turns the divisor n₊n₋ into the number of selected pairs.
            weights = weights + taken * (size.to(weights.dtype) / kept)
        return torch.zeros_like(weights).scatter(0, order, weights)


class OneWayWeighting(Weighting):
    """Weighs only the negatives and gives every positive the weight 1, for the one-way partial AUC.

    Args:
        weighting: The negatives' weighting.

    Examples:
        >>> from lightning_tpauc import PolynomialWeighting, TPAUCLoss
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> TPAUCLoss(OneWayWeighting(PolynomialWeighting(gamma=2)))(preds, target)
        tensor(0.5000)
    """

    def __init__(self, weighting: Weighting) -> None:
        super().__init__()
        self.weighting = weighting
        self.needs_global_batch = weighting.needs_global_batch

    def weigh(self, batch: Batch) -> Tensor:
        return batch.classes[0] + batch.classes[1] * self.weighting.weigh(batch)

    def _weigh_up_to_scale(self, batch: Batch) -> Tensor:
        return batch.classes[0] + batch.classes[1] * self.weighting._weigh_up_to_scale(batch)
