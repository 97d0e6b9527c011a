"""Noticing that a user's DataLoader gives many batches with only one class."""

import torch
from torch import Tensor

from lightning_tpauc.functional._distributed import global_sum, world_size

_FEWEST_BATCHES, _MOST_BATCHES = 10, 100
_TOLERATED_SHARE = 0.1


class BalanceWatch:
    """Watches the first training batches, and waits for the device only once, at the end."""

    def __init__(self) -> None:
        self._counts: list[Tensor] | None = []

    def observe(self, target: Tensor, ignore_index: int | None, ends_epoch: bool) -> str | None:
        """Count one batch, on every rank. Returns a warning at most once."""
        if self._counts is None:
            return None
        negative = target != 1 if ignore_index is None else (target != 1) & (target != ignore_index)
        self._counts.append(torch.stack([(target == 1).sum(), negative.sum()]))
        if len(self._counts) < (_FEWEST_BATCHES if ends_epoch else _MOST_BATCHES):
            return None
        counts, self._counts = torch.stack(self._counts), None
        lacking = int(((global_sum(counts) if world_size() > 1 else counts) == 0).any(1).sum())
        if lacking <= _TOLERATED_SHARE * len(counts):
            return None
        return (
            f"{lacking} of the first {len(counts)} training batches lack a class, so they hold no pairs and teach the "
            "TPAUC objective nothing. Give the DataLoader `sampler=StratifiedSampler(target, batch_size)` and that "
            "same `batch_size`. The sampler is in `lightning_tpauc.data`."
        )
