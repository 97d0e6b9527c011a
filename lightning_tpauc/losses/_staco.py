"""STACO (Zhou et al., TMLR 2025)."""

from typing import Any

import torch
from torch import Tensor

from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.functional._pairs import hinge_pair_sum, hinge_sums
from lightning_tpauc.losses._base import RunFacts
from lightning_tpauc.losses._selection import RegionOption
from lightning_tpauc.losses._stateful import PerSampleObjective


def _top_share_weights(scores: Tensor, share: float) -> Tensor:
    """Return the weights whose sum against any rising function of ``scores`` is its mean over the top ``share``."""
    places = scores.argsort(descending=True).argsort().to(scores.dtype)
    size = share * len(scores)
    return (size - places).clamp(0, 1) / size


class STACOLoss(PerSampleObjective):
    """STACO: the squared hinge loss over the hardest pairs of the whole training set.

    The loss is a nested conditional value at risk (CVaR), which is a mean over the worst share of losses. Below, fᵢ is
    a positive's probability, fⱼ is a negative's, α = 1 - ``min_tpr`` and β = ``max_fpr``:

        min over s, s′, max over y in [0, 1] of  s′ + meanᵢ yᵢ (gᵢ − s′) / α
        gᵢ = sᵢ + meanⱼ max(Lᵢⱼ − sᵢ, 0) / β        Lᵢⱼ = max(m − fᵢ + fⱼ, 0)²

    Each training call takes one step in s, s' and y, so the model needs only an ordinary optimiser. The value is then
    that of the saddle function, which can be negative. In eval mode it is the exact nested CVaR of the batch.

    Args:
        min_tpr: The lowest true positive rate that counts. By default it comes from ``TPAUCMixin``.
        max_fpr: The highest false positive rate that counts. By default it comes from ``TPAUCMixin``.
        margin: m in the formula: the gap that a positive's probability should have over a negative's.
        step_size: The step size for updating s, s' and y.

    Examples:
        >>> STACOLoss(min_tpr=0.5, max_fpr=0.5).eval()(torch.zeros(4), torch.tensor([1, 1, 0, 0]))
        tensor(0.2500)
    """

    def __init__(
        self,
        min_tpr: float | None = None,
        max_fpr: float | None = None,
        *,
        margin: float = 0.5,
        step_size: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(tables={"threshold": 0.0, "selection": 1.0}, scalars={"outer_threshold": 0.0}, **kwargs)
        self._region = RegionOption(min_tpr, max_fpr)
        self.margin = check_positive("margin", margin)
        self.step_size = check_positive("step_size", step_size)

    def _adopt(self, facts: RunFacts) -> None:
        super()._adopt(facts)
        self._region.adopt(facts)

    def _step(self, positives: Tensor, negatives: Tensor, index: Tensor) -> Tensor:
        alpha, beta = self._region.shares()
        threshold, outer = self.state["threshold"][index].to(positives.dtype), self.state["outer_threshold"]
        # L > s exactly where a negative passes f - m + √s, so one sort replaces the matrix of pairs.
        root = threshold.sqrt()
        uniform = torch.full_like(negatives, 1 / len(negatives))
        passed, first, second = hinge_sums(positives - self.margin + root, negatives, uniform)
        inner = threshold + (second + 2 * root * first) / beta
        with torch.no_grad():
            selection = (self.state["selection"][index] + self.step_size * (inner - outer) / alpha).clamp(0, 1)
            slope = selection / alpha * (1 - passed / beta)
            self._store("selection", index, selection)
            self._store("threshold", index, (threshold - self.step_size * slope).clamp_min(0))
            self.state["outer_threshold"] = outer - self.step_size * (1 - selection.mean() / alpha)
        return outer + (selection * (inner - outer)).mean() / alpha

    def _evaluate(self, positives: Tensor, negatives: Tensor) -> Tensor:
        alpha, beta = self._region.shares()
        weights = torch.block_diag(_top_share_weights(-positives, alpha), _top_share_weights(negatives, beta))
        return hinge_pair_sum(torch.cat([positives, negatives]), weights, self.margin, power=2)
