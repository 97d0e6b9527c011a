"""SOTA-s and SOPA-s (Zhu et al., "When AUC meets DRO", ICML 2022)."""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.functional._pairs import tiles
from lightning_tpauc.losses._stateful import PerSampleObjective


def _log_mean_exp(values: Tensor) -> Tensor:
    return values.logsumexp(-1) - math.log(values.shape[-1])


class SOTAsLoss(PerSampleObjective):
    """SOTA-s: a squared hinge loss that focuses on the hardest pairs through soft maxima.

    It takes a soft maximum over the negatives j and then over the positives i, where f is a sample's probability:

        τ log meanᵢ (meanⱼ exp(Lᵢⱼ / λ))^(λ / τ)        Lᵢⱼ = max(m − fᵢ + fⱼ, 0)²

    The returned loss is this formula on the batch. In training, the gradient takes both means from moving averages,
    kept in log space so that a small λ does not overflow. Any ordinary optimiser will do.

    Args:
        negative_temperature: The temperature λ of the soft maximum over the negatives. The lower it is, the more the
            hardest negatives count.
        positive_temperature: The temperature τ, which does the same for the positives.
        margin: m in the formula: the gap that a positive's probability should have over a negative's.
        update_rate: The weight of the new value in each moving average.

    Examples:
        >>> SOTAsLoss()(torch.zeros(3), torch.tensor([1, 0, 0]), index=torch.arange(3))
        tensor(1.)
    """

    def __init__(
        self,
        negative_temperature: float = 0.5,
        positive_temperature: float = 1.0,
        *,
        margin: float = 1.0,
        update_rate: float = 0.9,
        **kwargs: Any,
    ) -> None:
        super().__init__(tables={"log_inner": -math.inf}, scalars={"log_outer": -math.inf}, **kwargs)
        self.negative_temperature = check_positive("negative_temperature", negative_temperature)
        self.positive_temperature = positive_temperature
        if positive_temperature != math.inf:
            check_positive("positive_temperature", positive_temperature)
        self.margin = check_positive("margin", margin)
        self.update_rate = check_positive("update_rate", update_rate)
        if update_rate > 1:
            raise ValueError(f"`update_rate` must be at most 1, got {update_rate}.")

    def _hinges(self, positives: Tensor, negatives: Tensor) -> Tensor:
        return (negatives + (self.margin - positives)[:, None]).relu_()

    @torch.no_grad()
    def _log_inner_means(self, positives: Tensor, negatives: Tensor) -> Tensor:
        return torch.cat(
            [
                _log_mean_exp(self._hinges(positives[rows], negatives).square_().div_(self.negative_temperature))
                for rows in tiles(len(positives), len(negatives))
            ]
        )

    def _log_moving_average(self, old: Tensor, new: Tensor) -> Tensor:
        if self.update_rate == 1:
            return new
        return torch.logaddexp(old + math.log1p(-self.update_rate), new + math.log(self.update_rate))

    def _loss(self, positives: Tensor, negatives: Tensor, of_batch: Tensor, inner: Tensor, outer: Tensor) -> Tensor:
        """Return the batch's objective, with the gradient that the log means ``inner`` and ``outer`` give it."""
        ratio = self.negative_temperature / self.positive_temperature
        if ratio == 0:
            value = self.negative_temperature * of_batch.mean()
        else:
            value = self.positive_temperature * _log_mean_exp(ratio * of_batch)
        with torch.no_grad():
            log_row_weights = ((ratio - 1) * inner - outer).to(positives.dtype)
            for_positives, for_negatives = torch.empty_like(positives), torch.zeros_like(negatives)
            for rows in tiles(len(positives), len(negatives)):
                hinges = self._hinges(positives[rows], negatives)
                slopes = log_row_weights[rows, None].addcmul(hinges, hinges, value=1 / self.negative_temperature)
                slopes.exp_().mul_(hinges)
                for_positives[rows] = slopes.sum(1)
                for_negatives += slopes.sum(0)
        linear = ((negatives * for_negatives).sum() - (positives * for_positives).sum()) * 2
        return value + (linear - linear.detach()) / (len(positives) * len(negatives))

    def _log_outer_mean(self, log_inner: Tensor) -> Tensor:
        return _log_mean_exp(log_inner * (self.negative_temperature / self.positive_temperature))

    def _step(self, positives: Tensor, negatives: Tensor, index: Tensor) -> Tensor:
        of_batch = self._log_inner_means(positives, negatives)
        inner = self._log_moving_average(self.state["log_inner"][index], of_batch)
        self._store("log_inner", index, inner)
        outer = self._log_outer_mean(inner)
        if self.positive_temperature != math.inf:  # else the outer mean is exactly 1
            outer = self.state["log_outer"] = self._log_moving_average(self.state["log_outer"], outer)
        return self._loss(positives, negatives, of_batch, inner, outer)

    def _evaluate(self, positives: Tensor, negatives: Tensor) -> Tensor:
        inner = self._log_inner_means(positives, negatives)
        return self._loss(positives, negatives, inner, inner, self._log_outer_mean(inner))


class SOPAsLoss(SOTAsLoss):
    """SOPA-s: the one-way case of ``SOTAsLoss``, in which every positive counts equally.

    This corresponds to an infinite ``positive_temperature``.

    Args:
        negative_temperature: The temperature λ of the soft maximum over the negatives. The lower it is, the more the
            hardest negatives count.

    Examples:
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> loss = SOPAsLoss()(preds, target, index=torch.arange(4))  # the samples' places in the training set
    """

    def __init__(self, negative_temperature: float = 0.5, **kwargs: Any) -> None:
        super().__init__(negative_temperature=negative_temperature, positive_temperature=math.inf, **kwargs)
