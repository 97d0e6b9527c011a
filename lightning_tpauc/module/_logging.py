"""Logging the mixin's values after each step, when it is known which names the module has logged itself."""

from typing import Any

from lightning.pytorch import Callback

from lightning_tpauc.module._keeper import ThresholdKeeper
from lightning_tpauc.module._packages import OutsideTheStep


class StepLogger(OutsideTheStep, Callback):
    """Lightning refuses one name with two sets of options in one hook, so the mixin logs from a hook of its own."""

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        if hasattr(pl_module, "_tpauc_unlogged"):
            pl_module._tpauc_log_training()

    def on_test_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if hasattr(pl_module, "_tpauc_unlogged"):
            pl_module._tpauc_log_evaluation(batch_idx, dataloader_idx)

    on_validation_batch_end = on_test_batch_end

    def teardown(self, trainer: Any, *_: Any, **__: Any) -> None:
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]


def add_callbacks(trainer: Any) -> None:
    """Give a Trainer the callbacks that the mixin works through, unless it has them."""
    if any(isinstance(callback, StepLogger) for callback in trainer.callbacks):
        return
    keeps_threshold = any(isinstance(callback, ThresholdKeeper) for callback in trainer.callbacks)
    keeper = [] if keeps_threshold or trainer.state.fn != "fit" else [ThresholdKeeper()]
    trainer.callbacks = [StepLogger(), *keeper, *trainer.callbacks]


def note_threshold(trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
    """Lightning asks no callback about a checkpoint of weights alone."""
    for callback in trainer.callbacks:
        if isinstance(callback, ThresholdKeeper):
            callback.on_save_checkpoint(trainer, module, checkpoint)
