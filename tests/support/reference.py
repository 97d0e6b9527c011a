"""Slow, plain references that share no code with the package."""

import math
from fractions import Fraction

import numpy as np
import torch


def polygon_area(preds, target, min_tpr, max_fpr, *, min_fpr=0, edges="floor", weights=None):
    """Clip the polygon under the ROC curve to the region, in exact fractions. Returns its area and the region's."""
    weights = [1] * len(preds) if weights is None else weights
    rows = [(float(p), int(t) == 1, Fraction(float(w))) for p, t, w in zip(preds, target, weights, strict=True)]
    positives, negatives = (sum(w for _, t, w in rows if t == side) for side in (True, False))
    cut = math.floor if edges == "floor" else Fraction
    bottom = 1 - cut((1 - Fraction(str(min_tpr))) * positives) / positives
    left, right = (cut(Fraction(str(rate)) * negatives) / negatives for rate in (min_fpr, max_fpr))
    points = [(Fraction(0), Fraction(0))]
    for threshold in sorted({p for p, _, _ in rows}, reverse=True):
        alarms, hits = (sum(w for p, t, w in rows if p >= threshold and t == side) for side in (False, True))
        points.append((alarms / negatives, hits / positives))
    points.append((Fraction(1), Fraction(0)))
    for depth in (lambda p: p[1] - bottom, lambda p: p[0] - left, lambda p: right - p[0]):
        clipped = []
        for start, end in zip(points, points[1:] + points[:1], strict=True):
            if depth(start) >= 0:
                clipped.append(start)
            if depth(start) * depth(end) < 0:
                along = depth(start) / (depth(start) - depth(end))
                clipped.append(tuple(a + along * (b - a) for a, b in zip(start, end, strict=True)))
        points = clipped
    twice = sum(a[0] * b[1] - a[1] * b[0] for a, b in zip(points, points[1:] + points[:1], strict=True))
    return Fraction(abs(twice)) / 2, (1 - bottom) * (right - left)


def polygon_value(*args, **kwargs):
    area, region = polygon_area(*args, **kwargs)
    return float(area / region) if region else math.nan


def selected_pairs_value(preds, target, hard_positives, hard_negatives):
    """The slides' formula: select first, and count a tie as one half."""
    preds, target = np.asarray(preds), np.asarray(target)
    positives = np.sort(preds[target == 1])[:hard_positives, None]
    negatives = np.sort(preds[target != 1])[::-1][:hard_negatives]
    return ((positives > negatives) + 0.5 * (positives == negatives)).mean()


def pair_matrix_risk(logits, target, psi, ell, *, on_logits=False, detach=False, normalize=False):
    scores = logits.sigmoid()
    weights = [psi(1 - scores[target == 1]), psi(scores[target == 0])]
    weights = [w.detach() if detach else w for w in weights]
    weights = [w / w.mean() if normalize else w for w in weights]
    paired = logits if on_logits else scores
    return (weights[0][:, None] * weights[1] * ell(paired[target == 1][:, None] - paired[target == 0])).mean()


def scored(size, shift=1.5, share=0.3, seed=0, dtype=torch.float64):
    """Negatives from N(0, 1) and positives from N(shift, 1)."""
    generator = torch.Generator().manual_seed(seed)
    target = (torch.rand(size, generator=generator) < share).long()
    return (torch.randn(size, generator=generator, dtype=torch.float64) + shift * target).to(dtype), target


def value_and_gradient(function, preds):
    preds = preds.clone().requires_grad_()
    value = function(preds)
    return value.detach(), torch.autograd.grad(value, preds)[0]


def scored_labels(size, labels=3, seed=0, gaps=0.2):
    """Return scores and targets with a column for each label, and NaN for some targets."""
    preds, target = map(
        torch.stack, zip(*(scored(size, 1.5, 0.3, seed + 7 * own) for own in range(labels)), strict=True)
    )
    missing = torch.rand(labels, size, generator=torch.Generator().manual_seed(seed)) < gaps
    return preds.T.contiguous(), target.double().masked_fill(missing, torch.nan).T.contiguous()
