"""Sums of wᵢ wⱼ ℓ(sᵢ - sⱼ) over all pairs of a positive i and a negative j, without the matrix of pairs.

``weights`` has shape (2, n): row 0 weighs the positives and row 1 the negatives, each zero on the other class.
No path multiplies matrices, which autocast would narrow.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lightning_tpauc._internals import is_in_torch_func

_TILE = 1 << 18  # pairs in memory at a time
_MOST_UNSORTED = 4096  # samples of which an accelerator visits all pairs sooner than the host could pick the classes


def tiles(rows: int, columns: int) -> Iterator[slice]:
    """Cut ``rows`` into slices whose pairs with ``columns`` fit in memory. There is always at least one."""
    step = max(1, _TILE // max(columns, 1))
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


def square_pair_sum(
    scores: Tensor, weights: Tensor, margin: float, total: Callable[[Tensor], Tensor] = torch.clone
) -> Tensor:
    """ℓ(t) = (margin - t)², from three moments of each class: O(n). ``total`` adds them over the processes."""
    gaps = torch.stack([(margin + 1) / 2 - scores, scores + (margin - 1) / 2])  # a pair's two gaps add to margin - t
    first = weights * gaps
    moments = torch.stack([weights.sum(-1), first.sum(-1), (first * gaps).sum(-1)], 1)
    positive, negative = total(moments)
    return positive[2] * negative[0] + 2 * positive[1] * negative[1] + positive[0] * negative[2]


def exponential_pair_sum(scores: Tensor, weights: Tensor, total: Callable[[Tensor], Tensor]) -> Tensor:
    """ℓ(t) = exp(-t), which is a product of one sum for each class: O(n)."""
    sums = (weights * torch.stack([-scores, scores]).exp()).sum(1)
    positive, negative = total(sums)
    return positive * negative


def hinge_sums(thresholds: Tensor, scores: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return Σⱼ wⱼ (sⱼ - t)ᵏ over sⱼ > t, for each threshold t and k = 0, 1 and 2: O(n log n)."""
    falling, order = (-scores).sort()
    weights = weights[order]
    prefixes = torch.stack([weights, -weights * falling, weights * falling.square()]).cumsum(1)
    above = torch.searchsorted(falling.detach(), -thresholds.detach())
    count, first, second = torch.nn.functional.pad(prefixes, (1, 0)).index_select(1, above)
    return count, first - thresholds * count, second - thresholds * (2 * first - thresholds * count)


def _rising_order(values: Tensor) -> Tensor:
    if values.is_cpu and not torch.compiler.is_compiling() and not is_in_torch_func():
        return torch.from_numpy(values.detach().numpy().argsort())  # NumPy's sort is vectorised
    return values.argsort()


def hinge_pair_sum(scores: Tensor, weights: Tensor, margin: float, power: int) -> Tensor:
    """ℓ(t) = max(margin - t, 0) to the power 1 or 2, from one sort and prefix sums: O(n log n)."""
    # With the positives lowered by the margin, a pair counts when its positive comes first.
    shifted = scores - margin * (weights[1] == 0).to(scores.dtype)
    order = _rising_order(shifted)
    shifted, (positive, negative) = shifted.gather(0, order), weights.gather(1, order.expand(2, -1))
    first = positive * shifted
    count, first, second = torch.stack([positive, first, first * shifted]).cumsum(1)
    if power == 1:
        per_negative = shifted * count - first
    else:
        per_negative = shifted * (shifted * count - 2 * first) + second
    return (negative * per_negative).sum()


def _needs_fixed_shapes(scores: Tensor) -> bool:
    return torch.compiler.is_compiling() or (scores.is_cuda and torch.cuda.is_current_stream_capturing())


def tiled_pair_sum(scores: Tensor, weights: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """Any ℓ: O(n₊n₋) time, and one tile in memory, since the backward pass computes each tile again."""

    def tile_sum(rows: Tensor, row_weights: Tensor, columns: Tensor, column_weights: Tensor) -> Tensor:
        return ((loss(rows[:, None] - columns) * column_weights).sum(1) * row_weights).sum()

    rows, columns = scores, scores
    row_weights, column_weights = weights
    if not scores.is_cpu and len(scores) <= _MOST_UNSORTED:
        return tile_sum(rows, row_weights, columns, column_weights)
    if not _needs_fixed_shapes(scores):
        in_rows, in_columns = row_weights.nonzero()[:, 0], column_weights.nonzero()[:, 0]
        rows, row_weights = rows[in_rows], row_weights[in_rows]
        columns, column_weights = columns[in_columns], column_weights[in_columns]
    parts = list(tiles(len(rows), len(columns)))
    if len(parts) == 1:
        return tile_sum(rows, row_weights, columns, column_weights)
    from torch.utils.checkpoint import checkpoint  # here, since in torch 2.6 it loads sympy

    total = scores.new_zeros(())
    for part in parts:
        arguments = rows[part], row_weights[part], columns, column_weights
        total = total + checkpoint(tile_sum, *arguments, use_reentrant=False, preserve_rng_state=False)
    return total
