"""A fixed grid of bins for scores on any scale, and what can be said of the area from its counts.

The bins follow the bits of a float, so each is narrow relative to its distance from 0. Between 0.5 and 1 they
follow the distance from 1 instead. One grid so serves logits and crowded probabilities, and nothing is guessed.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import moderated
from lightning_tpauc.functional._region import Region, signed_value, tally_value

_MANTISSA_BITS = 23
_HALF, _ONE, _INFINITY = 126, 127, 255  # their float32 exponents


class Bounds(NamedTuple):
    """An estimate, and limits that are certain to hold the exact value."""

    estimate: Tensor
    low: Tensor
    high: Tensor


def num_bins(bits: int) -> int:
    """Return the size of the grid that has ``2 ** bits`` bins between two powers of two."""
    return ((2 * _INFINITY + 2 * _HALF - _ONE) << bits) + 3


def bin_of(scores: Tensor, bits: int) -> Tensor:
    """Return the bin of each score. A higher score never has a lower bin."""

    def steps_from_zero(values: Tensor) -> Tensor:
        return (values.float().view(torch.int32) & 0x7FFFFFFF) >> (_MANTISSA_BITS - bits)

    steps = steps_from_zero(scores)
    one = (2 * _HALF) << bits
    below_one = one - steps_from_zero(1 - scores)  # subtracted before narrowing, to keep float64's distances
    upper = torch.where(scores > 1, steps + (one + 1 - (_ONE << bits)), below_one)
    lower = torch.where(scores < 0, ~steps, steps)
    return torch.where(scores < 0.5, lower, upper) + ((_INFINITY << bits) + 1)


def histogram_bounds(counts: Tensor, region: Region, signed: bool) -> Tensor:
    """Return the estimate and both bounds from the counts of the negatives (row 0) and the positives (row 1)."""
    negatives, positives = moderated(counts[:, counts.any(0)])
    empty = torch.zeros_like(positives)

    def value(positives: Tensor, negatives: Tensor) -> Tensor:
        area = tally_value(positives, negatives, region)
        if not signed:
            return area
        return signed_value(area, positives, negatives, region)

    def in_turn(first: Tensor, second: Tensor) -> Tensor:
        return torch.stack([first, second], 1).flatten()

    # The order inside a bin is unknown: at worst its positives are all lower, and at best all higher.
    low = value(in_turn(positives, empty), in_turn(empty, negatives))
    high = value(in_turn(empty, positives), in_turn(negatives, empty))
    return torch.stack([value(positives, negatives), low, high])
