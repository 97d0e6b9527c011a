"""Logging the mixin's values after each step, when it is known which names the module has logged itself."""

from typing import Any

from lightning.pytorch import Callback


class StepLogger(Callback):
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
