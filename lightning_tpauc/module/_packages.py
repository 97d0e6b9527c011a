"""Serving both of Lightning's packages, whose classes are the same code but not the same classes."""

from typing import Any

import lightning.pytorch
import pytorch_lightning  # which `lightning` depends on

WANDB_LOGGERS = (lightning.pytorch.loggers.WandbLogger, pytorch_lightning.loggers.WandbLogger)
TENSORBOARD_LOGGERS = (lightning.pytorch.loggers.TensorBoardLogger, pytorch_lightning.loggers.TensorBoardLogger)
OtherCallback: Any = pytorch_lightning.Callback  # a second base, which lets that package's Trainer accept a callback


class OutsideTheStep:
    """A first base for callbacks that have no use for these hooks. Lightning then spares every step their calls."""

    on_train_batch_start: Any = None
    on_before_zero_grad: Any = None
    on_before_backward: Any = None
    on_after_backward: Any = None
    on_before_optimizer_step: Any = None
