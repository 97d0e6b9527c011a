"""The weightings that pick out the hard samples, smoothly or exactly."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from lightning_tpauc.functional._checks import check_positive
from lightning_tpauc.functional._distributed import global_max
from lightning_tpauc.functional._region import Region, typed_decimal
from lightning_tpauc.functional._theory import derivative, integral_of_inverse, inverse, is_continuous
from lightning_tpauc.losses._base import RunFacts, options_text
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
    if batch.distributed:
        largest = global_max(largest, batch.process_group)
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
    if order:
        return [function, *_derivatives(derivative(function), order - 1)]
    return [function]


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
        if self._penalty is None:
            return super().penalty(weight)
        return self._penalty(weight)


class RegionOption:
    """Limits that are given to a constructor, or else taken from the mixin."""

    def __init__(self, min_tpr: float | None, max_fpr: float | None, widening: float = 1.0) -> None:
        self._limits, self._widening = (min_tpr, max_fpr), typed_decimal(widening)
        self._region: Region | None = None
        Region(0 if min_tpr is None else min_tpr, 1 if max_fpr is None else max_fpr)  # checks those that are given
        self.adopt(RunFacts())

    def adopt(self, facts: RunFacts) -> None:
        """Fill in the limits that were not given."""
        if self._limits[0] is None:
            min_tpr = facts.min_tpr
        else:
            min_tpr = self._limits[0]
        if self._limits[1] is None:
            max_fpr = facts.max_fpr
        else:
            max_fpr = self._limits[1]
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
