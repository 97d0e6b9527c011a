"""The sampler that puts every label's positives in each batch, and the one that counts each sample once."""

import math
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler

from lightning_tpauc._call_stack import calling_trainer, is_shared_out
from lightning_tpauc._ranks import data_group, world_size
from lightning_tpauc._ranks import rank as own_rank
from lightning_tpauc.functional._inputs import as_tensor, check_binary_labels


def _strata(positive: np.ndarray, seed: int) -> list[np.ndarray]:
    """Give each row to one of its labels, more likely a rare one. The rows without a positive come last."""
    random, owners = np.random.default_rng(seed), np.full(len(positive), positive.shape[1])
    earliest = np.full(len(positive), np.inf)
    for label, rows in enumerate(map(np.flatnonzero, positive.T)):
        times = random.exponential(len(rows), len(rows))  # a race, which a label wins in proportion to its rarity
        times[times.argsort()[:1]] = 0  # so that none is left without a row
        wins = times < earliest[rows]
        owners[rows[wins]], earliest[rows[wins]] = label, times[wins]
    return [np.flatnonzero(owners == label) for label in range(positive.shape[1] + 1)]


class LabelBatches:
    """Deals rows into global batches. Each label has an equal share of the reserved places, or its natural share.

    Where the places are fewer than the labels, the labels take turns.
    """

    def __init__(self, positive: np.ndarray, seed: int) -> None:
        self._strata = _strata(positive, seed)
        self._sizes = np.array(list(map(len, self._strata)))

    def _rates(self, size: int, reserved: int | None) -> np.ndarray:
        """Return the places that each stratum has in a batch, on average."""
        labels, rows = len(self._sizes) - 1, self._sizes.sum()
        if rows < size:
            raise ValueError(f"{rows} samples cannot fill a batch of {size} on all processes. Use a smaller batch.")
        if reserved is None:
            reserved = max(size // 4, min(labels, size // 2))
        least = np.append(self._sizes[:-1].clip(max=reserved / labels), 0)
        low, high = 0.0, size / rows
        for _ in range(60):  # the factor on the natural shares at which the batch is just full
            middle = (low + high) / 2
            if np.maximum(least, middle * self._sizes).sum() < size:
                low, high = (middle, high)
            else:
                low, high = (low, middle)
        return np.maximum(least, high * self._sizes)

    def count(self, size: int, reserved: int | None) -> int:
        """Return the batches in which every row is seen."""
        rates = self._rates(size, reserved)
        return math.ceil((self._sizes[rates > 0] / rates[rates > 0]).max() - 1e-9)

    def draw(self, size: int, reserved: int | None, random: np.random.Generator) -> np.ndarray:
        """Return an epoch's batches, one in each row, with its strata one after another. None holds a row twice."""
        batches = self.count(size, reserved)
        # Evenly spaced offsets round each stratum's rate up or down, so that every batch is full.
        ends = np.append(0, self._rates(size, reserved).cumsum())
        ends = np.append(ends[:-1].clip(max=size), size)
        places = np.diff(np.floor(ends + (random.permutation(batches)[:, None] + 0.5) / batches)).astype(np.int64)
        rows = [np.resize(random.permutation(own), n) for own, n in zip(self._strata, places.sum(0), strict=True)]
        numbers = np.concatenate([np.repeat(np.arange(batches), own) for own in places.T])
        return np.concatenate(rows)[numbers.argsort(kind="stable")].reshape(batches, size)


def _draw(members: np.ndarray, per_batch: int, batches: int, random: np.random.Generator) -> np.ndarray:
    """Deal shuffled passes over ``members`` into batches. No batch holds a sample twice."""
    per_pass = math.ceil(len(members) / per_batch)
    passes = math.ceil(batches / per_pass)
    shuffled = random.permuted(np.tile(members, (passes, 1)), axis=1)
    # The last batch of a pass is filled from the start of the same pass.
    filled = shuffled[:, np.arange(per_pass * per_batch) % len(members)]
    return filled.reshape(-1, per_batch)[:batches]


class _ShardedSampler(DistributedSampler[int]):
    """Finds its rank when it is used. Subclassing ``DistributedSampler`` tells Lightning not to wrap it."""

    def __init__(self, num_replicas: int | None, rank: int | None) -> None:
        # The base class would ask for a process group now.
        if num_replicas is not None and not 0 <= (rank or 0) < num_replicas:
            raise ValueError(f"`rank` must be from 0 to {num_replicas - 1}, got {rank}.")
        self._num_replicas, self._rank = num_replicas, rank
        self.epoch, self.drop_last = 0, False

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self._num_replicas or world_size(data_group())

    @property
    def rank(self) -> int:  # type: ignore[override]
        if self._rank is not None or self._num_replicas == 1:
            return self._rank or 0
        return own_rank(data_group())

    def _refuse_second_sharding(self) -> None:
        if self.num_replicas > 1 and is_shared_out():
            raise ValueError(
                f"{type(self).__name__} gives each process its share, and inside another sampler Lightning would share "
                "that out again and lose samples. Pass it to the DataLoader itself, as `sampler=`; or give the Trainer "
                "`use_distributed_sampler=False`."
            )


class EvaluationSampler(_ShardedSampler):
    """A sampler for distributed evaluation that gives each sample to exactly one process, in order.

    ``DistributedSampler`` repeats some samples, which changes a metric. This sampler repeats none.

    One process may get one batch more than another. DDP allows that, but FSDP, and logging with both ``on_step`` and
    ``sync_dist``, would wait for ever.

    Args:
        dataset: The DataLoader's data set.
        num_replicas: The number of processes. By default it is read from ``torch.distributed`` when needed.
        rank: The index of this process, from 0. By default it is also read from ``torch.distributed``.

    Examples:
        >>> [list(EvaluationSampler(range(5), num_replicas=2, rank=rank)) for rank in (0, 1)]
        [[0, 2, 4], [1, 3]]
    """

    def __init__(self, dataset: Sized, *, num_replicas: int | None = None, rank: int | None = None) -> None:
        super().__init__(num_replicas, rank)
        self._size, self.shuffle = len(dataset), False

    def _places(self) -> range:
        self._refuse_second_sharding()
        if self._size < self.num_replicas:
            raise ValueError(f"{self._size} samples leave some of the {self.num_replicas} processes none. Use fewer.")
        return range(self.rank, self._size, self.num_replicas)

    def __iter__(self) -> Iterator[int]:
        return iter(self._places())

    def __len__(self) -> int:
        return len(self._places())


class StratifiedSampler(_ShardedSampler):
    """A sampler that puts the same number of positives into every batch, by repeating the scarcer class.

    Pass it as ``sampler=`` to a DataLoader of the same ``batch_size``. An epoch sees every sample at least once.
    Each process takes a disjoint share of one global batch, and all have equally many batches. The order follows
    ``set_epoch``, which Lightning calls. If nothing calls it, as inside a ``BatchSampler``, each pass is a new epoch.

    With several labels, the slots for positives in the global batch are shared equally among the labels. By default
    these slots are a quarter of the batch, or one for each label if that is more, up to half of the batch.

    Args:
        target: The label of each sample: 0 and 1, -1 and 1, or booleans. With several labels, give a column for each,
            with NaN where a label was not measured.
        batch_size: The number of samples in a batch, for each process.
        positives_per_batch: The number of positives in each batch. The default is a quarter of the batch, or the
            positives' share of the data if that is larger. A class with too few samples to fill its places in a global
            batch gives the rest to the other class.
        seed: Seeds the order. It must be the same on every process.
        num_replicas: The number of processes. By default it is read from ``torch.distributed`` when needed.
        rank: The index of this process, from 0. By default it is also read from ``torch.distributed``.

    Examples:
        >>> target = [1, 1] + [0] * 6
        >>> order = list(StratifiedSampler(target, batch_size=4))
        >>> [sum(target[i] for i in order[start : start + 4]) for start in (0, 4)]
        [1, 1]
    """

    def __init__(
        self,
        target: Any,
        batch_size: int,
        positives_per_batch: int | None = None,
        *,
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(num_replicas, rank)
        labels = as_tensor(target, "target").cpu()
        has_many = labels.ndim == 2 and (1 not in labels.shape or bool(labels.isnan().any()))
        if labels.squeeze().ndim > 1 and not has_many:
            raise ValueError(f"`target` must have one label or one row for each sample, got {tuple(labels.shape)}.")
        check_binary_labels(labels[~labels.isnan()] if has_many else labels)
        self._label_batches = LabelBatches((labels == 1).numpy(), seed) if has_many else None
        self._members = [] if has_many else [np.flatnonzero(labels == 1), np.flatnonzero(labels != 1)]
        if batch_size < 2:
            raise ValueError(f"`batch_size` must be at least 2 to hold both classes, got {batch_size}.")
        if positives_per_batch is None and not has_many:
            share = max(0.25, len(self._members[0]) / max(labels.numel(), 1))
            positives_per_batch = min(max(round(share * batch_size), 1), batch_size - 1)
        if positives_per_batch is not None and not 0 < positives_per_batch < batch_size:
            raise ValueError(
                f"`positives_per_batch` must be from 1 to {batch_size - 1} for a batch of {batch_size}, "
                f"got {positives_per_batch}."
            )
        self.batch_size, self.positives_per_batch, self.seed = batch_size, positives_per_batch, seed
        self.shuffle, self._is_told_epochs = True, False
        self._num_batches()

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self._is_told_epochs = epoch, True

    def _quotas(self) -> tuple[int, int]:
        """Return the positives and the negatives of one process's batch."""
        positives, negatives = (len(members) // self.num_replicas for members in self._members)
        if min(positives, negatives) < 1 or positives + negatives < self.batch_size:
            raise ValueError(
                f"{len(self._members[0])} positives and {len(self._members[1])} negatives cannot fill "
                f"{self.num_replicas} disjoint batches of {self.batch_size} that each hold both classes. "
                "Use a smaller batch or fewer processes, and check that both classes are present."
            )
        quota = max(min(self.positives_per_batch or 1, positives), self.batch_size - negatives)
        return quota, self.batch_size - quota

    def _global_places(self) -> tuple[int, int | None]:
        """Return the size of the global batch, and the places that it was told to keep for positives."""
        world = self.num_replicas
        return self.batch_size * world, None if self.positives_per_batch is None else self.positives_per_batch * world

    def _num_batches(self) -> int:
        if self._label_batches is not None:
            return self._label_batches.count(*self._global_places())
        sizes = zip(self._members, self._quotas(), strict=True)
        return max(math.ceil(len(members) / (quota * self.num_replicas)) for members, quota in sizes)

    def _batches(self) -> np.ndarray:
        """Return this process's batches of the current epoch, one in each row."""
        random, world = np.random.default_rng([self.seed, self.epoch]), self.num_replicas
        if self._label_batches is not None:
            return random.permuted(
                self._label_batches.draw(*self._global_places(), random)[:, self.rank :: world], axis=1
            )
        shares = [
            _draw(members, quota * world, self._num_batches(), random)[:, self.rank :: world]
            for members, quota in zip(self._members, self._quotas(), strict=True)
        ]
        return random.permuted(np.concatenate(shares, axis=1), axis=1)

    def __iter__(self) -> Iterator[int]:
        self._refuse_second_sharding()
        if not self._is_told_epochs and (trainer := calling_trainer()):  # the loader may be new, or the run resumed
            self.epoch = max(self.epoch, trainer.fit_loop.epoch_progress.current.processed)
        order = self._batches().ravel().tolist()
        self.epoch += not self._is_told_epochs
        yield from order

    def __len__(self) -> int:
        self._refuse_second_sharding()
        return self._num_batches() * self.batch_size
