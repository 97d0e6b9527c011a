"""The paper's three risks, the condition of Proposition 2 and the rate of Theorem 2, with their calculus."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._area import two_way_partial_auc
from lightning_tpauc.functional._devices import float64_device
from lightning_tpauc.functional._inputs import read_binary
from lightning_tpauc.functional._pairs import square_pair_sum, tiled_pair_sum, tiles
from lightning_tpauc.functional._region import Region

Elementwise = Callable[[Tensor], Tensor]

_ONE_AS_BITS = 0x3FF0000000000000


def derivative(function: Elementwise) -> Elementwise:
    """Return the derivative of an elementwise function. It works in ``no_grad`` and ``inference_mode`` too."""

    def slope(x: Tensor) -> Tensor:
        tracked = x.requires_grad and torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            point = x if tracked else x.detach().clone().requires_grad_()
            value = function(point)
            if not value.requires_grad:
                return torch.zeros_like(x)
            return torch.autograd.grad(value.sum(), point, create_graph=tracked, materialize_grads=True)[0]

    return slope


class _Inverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, function: Elementwise) -> Tensor:
        # Bisecting the bits of a float64 gives full relative precision, however near 0 the root is.
        bits = torch.zeros_like(y, dtype=torch.int64)
        for bit in reversed(range(62)):
            trial = (bits + (1 << bit)).clamp_max(_ONE_AS_BITS)
            bits = torch.where(function(trial.view(torch.float64)) < y, trial, bits)
        root = bits.view(torch.float64).to(y.dtype, copy=True)
        ctx.function = function
        ctx.save_for_backward(root)
        return root

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (root,) = ctx.saved_tensors
        inside = (root > 0) & (root < 1)
        slope = derivative(ctx.function)(torch.where(inside, root, 0.5))
        inside = inside & (slope > torch.finfo(slope.dtype).tiny)
        return torch.where(inside, upstream / torch.where(inside, slope, 1.0), 0.0), None


def inverse(function: Elementwise, y: Tensor) -> Tensor:
    """Return the x in [0, 1] at which a rising ``function`` reaches ``y``, or the nearer end if it never does."""
    return _Inverse.apply(y.to(float64_device(y.device)), function).to(y.device)


class _IntegralOfInverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, function: Elementwise) -> Tensor:
        ctx.function = function
        ctx.save_for_backward(y)
        root = inverse(function, y.double())
        nodes, weights = (torch.from_numpy(part).to(y.device) for part in np.polynomial.legendre.leggauss(96))
        nodes = (nodes + 1) / 2
        # Young's identity needs one inverse, not one at each node. x = root * s⁴ tames an infinite slope at 0.
        integral = root * (function(root[..., None] * nodes**4) * 2 * nodes**3 * weights).sum(-1)
        return (y * root - integral).to(y.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream * inverse(ctx.function, ctx.saved_tensors[0]), None


def integral_of_inverse(function: Elementwise, y: Tensor) -> Tensor:
    """Return the integral from 0 to ``y`` of the inverse of a rising ``function``."""
    return _IntegralOfInverse.apply(y.to(float64_device(y.device)), function).to(y.device)


def is_continuous(function: Elementwise, grid: Tensor) -> bool:
    """Say whether ``function`` is finite on ``grid`` and shows no jump between its points."""
    left, right = grid[:-1], grid[1:]
    at_left, at_right = function(left), function(right)
    first_change = (at_right - at_left).abs()
    for _ in range(12):  # a smooth change shrinks with its interval, and a jump does not
        middle = (left + right) / 2
        at_middle = function(middle)
        go_left = (at_middle - at_left).abs() > (at_right - at_middle).abs()
        right, at_right = torch.where(go_left, middle, right), torch.where(go_left, at_middle, at_right)
        left, at_left = torch.where(go_left, left, middle), torch.where(go_left, at_left, at_middle)
    return bool(((at_right - at_left).abs() <= 0.05 * first_change + 1e-5 * (1 + at_left.abs())).all())


class Risks(NamedTuple):
    """The weighted risk, the surrogate risk of the hardest pairs, and their 0-1 risk."""

    weighted: Tensor
    hard: Tensor
    zero_one: Tensor


class BoundCondition(NamedTuple):
    """ρ_p and ξ_q at each p, and whether ρ_p >= ξ_q at any of them."""

    p: Tensor
    rho: Tensor
    xi: Tensor
    holds: bool


def _hardest_first(preds: object, target: object, region: Region, from_logits: bool) -> tuple[Tensor, Tensor, int, int]:
    """Return each class's probabilities from the hardest to the easiest, and how many of each are in the region."""
    scores, labels, _ = read_binary(preds, target)
    if from_logits:
        scores = scores.double().sigmoid()
    else:
        scores = scores.double()
    if ((scores < 0) | (scores > 1)).any():
        raise ValueError("With `from_logits=False`, `preds` must be probabilities from 0 to 1.")
    positives, negatives = scores[labels == 1].sort().values, scores[labels != 1].sort(descending=True).values
    if shortage := region.shortage(len(positives), len(negatives)):
        raise ValueError(f"The risks are undefined: {shortage}.")
    hard_positives, _, hard_negatives = region.counts(len(positives), len(negatives))
    return positives, negatives, int(hard_positives), int(hard_negatives)


def tpauc_risks(
    preds: Any,
    target: Any,
    *,
    min_tpr: float,
    max_fpr: float,
    weighting: Elementwise,
    surrogate: Elementwise | None = None,
    from_logits: bool = True,
) -> Risks:
    """Return the three risks (average losses over pairs) that Yang et al. (ICML 2021) plot.

    Each pair is one positive and one negative. ``weighted`` is the surrogate loss of all pairs, weighted by
    ``weighting``. ``hard`` is the surrogate loss of the pairs of the a lowest-scoring positives and the b
    highest-scoring negatives, as in ``two_way_partial_auc``. ``zero_one`` counts the errors in the order of those
    pairs.

    All three are divided by the number of all pairs, n₊n₋, because the weighted risk can bound the other two only if
    they share a divisor. Multiply by n₊n₋/(ab) to turn ``hard`` into a mean over its pairs, and ``zero_one`` into 1 -
    TPAUC.

    Args:
        preds: Logits or probabilities.
        target: The true labels of the samples.
        min_tpr: The lowest true positive rate that counts.
        max_fpr: The highest false positive rate that counts.
        weighting: The function that turns a sample's hardness into its weight, such as
            ``PolynomialWeighting(gamma=11)``. Hardness is 1 minus the probability for a positive, and the probability
            for a negative. The paper calls this function ψ.
        surrogate: The loss of a pair, as a function of t, the positive's probability minus the negative's. The paper
            calls it ℓ. The default is (1 - t)², which takes O(n) time.
        from_logits: Whether ``preds`` are logits or probabilities.

    Examples:
        >>> risks = tpauc_risks([0.4, 0.9, 0.6, 0.1], [1, 1, 0, 0], min_tpr=0.5, max_fpr=0.5,
        ...                     weighting=lambda hardness: hardness**0.1, from_logits=False)
        >>> [round(risk.item(), 3) for risk in risks]
        [0.516, 0.36, 0.25]
    """
    positives, negatives, a, b = _hardest_first(preds, target, Region(min_tpr, max_fpr), from_logits)
    scores, pairs = torch.cat([positives, negatives]), len(positives) * len(negatives)

    def risk(of_positives: Tensor, of_negatives: Tensor) -> Tensor:
        weights = torch.block_diag(of_positives, of_negatives).double()
        if surrogate is None:
            total = square_pair_sum(scores, weights, 1.0)
        else:
            total = tiled_pair_sum(scores, weights, surrogate)
        return total / pairs

    return Risks(
        risk(weighting(1 - positives), weighting(negatives)),
        risk(torch.arange(len(positives)) < a, torch.arange(len(negatives)) < b),
        (1 - two_way_partial_auc(preds, target, min_tpr=min_tpr, max_fpr=max_fpr).cpu()) * a * b / pairs,
    )


def upper_bound_condition(
    preds: Any,
    target: Any,
    *,
    min_tpr: float,
    max_fpr: float,
    weighting: Elementwise,
    surrogate: Elementwise | None = None,
    from_logits: bool = True,
    p: Tensor | None = None,
) -> BoundCondition:
    """Check a sufficient condition for ``weighted >= hard`` in ``tpauc_risks`` (Proposition 2 of Yang et al.).

    The condition holds if ρ_p >= ξ_q for any of the exponents p. Here I₁ is the set of pairs of a hard positive and a
    hard negative, I₂ is the set of all other pairs, v is a pair's weight, ℓ is its loss, q = -p / (1 - p), and the
    norms are power means:

        ρ_p = ‖v‖ₚ on I₂ / ‖1 − v‖₂ on I₁        ξ_q = |I₁| / |I₂| · ‖ℓ‖₂ on I₁ / ‖ℓ‖_q on I₂

    The authors print ξ with the two index sets exchanged; docs/explanation/method.md derives this form.
    It takes O(n₊n₋) time.

    Args:
        preds: Logits or probabilities.
        target: The true labels of the samples.
        min_tpr: The lowest true positive rate that counts.
        max_fpr: The highest false positive rate that counts.
        weighting: The function that turns a sample's hardness into its weight, as in ``tpauc_risks``.
        surrogate: The loss ℓ of a pair, as in ``tpauc_risks``.
        from_logits: Whether ``preds`` are logits.
        p: The exponents to try, strictly between 0 and 1. By default 0.05, 0.10 and so on to 0.95.

    Examples:
        >>> from lightning_tpauc import PolynomialWeighting
        >>> target = torch.arange(200) % 2
        >>> preds = torch.linspace(-1, 1, 200) + target
        >>> found = upper_bound_condition(preds, target, min_tpr=0.7, max_fpr=0.3, weighting=PolynomialWeighting())
    """
    positives, negatives, a, b = _hardest_first(preds, target, Region(min_tpr, max_fpr), from_logits)
    if p is None:
        p = torch.arange(1, 20, dtype=torch.float64) / 20
    else:
        p = p.cpu().double().reshape(-1)
    hard_pairs, other_pairs = a * b, len(positives) * len(negatives) - a * b
    if not ((p > 0) & (p < 1)).all() or other_pairs == 0:
        raise ValueError("Each `p` must lie strictly between 0 and 1, and the region must leave some pairs out.")
    q = -p / (1 - p)
    lost_weight = hard_loss = other_weight = torch.zeros(())
    log_other_loss = torch.full_like(q, -torch.inf)  # in log space, since q is far below zero as p nears 1
    for rows in tiles(len(positives), len(negatives) * len(p)):
        differences = positives[rows, None] - negatives
        if surrogate is None:
            loss = (1 - differences).square()
        else:
            loss = surrogate(differences)
        weight = weighting(1 - positives[rows, None]) * weighting(negatives)
        hard = (torch.arange(len(positives))[rows, None] < a) & (torch.arange(len(negatives)) < b)
        lost_weight = lost_weight + (1 - weight[hard]).square().sum()
        hard_loss = hard_loss + loss[hard].square().sum()
        other_weight = other_weight + (weight[~hard][:, None] ** p).sum(0)
        log_other_loss = torch.logaddexp(log_other_loss, (loss[~hard][:, None].log() * q).logsumexp(0))
    rho = (other_weight / other_pairs) ** (1 / p) / (lost_weight / hard_pairs).sqrt()
    other_loss = ((log_other_loss - math.log(other_pairs)) / q).exp()
    xi = hard_pairs / other_pairs * (hard_loss / hard_pairs).sqrt() / other_loss
    return BoundCondition(p, rho, xi, bool((rho >= xi).any()))


def excess_risk_rate(vc_dimension: float, positives: int, negatives: int) -> float:
    """Return √(VC/n₊) + √(VC/n₋), the rate at which the excess risk shrinks in Theorem 2 of Yang et al.

    The theorem's constant and logarithmic factors are unknown, so the result is not a bound.

    Args:
        vc_dimension: VC, the Vapnik-Chervonenkis dimension of the class of models.
        positives: n₊, the number of positives in the training set.
        negatives: n₋, the number of negatives in the training set.

    Examples:
        >>> excess_risk_rate(4, positives=100, negatives=1600)
        0.25
    """
    if min(vc_dimension, positives, negatives) <= 0:
        raise ValueError("`vc_dimension`, `positives` and `negatives` must all be above 0.")
    return math.sqrt(vc_dimension / positives) + math.sqrt(vc_dimension / negatives)
