"""The risk of ``_square_risk`` for the usual batch on the CPU, in NumPy, whose operations are cheaper to call."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.losses._batch import divisor_floor
from lightning_tpauc.losses._weighting import PolynomialWeighting

_CHUNK = 1 << 14  # samples at a time, so that the temporaries stay in the cache
_LARGEST_LOGIT = 80  # whose exponential still fits a float32
_LABEL_TYPES = (torch.int64, torch.float32, torch.bool, torch.int32, torch.float64, torch.uint8)


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, preds: Tensor, risk: np.ndarray, gradient: np.ndarray, rebuild: Callable[[], Tensor]
    ) -> Tensor:
        ctx.save_for_backward(preds)
        ctx.gradient, ctx.rebuild = gradient, rebuild
        return torch.from_numpy(risk)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        if torch.is_grad_enabled():  # the gradient is to be differentiated in turn, so it needs a real graph
            return (
                torch.autograd.grad(ctx.rebuild(), ctx.saved_tensors, upstream, create_graph=True)[0],
                None,
                None,
                None,
            )
        return torch.from_numpy(ctx.gradient * upstream.item()), None, None, None


def _is_plain(preds: Tensor, target: Tensor) -> bool:
    return (
        type(preds) is type(target) is Tensor
        and preds.is_cpu
        and target.is_cpu
        and preds.dtype in (torch.float32, torch.float64)
        and target.dtype in _LABEL_TYPES
        and preds.shape[1:] in ((), (1,))
        and 0 < preds.numel() == target.numel() == (target.shape or (1,))[0]
    )


def cpu_square_risk(preds: Tensor, target: Tensor, loss: Any, rebuild: Callable[[], Tensor]) -> Tensor | None:
    """Return Poly's risk, or None unless the logits are moderate and the labels 0 and 1. That checks the input."""
    weighting = loss.weighting
    if type(weighting) is not PolynomialWeighting or not _is_plain(preds, target):
        return None
    logits, labels = preds.numpy(force=True).reshape(-1), target.numpy(force=True).reshape(-1)
    power, shift, dtype = 1 / (weighting.gamma - 1), (loss.surrogate.margin - 1) / 2, logits.dtype
    pieces, totals, positives = [], np.zeros((3, 2)), 0
    for start in range(0, len(logits), _CHUNK):
        piece, piece_labels = logits[start : start + _CHUNK], labels[start : start + _CHUNK]
        positive = piece_labels == 1
        count = int(np.count_nonzero(positive))
        if count != np.count_nonzero(piece_labels) or not np.abs(piece).max() < _LARGEST_LOGIT:
            return None
        classes, terms = np.empty((2, len(piece)), dtype), np.empty((3, len(piece)), dtype)
        classes[0] = positive
        signs = classes[0] - np.subtract(1, classes[0], out=classes[1])
        odds = np.exp(piece * signs)
        hardness = 1 / (odds + 1)
        gaps = hardness + shift if shift else hardness
        weights = np.power(hardness, power, out=terms[0])
        np.multiply(np.multiply(weights, gaps, out=terms[1]), gaps, out=terms[2])
        for factor in (hardness, signs, weights):
            odds *= factor
        totals += terms.dot(classes.T)
        positives += count
        pieces.append((classes, gaps, odds))

    (p0, n0), (p1, n1), (p2, n2) = totals.tolist()
    sizes = (p0, n0) if loss.normalize_weights else (positives, len(logits) - positives)
    floor = divisor_floor(preds.dtype)
    scale = 1 / max(sizes[0], floor) / max(sizes[1], floor)
    risk = (p2 * n0 + 2 * p1 * n1 + p0 * n2) * scale
    if not (preds.requires_grad and torch.is_grad_enabled()):
        return torch.from_numpy(np.array(risk, dtype))

    # A sample's logit moves the risk by -sign (1 - h) w times a quadratic in its gap, with one set of factors a class.
    through = 0.0 if loss.detach_weights else power
    factors = []
    for (other0, other1, other2), size in (((n0, n1, n2), sizes[0]), ((p0, p1, p2), sizes[1])):
        rescaling = risk / size if loss.normalize_weights and size > floor else 0.0
        constant = through * (other2 * scale - rescaling) - 2 * shift * other1 * scale
        linear = 2 * scale * ((through + 1) * other1 - shift * other0)
        factors.append((-constant, -linear, -(through + 2) * other0 * scale))
    table, gradients = np.array(factors, dtype).T, []
    for classes, gaps, common in pieces:
        constants, linears, slopes = table.dot(classes)
        for factor, term in ((gaps, linears), (gaps, constants)):
            slopes *= factor
            slopes += term
        gradients.append(slopes * common)
    gradient = gradients[0] if len(gradients) == 1 else np.concatenate(gradients)
    return _KnownGradient.apply(preds, np.array(risk, dtype), gradient.reshape(preds.shape), rebuild)
