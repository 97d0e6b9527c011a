"""The ROC curve without moving the commoner class.

The curve depends only on the distinct scores of the rarer class, and on how much of the other class lies at and
between them. So the rarer class is gathered, each process counts its own share of the other into those slots, and the
counts are added up. One process does the same, with a share for each thread, so any number of them agree to the bit.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._distributed import Span
from lightning_tpauc.functional._inputs import (
    MODERATE_EXPONENT,
    Samples,
    check_binary_labels,
    joined,
    times_power_of_two,
)
from lightning_tpauc.functional._ranking import widened
from lightning_tpauc.functional._region import Segments

_CHUNK = 1 << 18  # fits the cache, and bounds the memory of temporary masks
_BLOCK = 1 << 11  # scores that are sought together
_PIECES = 1 << 15  # of the curve, whose temporary arrays fit the cache
_SAMPLE = 20_000  # scores, from which the edge of the region is guessed
_LIMB = 31  # bits. A weight is two whole numbers of that size, whose sums do not depend on their order.


def _chunked(parts: Sequence[Samples]) -> list[list[Samples]]:
    """Cut large batches and group small ones, without copying either."""
    chunks: list[list[Samples]] = []
    room, size = 0, _CHUNK if parts[0].scores.is_cpu else 1 << 40
    for scores, labels, weights in parts:
        for start in range(0, max(len(scores), 1), size):
            rows = slice(start, start + size)
            piece = Samples(scores[rows], labels[rows], None if weights is None else weights[rows])
            if len(piece.scores) > room or not chunks:
                chunks.append([])
                room = size
            chunks[-1].append(piece)
            room -= len(piece.scores)
    return chunks


def _in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """NumPy uses one thread, and lets others run."""
    if len(items) == 1 or torch.get_num_threads() == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, items))


def _array(tensor: Tensor) -> Any:
    """On the CPU, NumPy's masks, sorts and searches are several times quicker than torch's."""
    return tensor.numpy() if tensor.is_cpu else tensor


def _tensor(array: Any) -> Tensor:
    if not isinstance(array, np.ndarray):
        return array
    return torch.from_numpy(array)


def _rows(mask: Any) -> Any:
    if isinstance(mask, np.ndarray):
        return np.flatnonzero(mask)
    return mask.nonzero()[:, 0]


def _members(labels: Any, positive: bool) -> Any:
    return labels == 1 if positive else labels < 1


def _count(mask: Any) -> int:
    return int(np.count_nonzero(mask) if isinstance(mask, np.ndarray) else mask.sum())


def _sorted(scores: Tensor) -> Tensor:
    """On the CPU it sorts in place."""
    if not scores.is_cpu:
        return scores.sort().values
    scores.numpy().sort()
    return scores


def _places(ordered: Any, scores: Any, side: Any = "left") -> Any:
    """``scores`` is one number, or in rising order too."""
    if not isinstance(ordered, np.ndarray):
        return torch.searchsorted(ordered, scores, side=side)
    if np.size(scores) <= _BLOCK:
        return ordered.searchsorted(scores, side)
    # Each block is sought only between its ends, which fit the cache.
    starts = range(0, len(scores), _BLOCK)
    ends = pairwise([*ordered.searchsorted(scores[::_BLOCK], side).tolist(), len(ordered)])
    places = np.empty(len(scores), np.int64)
    for start, (low, high) in zip(starts, ends, strict=True):
        block = slice(start, start + _BLOCK)
        places[block] = low + ordered[low:high].searchsorted(scores[block], side)
    return places


class _Share(NamedTuple):
    """Some scores of the commoner class. Those from a floor on are in rising order, and the rest are only counted."""

    ordered: Tensor
    below_floor: int = 0

    def up_to(self, scores: Tensor) -> Any:
        """Return how many lie below each of some scores, and how many at or below it. Below the floor, that many do."""
        dtype = torch.promote_types(self.ordered.dtype, scores.dtype)
        ordered, sought = _array(self.ordered.to(dtype)), _array(scores.to(dtype))
        below = _places(ordered, sought)
        counts = _array(_tensor(below).new_empty(2, len(sought)))
        counts[:] = below + self.below_floor
        if len(ordered):
            tied = _rows(ordered.take(below.clip(0, len(ordered) - 1)) == sought)
            counts[1, tied] = _places(ordered, sought[tied], "right") + self.below_floor
        return counts


class _Scan(NamedTuple):
    """What one pass over a chunk finds."""

    scores: Tensor  # of the rarer class
    weights: Tensor | None
    sample: Tensor  # of the commoner class's scores


class Counter:
    """Counts one binary problem, whose batches lie on the processes of ``span``. Each must make the same calls.

    Attributes:
        sizes: The positives and the negatives of all processes.
        weighted: Whether they have weights.
        gathers_positives: Whether the positives are the rarer class.
    """

    def __init__(self, parts: Sequence[Samples], span: Span) -> None:
        self._chunks, self._span, self._device = _chunked(parts), span, parts[0].scores.device
        self._own = np.array(_in_threads(self._census, self._chunks))
        own = torch.from_numpy(self._own.sum(0)).to(self._device if span.distributed else "cpu")
        positives, negatives, signed, weighted, size = span.sum(own).tolist()
        if 0 < signed < negatives:  # which no check of a single batch can see
            check_binary_labels(torch.tensor([-1, 0, 1]))
        if 0 < weighted < size:
            raise ValueError("Some batches had a `sample_weight` and others had none. Give it to all or to none.")
        self.sizes, self.weighted, self.gathers_positives = (positives, negatives), weighted > 0, positives <= negatives
        self._shares: list[_Share] = []

    @staticmethod
    def _census(chunk: list[Samples]) -> list[int]:
        labels = _array(torch.cat([piece.labels for piece in chunk]) if chunk[1:] else chunk[0].labels)
        weighted = sum(len(piece.labels) for piece in chunk if piece.weights is not None)
        return [_count(labels == 1), _count(labels < 1), _count(labels < 0), weighted, len(labels)]

    def of_class(self, positive: bool) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield this process's scores and weights of one class, a chunk at a time."""
        for chunk in map(joined, self._chunks):
            yield self._taken(chunk, _rows(_members(_array(chunk.labels), positive)))

    def _taken(self, chunk: Samples, rows: Any) -> tuple[Tensor, Tensor | None]:
        scores, _, weights = chunk
        if weights is None:
            own_weights = scores.new_empty(0).double()
        else:
            own_weights = _tensor(_array(widened(weights))[rows])
        return _tensor(_array(widened(scores)).take(rows)), own_weights if self.weighted else None

    @cached_property
    def _scans(self) -> list[_Scan]:
        stride = max(1, int(self._own[:, -1].sum()) // _SAMPLE)

        def scan(pieces: list[Samples]) -> _Scan:
            chunk = joined(pieces)
            rows = _rows(_members(_array(chunk.labels), self.gathers_positives))
            sample = chunk.scores[::stride][_members(chunk.labels[::stride], not self.gathers_positives)]
            return _Scan(*self._taken(chunk, rows), sample.double())

        return _in_threads(scan, self._chunks)

    @cached_property
    def rarer(self) -> tuple[Tensor, Tensor | None]:
        """All scores of the rarer class in rising order, with their weights."""
        own_scores, own_weights, _ = zip(*self._scans, strict=True)
        scores = self._span.joined(torch.cat(own_scores))
        if not self.weighted:
            return _sorted(scores), None
        scores, order = scores.sort()
        return scores, self._span.joined(torch.cat(own_weights))[order]

    def _sort_from(self, floor: float) -> int:
        """Put this process's commoner scores from ``floor`` on in order, a share in each thread. Count those."""
        if self._device.type != "cpu":  # where a whole sort is quick
            self._shares = self._shares or [
                _Share(_sorted(own)) for own, _ in self.of_class(not self.gathers_positives)
            ]
        elif not self._shares or any(share.below_floor for share in self._shares):
            threads = min(len(self._chunks), torch.get_num_threads(), 8)
            numbers = np.array_split(np.arange(len(self._chunks)), threads)
            self._shares = _in_threads(partial(self._share_from, floor), numbers)
        return sum(len(share.ordered) for share in self._shares)

    def _share_from(self, floor: float, numbers: np.ndarray) -> _Share:
        dtypes = {widened(piece.scores[:0]).numpy().dtype for number in numbers for piece in self._chunks[number]}
        dtype, commoner = np.result_type(*dtypes), int(self._own[numbers, int(self.gathers_positives)].sum())
        kept, end = np.empty(commoner, dtype), 0  # of which only the start may ever be touched
        for number in numbers:
            scores, labels, _ = joined(self._chunks[number])
            chunk = widened(scores).numpy()
            wanted = _members(labels.numpy(), not self.gathers_positives) & (chunk >= np.float64(floor))
            rows = np.flatnonzero(wanted)  # taking these is five times as quick as indexing by the mask
            start, end = end, end + len(rows)
            kept[start:end] = chunk.take(rows)
        return _Share(_sorted(torch.from_numpy(kept[:end])), commoner - end)

    def _sort_highest(self, wanted: float) -> None:
        """Put at least the ``wanted`` highest negatives of all processes in order. The rest lie outside the region."""
        if self.sizes[1] > 5 * _SAMPLE:
            sample = torch.cat([scan.sample for scan in self._scans])
            below = int(len(sample) * (1 - 1.05 * wanted / self.sizes[1] - 0.01))
            if below > 0:  # `kthvalue` is refused on CUDA under `deterministic=True`, up to torch 2.9
                guess = _sorted(sample)[below - 1]
            else:
                guess = sample.new_tensor(-math.inf if len(sample) else math.inf)
            floor = -self._span.max(-guess).item()
            if self._span.sum(torch.tensor(self._sort_from(floor), device=self._device)) >= wanted:
                return
        self._sort_from(-math.inf)

    def _others_up_to(self, scores: Tensor) -> Tensor:
        counts = reduce(Tensor.add_, map(_tensor, _in_threads(lambda share: share.up_to(scores), self._shares)))
        narrow = self._span.distributed and max(self.sizes) < 2**31
        return self._span.sum(counts.int() if narrow else counts).double()

    def hard_segments(self, misses: float, alarms: float) -> Iterable[Segments]:
        """Yield the curve's pieces of the lowest positives, if those are the rarer class and have no weights.

        A piece that has more than ``alarms`` false alarms may be given with fewer, but never with fewer than that.
        """
        self._sort_highest(alarms)
        positives = _array(self.rarer[0])
        start, end = 0, int(_places(positives, positives[math.ceil(misses) - 1], "right"))
        while start < end:  # in chunks, which never cut a tie
            stop = int(_places(positives, positives[min(start + 4 * _CHUNK, end) - 1], "right"))
            scores, sizes = self.rarer[0][start:stop].unique_consecutive(return_counts=True)
            after = sizes.cumsum(0).add_(start).double()
            at_or_above, above = self._others_up_to(scores).neg_().add_(self.sizes[1])
            is_staircase = above.equal(at_or_above)
            size = _PIECES if after.is_cpu else len(after)
            sides = (side.split(size) for side in (after - sizes, after, at_or_above, above))
            for piece in map(Segments._make, zip(*sides, strict=True)):
                yield piece._replace(alarms_after=piece.alarms_before) if is_staircase else piece
            start = stop

    @cached_property
    def slots(self) -> tuple[Tensor, Tensor]:
        """The weight of the positives and of the negatives below, at, between and above the rarer class's scores."""
        scores, weights = self.rarer
        distinct, sizes = scores.unique_consecutive(return_counts=True)
        if weights is None:
            self._sort_from(-math.inf)
            ends = self._others_up_to(distinct).T.flatten()
            common = torch.cat([ends.new_zeros(1), ends, ends.new_full((1,), max(self.sizes))]).diff()
            rare = torch.zeros_like(common)
            rare[1::2] = sizes
        else:
            rare, common = self._weighted_slots(distinct, (scores, weights))
        if self.gathers_positives:
            return (rare, common)
        return (common, rare)

    def _weighted_slots(self, distinct: Tensor, rarer: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        def largest(parts: Iterable[Any]) -> Tensor:
            return torch.stack(
                [weights.max().double() for weights in parts if len(weights)] or [rarer[1].new_zeros(()).double()]
            ).max()

        # Ignored samples count for the unit too, so that the columns of one task share it.
        every = (piece.weights for chunk in self._chunks for piece in chunk if piece.weights is not None)
        commoner = (weights for _, weights in self.of_class(not self.gathers_positives))
        peaks = self._span.max(torch.stack([largest(every), largest(commoner), largest(rarer[1:])])).tolist()
        of_all, of_common, of_rare = (math.frexp(peak)[1] for peak in peaks)
        unit = of_all if abs(of_all) >= MODERATE_EXPONENT else 0

        def total(parts: Iterable[Any], exponent: int, add_up: Callable[[Tensor], Tensor]) -> Tensor:
            limbs = torch.zeros(2, 2 * len(distinct) + 1, dtype=torch.int64, device=self._device)
            for scores, weights in parts:
                dtype = torch.promote_types(scores.dtype, distinct.dtype)
                slots = sum(
                    torch.searchsorted(distinct.to(dtype), scores.to(dtype), right=side) for side in (False, True)
                )
                whole = times_power_of_two(weights, 2 * _LIMB - exponent).round().long()
                limbs.index_add_(1, slots, torch.stack([whole >> _LIMB, whole & (2**_LIMB - 1)]))  # type: ignore[arg-type]
            high, low = add_up(limbs).double()
            return times_power_of_two(high * 2.0**_LIMB + low, exponent - 2 * _LIMB - unit)

        return total([rarer], of_rare, lambda own: own), total(
            self.of_class(not self.gathers_positives), of_common, self._span.sum
        )
