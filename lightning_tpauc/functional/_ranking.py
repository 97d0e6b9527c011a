"""Putting scores in order: the whole curve, or only the two tails that the region needs."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import Samples, concatenated, joined
from lightning_tpauc.functional._polygon import Segments

_CHUNK = 1 << 18  # fits the cache, and bounds the memory of temporary masks


class Tally(NamedTuple):
    """The distinct scores in rising order, and the float64 weight that each class has at each."""

    scores: Tensor
    positives: Tensor
    negatives: Tensor


def _widen(scores: Tensor) -> Tensor:
    return scores.to(torch.promote_types(scores.dtype, torch.float32)) if scores.is_floating_point() else scores


def rank(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct scores in rising order, and the place of each score among them."""
    if scores.device.type != "cpu":
        return torch.unique(_widen(scores), return_inverse=True)
    distinct, places = np.unique(_widen(scores).numpy(), return_inverse=True)  # NumPy's sort is vectorised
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


def _chunked(parts: Sequence[Samples]) -> list[list[Samples]]:
    """Cut large batches and group small ones, without copying either."""
    chunks: list[list[Samples]] = []
    room = 0
    for part in parts:
        for piece in map(Samples, part.scores.split(_CHUNK), part.labels.split(_CHUNK)):
            if len(piece.scores) > room or not chunks:
                chunks.append([])
                room = _CHUNK
            chunks[-1].append(piece)
            room -= len(piece.scores)
    return chunks


def split_classes(parts: Sequence[Samples]) -> tuple[Tensor, Tensor]:
    """Return new tensors of the positives' and the negatives' scores. On the CPU the parts are never all joined."""
    if parts[0].scores.device.type != "cpu":
        scores, labels, _ = joined(parts)
        return _widen(scores[labels == 1]), _widen(scores[labels < 1])
    chunks = _chunked(parts)
    marks = (concatenated([piece.labels for piece in chunk]).numpy() for chunk in chunks)
    ends = np.cumsum([(0, 0), *((np.count_nonzero(each == 1), np.count_nonzero(each < 1)) for each in marks)], axis=0)
    dtypes = {part.scores.dtype for part in parts}
    dtype = np.int64 if torch.int64 in dtypes else np.float64 if torch.float64 in dtypes else np.float32
    positives, negatives = (np.empty(total, dtype) for total in ends[-1])

    def split(number: int) -> None:
        scores, labels, _ = joined(chunks[number])
        chunk, chunk_marks, (start, stop) = _widen(scores).numpy(), labels.numpy(), ends[number : number + 2]
        negative, count = chunk_marks < 1, stop[1] - start[1]
        others = np.flatnonzero(~negative)
        positives[start[0] : stop[0]] = chunk.take(others).compress(chunk_marks.take(others) == 1)
        # Most samples are negatives and their order is free, so copy a block and fill its few holes from the rest.
        block = negatives[start[1] : stop[1]]
        block[:] = chunk[:count]
        block[others[: others.searchsorted(count)]] = chunk[count:].compress(negative[count:])

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # NumPy uses one thread, and lets others run
        list((pool.map if len(chunks) > 1 else map)(split, range(len(chunks))))
    return torch.from_numpy(positives), torch.from_numpy(negatives)


def _sorted_tail(scores: Tensor, size: int, highest: bool) -> tuple[Tensor, int]:
    """Return the ``size`` highest or lowest scores in rising order, and how many others tie with its inner end.

    Reorders ``scores`` in place.
    """
    cut = len(scores) - size if highest else size
    if scores.device.type == "cpu":
        values = scores.numpy()
        values.partition(cut if highest else cut - 1)
        (values[cut:] if highest else values[:cut]).sort()
    else:
        scores = scores.sort().values
    tail, rest = (scores[cut:], scores[:cut]) if highest else (scores[:cut], scores[cut:])
    edge = tail[0 if highest else -1]
    if len(rest) == 0 or (rest.max() if highest else rest.min()) != edge:
        return tail, 0
    return tail, int(torch.count_nonzero(rest == edge))


def tail_segments(positives: Tensor, negatives: Tensor, misses: float, alarms: float) -> Iterator[Segments]:
    """Yield the pieces of the curve that can enter the region, in chunks. Reorders both tensors in place."""
    hard_positives, more_positives = _sorted_tail(positives, math.ceil(misses), highest=False)
    hard_negatives, more_negatives = _sorted_tail(negatives, math.ceil(alarms), highest=True)
    start = int(torch.searchsorted(hard_positives, hard_negatives[0]))  # lower positives are outside the region
    while start < len(hard_positives):
        last = hard_positives[min(start + _CHUNK, len(hard_positives)) - 1]
        stop = int(torch.searchsorted(hard_positives, last, right=True))  # a chunk never cuts a tie
        scores, sizes = torch.unique_consecutive(hard_positives[start:stop], return_counts=True)
        if stop == len(hard_positives):
            sizes[-1] += more_positives
        after = start + sizes.cumsum(0)
        below = torch.searchsorted(hard_negatives, scores)
        at_or_above = len(hard_negatives) - below
        tied = (hard_negatives.take(below.clamp_max(len(hard_negatives) - 1)) == scores).nonzero()[:, 0]
        above = at_or_above.index_put(
            (tied,), len(hard_negatives) - torch.searchsorted(hard_negatives, scores[tied], right=True)
        )
        at_or_above[0] += more_negatives * (scores[0] == hard_negatives[0])
        yield Segments((after - sizes).double(), after.double(), at_or_above.double(), above.double())
        start = stop
