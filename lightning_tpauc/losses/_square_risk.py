"""The square surrogate's risk from logits, with its gradient in closed form.

At usual batch sizes the time goes to dispatching operations and not to arithmetic, so this uses as few as it can.
With g = hardness + (margin - 1) / 2, a pair's loss is (gᵢ + gⱼ)², and the risk is the dot product of one class's
moments (Σw, √2 Σwg, Σwg²) with the other's in reverse.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_tpauc.functional._distributed import world_size
from lightning_tpauc.losses._batch import Batch, divisor_floor

_ROOT_TWO = math.sqrt(2)
_CHUNK = 1 << 16  # samples at a time on the CPU, so that the temporaries stay in its cache


def _pieces(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    if tensors[0].shape[-1] <= _CHUNK or not tensors[0].is_cpu:
        return [tensors]
    return list(zip(*(tensor.split(_CHUNK, -1) for tensor in tensors), strict=True))


class _Terms(NamedTuple):
    signs: Tensor
    hardness: Tensor
    weights: Tensor
    gaps: Tensor


def _terms(logits: Tensor, classes: Tensor, loss: Any) -> _Terms:
    positive, negative = classes.unbind()
    signs = negative - positive
    hardness_logits = logits * signs
    hardness = hardness_logits.sigmoid()
    margin = loss.surrogate.margin
    gaps = hardness if margin == 1 else hardness + (margin - 1) / 2
    return _Terms(signs, hardness, loss.weighting._from_logits(hardness_logits, hardness), gaps)


class SquareRisk(torch.autograd.Function):
    """``SquareRisk.apply(batch.preds, batch, loss)`` equals ``loss._general_risk(batch)``."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, batch: Batch, loss: Any) -> Tensor:
        pieces, sums = [], []
        for piece, classes in _pieces(logits, batch.classes):
            terms = _terms(piece, classes, loss)
            weighted = classes * terms.weights
            first = weighted * terms.gaps
            sums.append(torch.stack([classes, weighted, first, first * terms.gaps]).sum(2))
            pieces.append(terms)
        totals = batch.total(sums[0] if len(sums) == 1 else torch.stack(sums).sum(0))
        divisors = totals[int(loss.normalize_weights)].clamp_min(divisor_floor(logits.dtype))
        moments = totals[1:] / divisors
        moments[1].mul_(_ROOT_TWO)
        opposite = moments.flip(0, 1)
        risk = (moments * opposite).sum().mul_(0.5)
        ctx.save_for_backward(logits, opposite.div_(divisors), divisors, risk)
        ctx.pieces, ctx.batch, ctx.loss = pieces, batch, loss
        return risk

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (logits, slopes, divisors, risk), batch, loss = ctx.saved_tensors, ctx.batch, ctx.loss
        if torch.is_grad_enabled():  # the gradient is to be differentiated in turn, so it needs a real graph
            return torch.autograd.grad(loss._general_risk(batch), logits, upstream, create_graph=True)[0], None, None
        if loss.normalize_weights and not loss.detach_weights:
            slopes = torch.cat([slopes[:1] - risk / divisors * (divisors > divisor_floor(risk.dtype)), slopes[1:]])
        slopes = slopes * (upstream * world_size() if batch.distributed else upstream)  # DDP averages the ranks
        of_positives, of_negatives = slopes[:, :1], slopes[:, 1:]
        gradients = []
        for (classes,), (signs, hardness, weights, gaps) in zip(_pieces(batch.classes), ctx.pieces, strict=True):
            positive, negative = classes.unbind()
            constant, linear, quadratic = (of_positives * positive).addcmul_(of_negatives, negative).unbind()
            middle = linear.mul_(_ROOT_TWO).addcmul_(quadratic, gaps)
            gradient = middle.addcmul(quadratic, gaps).mul_(weights).mul_(hardness)
            if not loss.detach_weights:
                gradient.addcmul_(constant.addcmul_(middle, gaps), loss.weighting._log_slope(hardness, weights))
            gradients.append(gradient.mul_(signs.addcmul(signs, hardness, value=-1)))
        return gradients[0] if len(gradients) == 1 else torch.cat(gradients), None, None
