"""Putting scores in order."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import Samples


class Tally(NamedTuple):
    """The distinct scores in rising order, and the float64 weight that each class has at each."""

    scores: Tensor
    positives: Tensor
    negatives: Tensor


def widened(scores: Tensor) -> Tensor:
    """Return scores in a type that NumPy and every device can sort, with no change of order."""
    if not scores.is_floating_point():
        return scores
    return scores.to(torch.promote_types(scores.dtype, torch.float32))


def rank(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct scores in rising order, and the place of each score among them."""
    if scores.device.type != "cpu":
        return torch.unique(widened(scores), return_inverse=True)
    distinct, places = np.unique(widened(scores).numpy(), return_inverse=True)  # NumPy's sort is vectorised
    return torch.from_numpy(distinct), torch.from_numpy(places)


def tally(samples: Samples) -> Tally:
    """Tally one binary problem."""
    scores, labels, weights = samples.counted()
    distinct, places = rank(scores)
    slots = 2 * places + (labels == 1)
    if weights is None:
        sums = torch.bincount(slots, minlength=2 * len(distinct)).double()
    else:  # added in rising order, so that rounding does not depend on the order of the samples
        weights, order = weights.double().sort()
        sums = weights.new_zeros(2 * len(distinct)).index_add_(0, slots[order], weights)  # unlike bincount, repeatable
    return Tally(distinct, sums[1::2], sums[::2])
