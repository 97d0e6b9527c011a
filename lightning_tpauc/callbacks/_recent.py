"""The base of callbacks that look at the scores that the mixin saw in training."""

from collections import deque
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_tpauc._ranks import data_group, world_size
from lightning_tpauc.functional._distributed import global_batch
from lightning_tpauc.functional._inputs import Samples, read_binary
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.module._packages import OtherCallback

_MOST_SCORES = 1 << 20


class TrainingScores(Callback, OtherCallback):
    """Keeps the latest training scores, up to about a million on each rank. Of several labels it keeps the first."""

    def __init__(self) -> None:
        self._batches: deque[tuple[Tensor, Tensor]] = deque()
        self._size = 0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not isinstance(pl_module, TPAUCMixin):
            raise TypeError(f"{type(self).__name__} watches `tpauc_step`, so the module must use `TPAUCMixin`.")

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        if (batch := pl_module.tpauc_state.batch) is None:
            return
        self._batches.append(batch)
        self._size += len(batch[0])
        while self._size - len(self._batches[0][0]) >= _MOST_SCORES:
            self._size -= len(self._batches.popleft()[0])

    def _take(self, pl_module: Any) -> Samples | None:
        """Return all ranks' scores since the last call. Every rank must call it."""
        if not self._batches:
            return None
        preds, target = (torch.cat(parts) for parts in zip(*self._batches, strict=True))
        self._batches, self._size = deque(), 0
        group = data_group(pl_module.trainer)
        if world_size(group) > 1:
            preds, target = global_batch(preds, group), global_batch(target, group)
        usable = preds.isfinite() & ~target.isnan()  # a step that overflowed was skipped, and NaN is no label
        return read_binary(preds[usable], target[usable], ignore_index=pl_module.tpauc_state.ignore_index).counted()


def log_scalars(trainer: Trainer, values: dict[str, float]) -> None:
    """Send values that already cover all ranks to the loggers, at the step that Lightning's own metrics have."""
    for logger in trainer.loggers:
        logger.log_metrics(values | {"epoch": trainer.current_epoch}, step=max(trainer.global_step - 1, 0))
