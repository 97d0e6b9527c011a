"""The square surrogate's risk from logits, with its gradient in closed form.

At usual batch sizes the time goes to dispatching operations, and at large ones to new memory. This spares both.
With g = hardness + (margin - 1) / 2, a pair's loss is (gᵢ + gⱼ)², and the risk is the dot product of one class's
moments (Σw, √2 Σwg, Σwg²) with the other's in reverse.
"""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_tpauc._ranks import world_size
from lightning_tpauc.losses._batch import Batch, divisor_floor
from lightning_tpauc.losses._weighting import PolynomialWeighting, relative_weights

_ROOT_TWO = math.sqrt(2)
_SAFE_LOGIT, _SAFE_LOG_WEIGHT = 60, 20  # below which a hardness and a weight are far from float32's end


def _weights(loss: Any, batch: Batch, hardness_logits: Tensor, hardness: Tensor) -> Tensor:
    weighting = loss.weighting
    if isinstance(weighting, PolynomialWeighting) and hardness.is_cpu and not batch.distributed and hardness.numel():
        # Looking costs no wait here, and while nothing is near underflow a plain power is several times quicker.
        exponent = 1 / (weighting.gamma - 1)
        if -hardness_logits.min().item() < min(_SAFE_LOGIT, _SAFE_LOG_WEIGHT / exponent):
            return hardness.sqrt() if exponent == 0.5 else hardness.log().mul_(exponent).exp_()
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
