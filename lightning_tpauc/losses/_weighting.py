"""Smooth weightings ψ of a sample's hardness, and their dual penalties φ (Yang et al., ICML 2021)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from lightning_tpauc.functional._calculus import derivative, integral_of_inverse, inverse, is_continuous
from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.functional._distributed import global_max
from lightning_tpauc.losses._base import options_text
from lightning_tpauc.losses._batch import Batch, divisor_floor

_NO_WEIGHT = -1e30  # as a logarithm


class Weighting(nn.Module, ABC):
    """The base class of weightings, which decide how much each sample counts in a loss. Implement ``weigh``.

    Examples:
        >>> from lightning_tpauc.losses import TPAUCLoss
        >>> class Halves(Weighting):
        ...     def weigh(self, batch):
        ...         return torch.full_like(batch.preds, 0.5)
        >>> TPAUCLoss(Halves())(torch.zeros(4), torch.tensor([1, 0, 0, 0]))
        tensor(0.2500)
    """

    needs_global_batch: bool = False
    """Whether a sample's weight depends on the other samples."""

    @abstractmethod
    def weigh(self, batch: Batch) -> Tensor:
        """Return a weight for each sample."""

    def _weigh_up_to_scale(self, batch: Batch) -> Tensor:
        """Return the weights times any factor for each class, for a loss that normalises them."""
        return self.weigh(batch)

    def extra_repr(self) -> str:
        return options_text(self)


def relative_weights(log_weights: Tensor, batch: Batch) -> Tensor:
    """Return weights whose largest is 1 in each class. Their own values underflow when all scores drift one way."""
    members = batch.masses() > 0
    candidates = pad(torch.where(members, log_weights.detach(), _NO_WEIGHT), (0, 1), value=_NO_WEIGHT)
    largest = candidates.amax(-1, keepdim=True)
    largest = global_max(largest, batch.process_group) if batch.distributed else largest
    shift = torch.where(members[0], largest[0], torch.where(members[1], largest[1], log_weights.detach()))
    return (log_weights - shift).exp()


class Calibration(NamedTuple):
    """Which conditions of Definition 1 (on φ) and Definition 2 (on ψ) hold."""

    penalty_smooth: bool
    penalty_increasing: bool
    penalty_convex: bool
    penalty_third_derivative_positive: bool
    weighting_in_unit_range: bool
    weighting_smooth: bool
    weighting_increasing: bool
    weighting_concave: bool


class SmoothWeighting(Weighting):
    """The base class of weightings that are a smooth function ψ of a sample's hardness t.

    Hardness is 1 minus the predicted probability for a positive, and the predicted probability for a negative. Yang et
    al. (ICML 2021) pair each ψ with a penalty φ on the weight v, such that ψ(t) = argmax over v in [0, 1] of vt - φ(v).
    Calling the module gives ψ, and ``penalty`` gives φ.

    Examples:
        >>> class Root(SmoothWeighting):
        ...     def forward(self, hardness):
        ...         return hardness.sqrt()
        >>> Root().calibration().weighting_concave
        True
    """

    @abstractmethod
    def forward(self, hardness: Tensor) -> Tensor:
        """Return the weight ψ(t) for each hardness t."""

    def penalty(self, weight: Tensor) -> Tensor:
        """Return the penalty φ of each weight: the integral of ψ's inverse from 0 (Proposition 1b of the paper)."""
        return integral_of_inverse(self, weight)

    def weigh(self, batch: Batch) -> Tensor:
        return self(batch.hardness())

    def _log_weigh(self, batch: Batch) -> Tensor:
        weights = self.weigh(batch)
        return weights.clamp_min(divisor_floor(weights.dtype) ** 2).log()

    def _weigh_up_to_scale(self, batch: Batch) -> Tensor:
        return relative_weights(self._log_weigh(batch), batch)

    def calibration(self) -> Calibration:
        """Check numerically whether φ and ψ meet the conditions of Definitions 1 and 2 of Yang et al.

        The check uses a grid inside ψ's domain and range, so it is evidence and not a proof.
        """
        hardness = torch.linspace(0.01, 0.99, 99, dtype=torch.float64)
        with torch.no_grad():
            values = self(torch.linspace(0, 1, 101, dtype=torch.float64))
            weights = torch.lerp(values.min(), values.max(), hardness)
            psi, phi = _derivatives(self, 2), _derivatives(self.penalty, 3)
            return Calibration(
                all(is_continuous(function, weights) for function in phi),
                bool((phi[1](weights) > 0).all()),
                bool((phi[2](weights) > 0).all()),
                bool((phi[3](weights) > 0).all()),
                bool(((values >= 0) & (values <= 1)).all()),
                all(is_continuous(function, hardness) for function in psi),
                bool((psi[1](hardness) > 0).all()),
                bool((psi[2](hardness) < 0).all()),
            )


def _derivatives(function: Callable[[Tensor], Tensor], order: int) -> list[Callable[[Tensor], Tensor]]:
    return [function, *_derivatives(derivative(function), order - 1)] if order else [function]


class PolynomialWeighting(SmoothWeighting):
    """Weighs each sample by a power of its hardness t: ψ(t) = t^(1 / (γ - 1)), where γ is ``gamma``.

    The matching penalty is φ(v) = v^γ / γ. ``SmoothWeighting`` explains hardness and the penalty.

    Args:
        gamma: The γ of Yang et al. (ICML 2021). Above 2 the weighting is concave, as the paper asks; between 1 and 2 it
            is convex.

    Examples:
        >>> PolynomialWeighting(gamma=3)(torch.tensor([0.0, 0.25, 1.0]))
        tensor([0.0000, 0.5000, 1.0000])
    """

    def __init__(self, gamma: float = 11.0) -> None:
        super().__init__()
        self.gamma = check_positive("gamma", gamma)
        if gamma <= 1:
            raise ValueError(
                f"`gamma` is the paper's γ and must be above 1, got {gamma}. If {gamma} is the exponent, as in the "
                f"authors' code, use gamma={1 + 1 / gamma:g}."
            )

    def forward(self, hardness: Tensor) -> Tensor:
        # The slope at 0 is infinite, so 0 is kept out of the power.
        positive = hardness > 0
        return torch.where(positive, hardness, 1.0) ** (1 / (self.gamma - 1)) * positive

    def penalty(self, weight: Tensor) -> Tensor:
        return weight**self.gamma / self.gamma

    def weigh(self, batch: Batch) -> Tensor:
        if not batch.from_logits:
            return super().weigh(batch)
        return self._from_logits(batch.hardness_logits())

    def _log_weigh(self, batch: Batch) -> Tensor:
        if not batch.from_logits or type(self).weigh is not PolynomialWeighting.weigh:
            return super()._log_weigh(batch)
        return self._log_from_logits(batch.hardness_logits())

    def _log_from_logits(self, hardness_logits: Tensor) -> Tensor:
        return logsigmoid(hardness_logits).mul(1 / (self.gamma - 1))  # which has no infinite slope

    def _from_logits(self, hardness_logits: Tensor, hardness: Tensor | None = None) -> Tensor:
        return self._log_from_logits(hardness_logits).exp_()

    def _log_slope(self, hardness: Tensor, weights: Tensor) -> Tensor:
        """Return t ψ'(t)."""
        return weights * (1 / (self.gamma - 1))


class ExponentialWeighting(SmoothWeighting):
    """Weighs each sample by ψ(t) = 1 - exp(-γt), where t is its hardness and γ is ``gamma``.

    The matching penalty is φ(v) = ((1 - v)(log(1 - v) - 1) + 1) / γ. ``SmoothWeighting`` explains hardness and the
    penalty.

    Args:
        gamma: The γ of Yang et al. (ICML 2021). The larger it is, the more evenly samples are weighed.

    Examples:
        >>> ExponentialWeighting(gamma=10)(torch.tensor([0.0, 0.1]))
        tensor([0.0000, 0.6321])
    """

    def __init__(self, gamma: float = 10.0) -> None:
        super().__init__()
        self.gamma = check_positive("gamma", gamma)

    def forward(self, hardness: Tensor) -> Tensor:
        # expm1 is precise for small values, but its gradient rounds to 0 for large ones.
        exponent = -self.gamma * hardness
        return torch.where(exponent > -1, -exponent.expm1(), 1 - exponent.exp())

    def penalty(self, weight: Tensor) -> Tensor:
        return (torch.special.xlog1py(1 - weight, -weight) + weight) / self.gamma

    def _from_logits(self, hardness_logits: Tensor, hardness: Tensor) -> Tensor:
        return (hardness * -self.gamma).expm1_().neg_()

    def _log_slope(self, hardness: Tensor, weights: Tensor) -> Tensor:
        """Return t ψ'(t)."""
        exponent = hardness * self.gamma
        return exponent * (-exponent).exp_()


class CustomWeighting(SmoothWeighting):
    """A smooth weighting made from your own weight function ψ or your own penalty φ.

    Give exactly one of the two. The other is found numerically, with gradients (Proposition 1 of Yang et al.).
    ``SmoothWeighting`` explains how they are related.

    Args:
        weighting: ψ, a rising elementwise function of hardness in [0, 1].
        penalty: φ, a strictly convex elementwise function of a weight in [0, 1].

    Examples:
        >>> CustomWeighting(penalty=lambda v: v**3 / 3)(torch.tensor([0.25]))
        tensor([0.5000])
    """

    def __init__(self, weighting: Callable | None = None, *, penalty: Callable | None = None) -> None:
        super().__init__()
        if (weighting is None) == (penalty is None):
            raise ValueError("Give exactly one of `weighting` (ψ) and `penalty` (φ). The other is derived from it.")
        self._weighting, self._penalty = weighting, penalty

    def forward(self, hardness: Tensor) -> Tensor:
        if self._weighting is None:
            return inverse(derivative(self.penalty), hardness)
        # Concave weightings tend to have an infinite slope at 0, so no gradient flows from there.
        at_zero = hardness < torch.finfo(hardness.dtype).tiny
        weights = self._weighting(torch.where(at_zero, hardness.detach(), hardness))
        return torch.where(at_zero, weights.detach(), weights)

    def penalty(self, weight: Tensor) -> Tensor:
        return super().penalty(weight) if self._penalty is None else self._penalty(weight)
