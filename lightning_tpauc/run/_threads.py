"""Training a small network on one thread."""

import math
import os
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.module._classifier import TPAUCClassifier

_MOST_WORK = 10_000_000  # a batch's rows times the weights


class OneThreadIfSmall(Callback):
    """A small table's steps are too short to share. Further threads would save no time, and spin while they wait."""

    def __init__(self) -> None:
        self._threads: int | None = None

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        inputs = getattr(getattr(getattr(trainer, "datamodule", None), "source", None), "input_reader", None)
        is_table = isinstance(pl_module, TPAUCClassifier) and isinstance(inputs, TableInputs)
        if not is_table or pl_module.device.type != "cpu" or "OMP_NUM_THREADS" in os.environ:
            return
        rows = getattr(getattr(trainer.train_dataloader, "sampler", None), "batch_size", math.inf)
        weights = sum(parameter.numel() for parameter in pl_module.parameters() if parameter.requires_grad)
        if weights * rows <= _MOST_WORK:
            self._threads = torch.get_num_threads()
            torch.set_num_threads(1)

    def on_train_end(self, *_: Any) -> None:
        if self._threads is not None:
            torch.set_num_threads(self._threads)
            self._threads = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
