"""Keeping last.ckpt up to date, with the random state of every process, so that a run resumes exactly."""

import random
import signal
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_info

from lightning_tpauc._internals import is_between_plain_steps
from lightning_tpauc._slurm import requeue, slurm_job
from lightning_tpauc._types import State
from lightning_tpauc.functional._distributed import gather_objects

_TERMINATED = 128 + signal.SIGTERM


def _generator_module(device: torch.device) -> Any:
    """Return torch's module for a device, if the device has a generator of its own."""
    module = getattr(torch, device.type, None)
    if hasattr(module, "get_rng_state"):
        return module
    return None


def random_state(device: torch.device) -> State:
    """Return the state of every generator that training draws from."""
    name, keys, *rest = np.random.get_state()
    version, words, gauss = random.getstate()
    # As tensors, since saving lists of thousands of numbers would take longer than a small model's epoch.
    state = {
        "python": (version, torch.tensor(words), gauss),
        "numpy": (name, torch.from_numpy(np.asarray(keys, np.int64)), *rest),
        "torch": torch.get_rng_state(),
    }
    if generator := _generator_module(device):
        state[device.type] = generator.get_rng_state(device)
    return state


def _bytes(state: Any) -> torch.Tensor:
    return torch.as_tensor(state, dtype=torch.uint8, device="cpu")


def set_random_state(state: State, device: torch.device) -> None:
    """Put back what ``random_state`` returned."""
    (version, words, gauss), (name, keys, *rest) = state["python"], state["numpy"]
    random.setstate((version, tuple(map(int, words)), gauss))
    np.random.set_state((name, np.asarray(keys, np.uint32), *rest))  # type: ignore[arg-type]
    torch.set_rng_state(_bytes(state["torch"]))
    if (generator := _generator_module(device)) and state.get(device.type) is not None:
        generator.set_rng_state(_bytes(state[device.type]), device)


def _refuse_diverged(trainer: Trainer, path: Path) -> None:
    """An objective on an accelerator learns of NaN some steps late, and those must not replace a sound checkpoint."""
    shards = (getattr(weight, "to_local", weight.detach)() for weight in trainer.lightning_module.parameters())
    if trainer.strategy.reduce_boolean_decision(any(shard.isnan().any() for shard in shards), all=False):
        raise ValueError(
            f"The model has diverged: its weights hold NaN, so they were not saved as {path}. Lower the learning "
            "rate, and look for NaN or infinite inputs and for labels other than 0 and 1."
        )


class ResumableCheckpoint(Checkpoint):
    """A checkpoint callback that keeps ``last.ckpt`` up to date, so that an interrupted run can resume.

    The checkpoint includes the random state of every process. On SIGTERM the callback saves and exits with status 143.
    It also saves after each epoch and at regular intervals, which limits how much work a SIGKILL can lose. List it
    after other checkpoint callbacks, so that it saves their latest state.

    Args:
        dirpath: The folder to save the checkpoint in.
        every_minutes: The longest time between two saves within an epoch.
        every_steps: Also save after this many optimiser steps.
        every_epoch: If False, an epoch's end is saved only when the interval is over or training is told to stop.
        requeue_signal: In a SLURM job, a signal on which it also puts the job back into the queue, in place of
            Lightning's own handler. The program must then pass ``last.ckpt`` as ``ckpt_path`` when it starts again.

    Examples:
        >>> trainer = Trainer(callbacks=[ResumableCheckpoint("checkpoints", every_minutes=5)])
    """

    def __init__(
        self,
        dirpath: str | Path,
        *,
        every_minutes: float = 10.0,
        every_steps: int | None = None,
        every_epoch: bool = True,
        requeue_signal: int | None = None,
    ) -> None:
        if every_minutes <= 0 or (every_steps is not None and every_steps < 1):
            raise ValueError(f"Checkpoint intervals must be above 0, got {every_minutes} minutes, {every_steps} steps.")
        self.path = Path(dirpath, "last.ckpt")
        self.every_minutes, self.every_steps = every_minutes, every_steps
        self.every_epoch, self.requeue_signal = every_epoch, requeue_signal
        self.least_seconds = 0.0  # between two saves at an epoch's end, unless it is the last
        self._terminating = self._requeuing = False
        self._saved_at = time.monotonic()
        self._random_states: list[State] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.path = trainer.strategy.broadcast(self.path)

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's own handler exits with 0, saves nothing, and can hang. It restores the original one at the end.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._note_signal)
            if self.requeue_signal is not None and slurm_job():
                signal.signal(self.requeue_signal, self._note_signal)

    def _note_signal(self, number: int, frame: object) -> None:
        self._terminating = True
        self._requeuing |= number == self.requeue_signal

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_sanity_check_start(trainer, pl_module)
        if len(self._random_states) == trainer.world_size:
            set_random_state(self._random_states[trainer.global_rank], pl_module.device)
        self._random_states, self._saved_at = [], time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object) -> None:
        if not is_between_plain_steps(trainer):
            return
        self._save_if(trainer, self.every_steps is not None and trainer.global_step % self.every_steps == 0)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_last = trainer.current_epoch + 1 == trainer.max_epochs or trainer.global_step == trainer.max_steps
        is_due = is_last or time.monotonic() - self._saved_at >= self.least_seconds
        self._save_if(trainer, (self.every_epoch and is_due) or trainer.should_stop)

    def _save_if(self, trainer: Trainer, due: bool) -> None:
        due |= self._terminating or time.monotonic() - self._saved_at >= 60 * self.every_minutes
        if not trainer.strategy.reduce_boolean_decision(due, all=False):
            return
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            _refuse_diverged(trainer, self.path)
            self._random_states = gather_objects(random_state(trainer.strategy.root_device), group=None)
            trainer.save_checkpoint(self.path, weights_only=False)
        self._random_states, self._saved_at = [], time.monotonic()
        if trainer.strategy.reduce_boolean_decision(self._terminating, all=False):
            rank_zero_info(f"\nStopped by a signal after step {trainer.global_step}, which is saved in {self.path}.")
            if trainer.strategy.reduce_boolean_decision(self._requeuing, all=False) and trainer.is_global_zero:
                requeue()
            environment = getattr(trainer.strategy, "cluster_environment", None)
            launched_here = (
                isinstance(environment, LightningEnvironment) and not environment.creates_processes_externally
            )
            # Lightning kills the process that launched the others as soon as one of them reports a failure.
            is_child = trainer.strategy.broadcast(launched_here) and not trainer.is_global_zero
            raise SystemExit(0 if is_child else _TERMINATED)

    def state_dict(self) -> State:
        return {"random_states": self._random_states}

    def load_state_dict(self, state_dict: State) -> None:
        self._random_states = state_dict["random_states"]
