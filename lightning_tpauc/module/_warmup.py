"""When the warm-up ends."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from lightning_tpauc.functional._checks import check_share
from lightning_tpauc.functional._region import typed_decimal

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_DEFAULT_SHARE = 0.2
_EPOCHS_OF_AN_ENDLESS_RUN = 10


@dataclass(frozen=True)
class Warmup:
    """The length of the warm-up, in epochs, steps or as a share of the run. Resuming it needs no state."""

    epochs: float | None = None
    share: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        given = [f"`warmup_{name}`" for name, length in vars(self).items() if length is not None]
        if len(given) > 1:
            raise ValueError(f"Give the warm-up as {given[0]} or as {given[1]}, not as both.")
        if self.share is not None:
            check_share("warmup_share", self.share)
        if self.epochs is not None and not 0 <= self.epochs < math.inf:
            raise ValueError(f"`warmup_epochs` must be 0 or more, got {self.epochs}.")

    def is_off(self) -> bool:
        """Say whether there is no warm-up."""
        return 0 in (self.epochs, self.share, self.steps)

    def length(self, trainer: "Trainer") -> float:
        """Return the warm-up in epochs."""
        if self.epochs is not None:
            return self.epochs
        if self.steps is not None:
            return self.steps / _steps_in_an_epoch(trainer)
        share, planned = _DEFAULT_SHARE if self.share is None else self.share, planned_epochs(trainer)
        if planned == math.inf:
            return _EPOCHS_OF_AN_ENDLESS_RUN if share else 0
        return _exact_product(share, planned)

    def covers(self, trainer: "Trainer") -> bool:
        """Say whether the current training batch belongs to the warm-up."""
        if self.is_off():
            return False
        if is_finding_rate(trainer):  # the whole sweep is for the loss that the run will start with
            return True
        if self.steps is not None:
            return trainer.global_step < self.steps
        share = _DEFAULT_SHARE if self.share is None else self.share
        if self.epochs is None and trainer.max_steps > 0 and trainer.num_training_batches == math.inf:
            # Either limit may end a stream's run first.
            within_epochs = planned_epochs(trainer) == math.inf or trainer.current_epoch < self.length(trainer)
            return within_epochs and trainer.global_step < share * trainer.max_steps
        return trainer.current_epoch + _batch_number(trainer) / trainer.num_training_batches < self.length(trainer)

    def fills_run(self, trainer: "Trainer") -> bool:
        """Say whether even the last planned batch belongs to the warm-up."""
        if self.steps is not None and trainer.num_training_batches == math.inf:
            return 0 < trainer.max_steps <= self.steps
        if trainer.num_training_batches == math.inf:
            by_steps = self.epochs is None and trainer.max_steps > 0
            return self.share == 1 or (not by_steps and self.length(trainer) > planned_epochs(trainer) - 1)
        return self.length(trainer) > planned_epochs(trainer) - 1 / trainer.num_training_batches + 1e-9

    def concern(self, trainer: "Trainer") -> str | None:
        """Return what the user should know about this warm-up in this run."""
        if self.fills_run(trainer):
            return (
                f"The run is planned for {planned_epochs(trainer):g} epochs and the warm-up lasts "
                f"{self.length(trainer):g}, so the TPAUC objective will never be used. Train for longer, or shorten "
                "`warmup_epochs` or `warmup_share`."
            )
        if self.epochs and trainer.max_steps > 0 and trainer.num_training_batches == math.inf:
            return (
                "The warm-up is in epochs, but the data has no length, so `max_steps` may end the run before the "
                "TPAUC objective is used. Give `warmup_share` instead."
            )
        open_ended = trainer.max_steps <= 0 and trainer.max_epochs in (None, -1, 1000)  # 1000 is Lightning's default
        if self.epochs is None and self.steps is None and open_ended and self.length(trainer):
            return (
                f"The warm-up is a share of the run, but the run has no set length, so it lasts "
                f"{self.length(trainer):g} epochs. Set `max_epochs` in the Trainer, or give `warmup_epochs`."
            )
        patience = min((callback.patience for callback in trainer.early_stopping_callbacks), default=math.inf)
        if max(patience + 1, trainer.min_epochs or 0) <= self.length(trainer):
            return (
                f"Early stopping may end the run within its warm-up of {self.length(trainer):g} epochs, before the "
                f"TPAUC objective is used. Set `min_epochs` in the Trainer well above that, or shorten the warm-up."
            )
        return None


def _steps_in_an_epoch(trainer: "Trainer") -> float:
    batches = trainer.num_training_batches
    if batches == math.inf:
        return batches
    return math.ceil(batches / trainer.accumulate_grad_batches)


def _is_starting_epoch(trainer: "Trainer") -> bool:
    epochs = trainer.fit_loop.epoch_progress.current
    return epochs.ready > epochs.started  # type: ignore[attr-defined]


def _batch_number(trainer: "Trainer") -> int:
    if _is_starting_epoch(trainer):
        return 0
    return trainer.fit_loop.batch_idx


def is_on_a_batch(trainer: "Trainer") -> bool:
    """Say whether a training batch is under way, or an epoch's first is about to be."""
    batches = trainer.fit_loop.epoch_loop.batch_progress.current
    return trainer.training and (batches.ready > batches.completed or _is_starting_epoch(trainer))


@lru_cache
def _exact_product(first: float, second: float) -> float:
    return float(typed_decimal(first) * typed_decimal(second))


def is_finding_rate(trainer: "Trainer") -> bool:
    """Say whether ``lr_find`` is sweeping, which shortens the Trainer's run for the time being."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return any(type(callback).__module__.endswith(".tuner.lr_finder") for callback in callbacks)


def planned_epochs(trainer: "Trainer") -> float:
    """Return the length of the run in epochs, whichever of the Trainer's limits ends it."""
    if trainer.max_epochs in (None, -1):
        epochs = math.inf
    else:
        epochs = trainer.max_epochs
    if trainer.max_steps > 0 and trainer.num_training_batches < math.inf:
        return min(epochs, trainer.max_steps / _steps_in_an_epoch(trainer))
    return epochs


def is_last_step(trainer: "Trainer") -> bool:
    """Say whether the run is planned to end with the current batch."""
    last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    return (last_epoch and trainer.is_last_batch) or trainer.global_step + 1 == trainer.max_steps
