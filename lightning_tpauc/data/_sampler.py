"""The sampler that puts both classes in every batch."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler

from lightning_tpauc.functional import _distributed
from lightning_tpauc.functional._inputs import as_tensor, check_binary_labels


def _draw(members: np.ndarray, per_batch: int, batches: int, random: np.random.Generator) -> np.ndarray:
    """Deal shuffled passes over ``members`` into batches. No batch holds a sample twice."""
    per_pass = math.ceil(len(members) / per_batch)
    passes = math.ceil(batches / per_pass)
    shuffled = random.permuted(np.tile(members, (passes, 1)), axis=1)
    # The last batch of a pass is filled from the start of the same pass.
    filled = shuffled[:, np.arange(per_pass * per_batch) % len(members)]
    return filled.reshape(-1, per_batch)[:batches]


class StratifiedSampler(DistributedSampler[int]):
    """Orders samples so that every batch has the same number of positives, repeating the scarcer class.

    Pass it as ``sampler=`` to a DataLoader of the same ``batch_size``. An epoch sees every sample at least once.
    Each process takes a disjoint share of one global batch, and all have equally many batches. Lightning calls
    ``set_epoch``; in a loop of your own, call it before each epoch.

    Args:
        target: The label of each sample: 0 and 1, -1 and 1, or booleans.
        batch_size: The samples in one process's batch.
        positives_per_batch: The positives among them. By default a quarter, or their natural share if that is more.
            A class with too few samples to fill its places in a global batch gives the rest to the other class.
        seed: The same on every process.
        num_replicas: The number of processes. By default it is asked of ``torch.distributed`` when needed.
        rank: This process's rank, likewise.

    Example:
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
        # The base class would ask for a process group now. Subclassing it tells Lightning not to wrap this sampler.
        labels = as_tensor(target, "target").cpu()
        if labels.squeeze().ndim > 1:
            raise ValueError(f"`target` must have one label for each sample, got the shape {tuple(labels.shape)}.")
        check_binary_labels(labels)
        self._members = [np.flatnonzero(labels == 1), np.flatnonzero(labels != 1)]
        if batch_size < 2:
            raise ValueError(f"`batch_size` must be at least 2 to hold both classes, got {batch_size}.")
        if positives_per_batch is None:
            share = max(0.25, len(self._members[0]) / max(labels.numel(), 1))
            positives_per_batch = min(max(round(share * batch_size), 1), batch_size - 1)
        if not 0 < positives_per_batch < batch_size:
            raise ValueError(
                f"`positives_per_batch` must be from 1 to {batch_size - 1} for a batch of {batch_size}, "
                f"got {positives_per_batch}."
            )
        if num_replicas is not None and not 0 <= (rank or 0) < num_replicas:
            raise ValueError(f"`rank` must be from 0 to {num_replicas - 1}, got {rank}.")
        self.batch_size, self.positives_per_batch, self.seed = batch_size, positives_per_batch, seed
        self.epoch, self.shuffle, self.drop_last = 0, True, False
        self._num_replicas, self._rank = num_replicas, rank
        self._quotas()

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self._num_replicas or _distributed.world_size()

    @property
    def rank(self) -> int:  # type: ignore[override]
        return _distributed.rank() if self._rank is None else self._rank

    def _quotas(self) -> tuple[int, int]:
        """Return the positives and the negatives of one process's batch."""
        positives, negatives = (len(members) // self.num_replicas for members in self._members)
        if min(positives, negatives) < 1 or positives + negatives < self.batch_size:
            raise ValueError(
                f"{len(self._members[0])} positives and {len(self._members[1])} negatives cannot fill "
                f"{self.num_replicas} disjoint batches of {self.batch_size} that each hold both classes. "
                "Use a smaller batch or fewer processes, and check that both classes are present."
            )
        quota = max(min(self.positives_per_batch, positives), self.batch_size - negatives)
        return quota, self.batch_size - quota

    def _num_batches(self) -> int:
        sizes = zip(self._members, self._quotas(), strict=True)
        return max(math.ceil(len(members) / (quota * self.num_replicas)) for members, quota in sizes)

    def _batches(self) -> np.ndarray:
        """Return this process's batches of the current epoch, one in each row."""
        random, world = np.random.default_rng([self.seed, self.epoch]), self.num_replicas
        shares = [
            _draw(members, quota * world, self._num_batches(), random)[:, self.rank :: world]
            for members, quota in zip(self._members, self._quotas(), strict=True)
        ]
        return random.permuted(np.concatenate(shares, axis=1), axis=1)

    def __iter__(self) -> Iterator[int]:
        return iter(self._batches().ravel().tolist())

    def __len__(self) -> int:
        return self._num_batches() * self.batch_size
