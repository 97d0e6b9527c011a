"""Noticing that a user's DataLoader gives many batches with only one class."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics.utilities import rank_zero_warn

from lightning_tpauc._ranks import world_size
from lightning_tpauc.functional._distributed import global_sum
from lightning_tpauc.losses._readout import Readout

_FEWEST_BATCHES, _MOST_BATCHES = 10, 100
_TOLERATED_SHARE = 0.1


def _warn_if_lacking(lacking: list[float]) -> None:
    if sum(lacking) > _TOLERATED_SHARE * len(lacking):
        rank_zero_warn(
            f"{sum(lacking):.0f} of the first {len(lacking)} training batches lack a class, so they hold no pairs and "
            "teach the TPAUC objective nothing. Give the DataLoader `sampler=StratifiedSampler(target, batch_size)` "
            "and that same `batch_size`. The sampler is in `lightning_tpauc.data`."
        )


class BalanceWatch:
    """Watches the first training batches, and warns at most once."""

    def __init__(self, readout: Readout) -> None:
        self._readout = readout
        self._counts: list[Tensor] | None = []

    def observe(self, target: Tensor, ignore_index: int | None, ends_epoch: bool, group: Any) -> None:
        """Count one batch, on every rank."""
        if self._counts is None:
            return
        negative = target != 1 if ignore_index is None else (target != 1) & (target != ignore_index)
        self._counts.append(torch.stack([(target == 1).sum(), negative.sum()]))
        if len(self._counts) >= (_FEWEST_BATCHES if ends_epoch else _MOST_BATCHES):
            counts, self._counts = torch.stack(self._counts), None
            if world_size(group) > 1:
                counts = global_sum(counts, group)
            self._readout.add((counts == 0).any(1), _warn_if_lacking)
