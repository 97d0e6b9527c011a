"""Serving both of Lightning's packages, whose classes are the same code but not the same classes."""

from typing import Any

import lightning.pytorch
import pytorch_lightning  # which `lightning` depends on

WANDB_LOGGERS = (lightning.pytorch.loggers.WandbLogger, pytorch_lightning.loggers.WandbLogger)
TENSORBOARD_LOGGERS = (lightning.pytorch.loggers.TensorBoardLogger, pytorch_lightning.loggers.TensorBoardLogger)
OtherCallback: Any = pytorch_lightning.Callback  # a second base, which lets that package's Trainer accept a callback
