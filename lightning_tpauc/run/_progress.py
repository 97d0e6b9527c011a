"""Showing how far training has come: a bar where it can be redrawn, and plain lines in a file."""

import sys
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress import ProgressBar

from lightning_tpauc._shell import can_redraw


class _Bar(TQDMProgressBar):
    def get_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(*args, **kwargs).items() if name != "v_num"}


class _EpochLines(ProgressBar):
    _is_on = True

    def disable(self) -> None:
        self._is_on = False

    def enable(self) -> None:
        self._is_on = True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        shown = [f"{name} {value:.4g}" for name, value in trainer.progress_bar_metrics.items()]
        if self._is_on:
            print(f"Epoch {trainer.current_epoch}: {', '.join(shown) or 'done'}", flush=True)


def progress_display() -> ProgressBar:
    """Return the callback that suits the output."""
    return _Bar() if can_redraw(sys.stdout) else _EpochLines()
