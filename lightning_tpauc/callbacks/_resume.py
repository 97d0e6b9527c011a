"""Surviving interruption."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_info

from lightning_tpauc.callbacks._random_state import random_state, set_random_state
from lightning_tpauc.functional._distributed import gather_objects

_TERMINATED = 128 + signal.SIGTERM


class ResumableCheckpoint(Checkpoint):
    """Keeps ``last.ckpt`` with every rank's random state. On SIGTERM it saves and exits with status 143.

    It also saves after each epoch and at an interval, which bounds what a SIGKILL can lose. List it after other
    checkpoint callbacks, so that it saves their latest state.

    Args:
        dirpath: The folder.
        every_minutes: The longest time between two saves within an epoch.
        every_steps: Also save after this many optimiser steps.
    """

    def __init__(self, dirpath: str | Path, *, every_minutes: float = 10.0, every_steps: int | None = None) -> None:
        if every_minutes <= 0 or (every_steps is not None and every_steps < 1):
            raise ValueError(f"Checkpoint intervals must be above 0, got {every_minutes} minutes, {every_steps} steps.")
        self.path = Path(dirpath, "last.ckpt")
        self.every_minutes, self.every_steps = every_minutes, every_steps
        self._terminating = False
        self._saved_at = time.monotonic()
        self._random_states: list[dict[str, Any]] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.path = trainer.strategy.broadcast(self.path)

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's own handler exits with 0, saves nothing, and can hang. It restores the original one at the end.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminating", True))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_sanity_check_start(trainer, pl_module)
        if len(self._random_states) == trainer.world_size:
            set_random_state(self._random_states[trainer.global_rank], pl_module.device)
        self._random_states, self._saved_at = [], time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Accumulated gradients are not saved, a resumed run would skip a validation that is due now, and the last
        # batch is followed by the save that ends the epoch.
        loop: Any = trainer.fit_loop
        validates = loop.epoch_loop._should_check_val_fx(loop._data_fetcher)
        if loop._should_accumulate() or validates or loop.epoch_loop._num_ready_batches_reached():
            return
        due = self._terminating or time.monotonic() - self._saved_at >= 60 * self.every_minutes
        due |= self.every_steps is not None and trainer.global_step % self.every_steps == 0
        if trainer.strategy.reduce_boolean_decision(due, all=False):
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            self._random_states = gather_objects(random_state(trainer.strategy.root_device))
            trainer.save_checkpoint(self.path, weights_only=False)
        self._random_states, self._saved_at = [], time.monotonic()
        if trainer.strategy.reduce_boolean_decision(self._terminating, all=False):
            rank_zero_info(f"\nStopped by SIGTERM after step {trainer.global_step}, which is saved in {self.path}.")
            environment = getattr(trainer.strategy, "cluster_environment", None)
            launched_here = (
                isinstance(environment, LightningEnvironment) and not environment.creates_processes_externally
            )
            # Lightning kills the process that launched the others as soon as one of them reports a failure.
            is_child = trainer.strategy.broadcast(launched_here) and not trainer.is_global_zero
            raise SystemExit(0 if is_child else _TERMINATED)

    def state_dict(self) -> dict[str, Any]:
        return {"random_states": self._random_states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._random_states = state_dict["random_states"]
