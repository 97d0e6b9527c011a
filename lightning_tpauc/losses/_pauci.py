"""PAUCI (Shao et al., NeurIPS 2022)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.losses._base import BinaryObjective, RunFacts, RunningState
from lightning_tpauc.losses._batch import Batch, divisor_floor
from lightning_tpauc.losses._selection import RegionOption


class PAUCILoss(BinaryObjective):
    """PAUCI: the square loss of the hardest pairs as a minimax problem over single samples, which takes O(n) time.

        min over a, b, s, s′, max over γ of  s + mean₊ r(P − s) / α + s′ + mean₋ r(N − s′) / β − γ²

    Here α = 1 - ``min_tpr`` and β = ``max_fpr``, and mean₊ and mean₋ run over the positives and the negatives. For
    probabilities f, P = (f - a)² - 2(1 + γ)f, N = (f - b)² + 2(1 + γ)f and r(x) = softplus(κx)/κ. Each training call
    takes one projected step in the five variables, so the model needs only an ordinary optimiser. The returned loss
    uses the variables from before the step, and can be negative.

    Args:
        min_tpr: The lowest true positive rate that counts. By default it comes from ``TPAUCMixin``.
        max_fpr: The highest false positive rate that counts. By default it comes from ``TPAUCMixin``.
        sharpness: κ in the formula. The larger it is, the closer r(x) is to max(x, 0).
        step_size: The step size for updating the five variables.

    Examples:
        >>> PAUCILoss(min_tpr=0.5, max_fpr=0.5)(torch.zeros(2), torch.tensor([1, 0]))
        tensor(1.3863)
    """

    takes_weights = True

    def __init__(
        self,
        min_tpr: float | None = None,
        max_fpr: float | None = None,
        *,
        sharpness: float = 2.0,
        step_size: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._region = RegionOption(min_tpr, max_fpr)
        self.sharpness, self.step_size = check_positive("sharpness", sharpness), check_positive("step_size", step_size)
        self.state = RunningState(variables=torch.tensor([0.5, 0.5, -1.0, 1.0, 0.0]))  # a, b, s, s' and γ

    def _adopt(self, facts: RunFacts) -> None:
        super()._adopt(facts)
        self._region.adopt(facts)

    def risk(self, batch: Batch) -> Tensor:
        alpha, beta = self._region.shares()
        variables = self.state["variables"].to(batch.preds)
        scores, masses, gamma = batch.probabilities(), batch.masses(), variables[4]
        offsets, signed = scores - variables[:2, None], torch.stack([-scores, scores])
        excess = offsets.square() + 2 * (1 + gamma) * signed - variables[2:4, None]
        selected = (self.sharpness * excess.detach()).sigmoid()
        terms = [
            torch.ones_like(excess),
            softplus(excess, self.sharpness),
            selected,
            selected * offsets,
            selected * signed,
        ]
        sizes, *sums = batch.total((torch.stack(terms) * masses).sum(2))
        divisors = torch.stack([sizes[0] * alpha, sizes[1] * beta]).clamp_min(divisor_floor(scores.dtype))
        values, *slopes = (total / divisors for total in sums)
        has_pairs = sizes.min() > 0
        if self.training:
            stepped = self._stepped(variables, *(slope.detach() for slope in slopes))
            self.state["variables"] = torch.where(has_pairs & stepped.isfinite().all(), stepped, variables)
        return (variables[2:4].sum() + values.sum() - gamma.square()) * has_pairs

    def _stepped(self, variables: Tensor, selected: Tensor, offsets: Tensor, signed: Tensor) -> Tensor:
        a, b = (variables[:2] + self.step_size * 2 * offsets).clamp(0, 1)
        s, s_prime = variables[2:4] - self.step_size * (1 - selected)
        gamma = variables[4] + self.step_size * 2 * (signed.sum() - variables[4])
        gamma = gamma.clamp_max(1).maximum(-a).maximum(b - 1)
        return torch.stack([a, b, s.clamp(-4, 1), s_prime.clamp(0, 5), gamma])
