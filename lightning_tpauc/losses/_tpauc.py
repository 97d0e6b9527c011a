"""The weighted pairwise objective, which takes linear time with the square surrogate.

At usual batch sizes the time goes to dispatching operations, and at large ones to new memory. This spares both.
With g = hardness + (margin - 1) / 2, a pair's loss is (gᵢ + gⱼ)², and the risk is the dot product of one class's
moments (Σw, √2 Σwg, Σwg²) with the other's in reverse.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning_tpauc._internals import is_in_torch_func
from lightning_tpauc._ranks import world_size
from lightning_tpauc.losses._base import BinaryObjective
from lightning_tpauc.losses._batch import Batch, divisor_floor
from lightning_tpauc.losses._surrogates import SquareSurrogate, Surrogate, SurrogateName, make_surrogate
from lightning_tpauc.losses._weighting import (
    ExponentialWeighting,
    PolynomialWeighting,
    UniformWeighting,
    Weighting,
    relative_weights,
)

_ROOT_TWO = math.sqrt(2)
_SAFE_LOGIT, _SAFE_LOG_WEIGHT = 60, 20  # below which a hardness and a weight are far from float32's end


def _weights(loss: Any, batch: Batch, hardness_logits: Tensor, hardness: Tensor) -> Tensor:
    weighting = loss.weighting
    if isinstance(weighting, PolynomialWeighting) and hardness.is_cpu and not batch.distributed and hardness.numel():
        # Looking costs no wait here, and while nothing is near underflow a plain power is several times quicker.
        exponent = 1 / (weighting.gamma - 1)
        if -hardness_logits.min().item() < min(_SAFE_LOGIT, _SAFE_LOG_WEIGHT / exponent):
            if exponent == 0.5:
                return hardness.sqrt()
            return hardness.log().mul_(exponent).exp_()
    if loss.normalize_weights:
        return relative_weights(weighting._log_from_logits(hardness_logits), batch)
    return weighting._from_logits(hardness_logits, hardness)


class SquareRisk(torch.autograd.Function):
    """``SquareRisk.apply(batch.preds, batch, loss)`` equals ``loss._general_risk(batch)``."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, batch: Batch, loss: Any) -> Tensor:
        classes, margin = batch.classes, loss.surrogate.margin
        positive, negative = classes.unbind()
        hardness_logits = (negative - positive).mul_(logits)
        hardness = hardness_logits.sigmoid()
        gaps = hardness if margin == 1 else hardness + (margin - 1) / 2
        weights = _weights(loss, batch, hardness_logits, hardness)
        terms = classes * weights
        sums = [] if loss.normalize_weights else [classes.sum(-1)]  # the first sum gives the divisors
        totals = batch.total(torch.stack([*sums, terms.sum(-1), terms.mul_(gaps).sum(-1), terms.mul_(gaps).sum(-1)]))
        divisors = totals[0].clamp_min(divisor_floor(logits.dtype))
        moments = totals[-3:] / divisors
        moments[1].mul_(_ROOT_TWO)
        opposite = moments.flip(0, 1)
        risk = (moments * opposite).sum((0, 1)).mul_(0.5)
        ctx.save_for_backward(logits, opposite.div_(divisors), divisors, risk)
        ctx.terms, ctx.batch, ctx.loss = (positive, negative, hardness, weights, gaps), batch, loss
        return risk

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (logits, slopes, divisors, risk), batch, loss = ctx.saved_tensors, ctx.batch, ctx.loss
        if torch.is_grad_enabled():  # the gradient is to be differentiated in turn, so it needs a real graph
            return torch.autograd.grad(loss._general_risk(batch), logits, upstream, create_graph=True)[0], None, None
        if loss.normalize_weights and not loss.detach_weights:
            slopes = torch.cat([slopes[:1] - risk / divisors * (divisors > divisor_floor(risk.dtype)), slopes[1:]])
        slopes = slopes * upstream
        if batch.distributed:  # DDP averages the ranks
            slopes *= world_size(batch.process_group)
        positive, negative, hardness, weights, gaps = ctx.terms
        slopes[1].mul_(_ROOT_TWO)
        slopes[:, 0].neg_()  # since a positive's hardness falls as its logit rises
        of_positives, of_negatives = slopes[int(loss.detach_weights) :].unsqueeze(-1).unbind(1)
        *constant, linear, quadratic = (of_positives * positive).addcmul_(of_negatives, negative).unbind()
        middle = linear.addcmul_(quadratic, gaps)
        if constant:
            constant[0].addcmul_(middle, gaps)
        gradient = middle.addcmul_(quadratic, gaps).mul_(weights).mul_(hardness)
        if constant:
            gradient.addcmul_(constant[0], loss.weighting._log_slope(hardness, weights))
        return gradient.addcmul_(gradient, hardness, value=-1), None, None


class TPAUCLoss(BinaryObjective):
    """A pairwise loss for the two-way partial AUC that gives more weight to hard positives and hard negatives.

    This is the weighted risk of Yang et al., "When All We Need is a Piece of the Pie" (ICML 2021). The sum runs over
    the n₊ positives i and the n₋ negatives j. f is a sample's predicted probability, ψ is the ``weighting`` and ℓ is
    the ``surrogate``:

        1 / (n₊ n₋) · Σᵢ Σⱼ ψ(1 − fᵢ) ψ(fⱼ) ℓ(fᵢ − fⱼ)

    With no options this is the paper's formula, which has a trivial minimum where all scores are 0 or 1. To train,
    start with another loss, and detach and normalise the weights, as ``make_objective("tpauc")`` does. A batch that
    lacks a class gives 0.

    Args:
        weighting: The function ψ that turns a sample's hardness into its weight. By default
            ``PolynomialWeighting(gamma=11)``.
        surrogate: The loss ℓ of one pair. ``"square"``, ``"exponential"``, ``"hinge"`` and ``"squared_hinge"`` act on
            probabilities, as does a plain function; ``"logistic"`` and ``"scaled_sigmoid"`` act on logits.
        margin: The margin of the square, hinge and squared hinge surrogates.
        detach_weights: Let no gradient flow through the weights.
        normalize_weights: Scale the weights to a mean of 1 in each class.

    Examples:
        >>> loss = TPAUCLoss(PolynomialWeighting(gamma=3))
        >>> loss(torch.zeros(4), torch.tensor([1, 0, 0, 0]))
        tensor(0.5000)
    """

    takes_weights = True

    def __init__(
        self,
        weighting: Weighting | None = None,
        *,
        surrogate: SurrogateName | Surrogate | Callable[[Tensor], Tensor] = "square",
        margin: float = 1.0,
        detach_weights: bool = False,
        normalize_weights: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if weighting is not None and not isinstance(weighting, Weighting):
            raise TypeError(
                f"`weighting` must be a weighting such as `PolynomialWeighting(gamma=11)`, got {weighting!r}. "
                "Wrap a function in `CustomWeighting`."
            )
        self.weighting = PolynomialWeighting(gamma=11) if weighting is None else weighting
        self.surrogate = make_surrogate(surrogate, margin)
        self.detach_weights = detach_weights
        self.normalize_weights = normalize_weights

    def _takes_label_axis(self) -> bool:
        is_ours = type(self) in (TPAUCLoss, SquareAUCLoss) and type(self.surrogate) is SquareSurrogate
        return is_ours and type(self.weighting) in (PolynomialWeighting, ExponentialWeighting, UniformWeighting)

    def _has_closed_form(self, batch: Batch) -> bool:
        # A compiler fuses the general path by itself, and torch.func needs plain operations.
        if torch.compiler.is_compiling() or is_in_torch_func():
            return False
        known = (PolynomialWeighting,) if self.normalize_weights else (PolynomialWeighting, ExponentialWeighting)
        plain = self.from_logits and batch.sample_weight is None
        return plain and type(self.surrogate) is SquareSurrogate and type(self.weighting) in known

    def risk(self, batch: Batch) -> Tensor:
        if self._has_closed_form(batch):
            return SquareRisk.apply(batch.preds, batch, self)
        return self._general_risk(batch)

    def _general_risk(self, batch: Batch) -> Tensor:
        weighting, surrogate = self.weighting, self.surrogate
        if weighting.needs_global_batch or surrogate.needs_global_batch:
            batch = batch.gathered()
        if self.normalize_weights:
            weigh = weighting._weigh_up_to_scale
        else:
            weigh = weighting.weigh
        weights, masses = weigh(batch.detached() if self.detach_weights else batch), batch.masses()
        weights = masses * (weights.detach() if self.detach_weights else weights)
        divisors = batch.total((weights if self.normalize_weights else masses).sum(-1))
        positives, negatives = divisors.clamp_min(divisor_floor(weights.dtype))
        return surrogate._pair_sum(batch, weights) / positives / negatives


class SquareAUCLoss(TPAUCLoss):
    """A square loss for the full AUC (SqAUC).

    It is the mean of (margin - (fᵢ - fⱼ))² over all pairs of a positive's probability fᵢ and a negative's probability
    fⱼ.

    Args:
        margin: The gap that a positive's probability should have over a negative's.

    Examples:
        >>> import torch
        >>> preds, target = torch.zeros(4), torch.tensor([1, 0, 0, 0])
        >>> SquareAUCLoss()(preds, target)
        tensor(1.)
    """

    def __init__(self, margin: float = 1.0, **kwargs: Any) -> None:
        super().__init__(weighting=UniformWeighting(), margin=margin, **kwargs)
