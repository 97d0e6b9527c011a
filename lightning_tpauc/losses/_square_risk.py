"""The square surrogate's risk from logits, with its gradient in closed form.

At usual batch sizes the time goes to dispatching operations and not to arithmetic, so this uses as few as it can.
With g = hardness + (margin - 1) / 2, a pair's loss is (gᵢ + gⱼ)², and the risk is the dot product of one class's
moments (Σw, √2 Σwg, Σwg²) with the other's in reverse.
"""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_tpauc._ranks import world_size
from lightning_tpauc.losses._batch import Batch, divisor_floor
from lightning_tpauc.losses._weighting import relative_weights

_ROOT_TWO = math.sqrt(2)


class SquareRisk(torch.autograd.Function):
    """``SquareRisk.apply(batch.preds, batch, loss)`` equals ``loss._general_risk(batch)``."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, batch: Batch, loss: Any) -> Tensor:
        classes, margin = batch.classes, loss.surrogate.margin
        positive, negative = classes.unbind()
        signs = negative - positive
        hardness_logits = logits * signs
        hardness = hardness_logits.sigmoid()
        gaps = hardness if margin == 1 else hardness + (margin - 1) / 2
        if loss.normalize_weights:
            weights = relative_weights(loss.weighting._log_from_logits(hardness_logits), batch)
        else:
            weights = loss.weighting._from_logits(hardness_logits, hardness)
        weighted = classes * weights
        first = weighted * gaps
        terms = [classes, weighted, first, first * gaps]  # of which the first that is sent gives the divisors
        totals = batch.total(torch.stack([term.sum(1) for term in terms[int(loss.normalize_weights) :]]))
        divisors = totals[0].clamp_min(divisor_floor(logits.dtype))
        moments = totals[-3:] / divisors
        moments[1].mul_(_ROOT_TWO)
        opposite = moments.flip(0, 1)
        risk = (moments * opposite).sum().mul_(0.5)
        ctx.save_for_backward(logits, opposite.div_(divisors), divisors, risk)
        ctx.ranks = world_size() if batch.distributed else 1  # which the backward pass's thread could not find out
        ctx.terms, ctx.batch, ctx.loss = (positive, negative, signs, hardness, weights, gaps), batch, loss
        return risk

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (logits, slopes, divisors, risk), batch, loss = ctx.saved_tensors, ctx.batch, ctx.loss
        if torch.is_grad_enabled():  # the gradient is to be differentiated in turn, so it needs a real graph
            return torch.autograd.grad(loss._general_risk(batch), logits, upstream, create_graph=True)[0], None, None
        if loss.normalize_weights and not loss.detach_weights:
            slopes = torch.cat([slopes[:1] - risk / divisors * (divisors > divisor_floor(risk.dtype)), slopes[1:]])
        slopes = slopes * (upstream * ctx.ranks if batch.distributed else upstream)  # DDP averages the ranks
        positive, negative, signs, hardness, weights, gaps = ctx.terms
        constant, linear, quadratic = (slopes[:, :1] * positive).addcmul_(slopes[:, 1:], negative).unbind()
        middle = linear.mul_(_ROOT_TWO).addcmul_(quadratic, gaps)
        gradient = middle.addcmul(quadratic, gaps).mul_(weights).mul_(hardness)
        if not loss.detach_weights:
            gradient.addcmul_(constant.addcmul_(middle, gaps), loss.weighting._log_slope(hardness, weights))
        return gradient.mul_(signs.addcmul(signs, hardness, value=-1)), None, None
