"""Sending a snapshot to each kind of logger."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_warn
from PIL import Image

from lightning_tpauc._files import atomic_write
from lightning_tpauc.module._packages import TENSORBOARD_LOGGERS, WANDB_LOGGERS
from lightning_tpauc.reporting._charts import wandb_charts
from lightning_tpauc.reporting._figures import hardest_figure, render, snapshot_figure
from lightning_tpauc.reporting._snapshot import Snapshot


@contextmanager
def never_fatal(action: str) -> Iterator[None]:
    """Turn a failure to log into a warning. Nothing inside may wait for other ranks."""
    try:
        yield
    except Exception as error:
        rank_zero_warn(f"Could not {action}, and the run goes on without it: {type(error).__name__}: {error}")


def wandb_runs(trainer: Trainer) -> list[Any]:
    """Return the wandb runs that this process logs to."""
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger.experiment for logger in loggers if isinstance(logger, WANDB_LOGGERS)]


def send_charts(trainer: Trainer, snapshot: Snapshot) -> None:
    """Give wandb the data of its own charts."""
    with never_fatal("send the charts to wandb"):
        for run in wandb_runs(trainer):
            if charts := wandb_charts(snapshot):
                run.log(charts | {"trainer/global_step": max(trainer.global_step - 1, 0)})


def send_pictures(trainer: Trainer, snapshot: Snapshot, history: Sequence[Mapping[str, float]]) -> None:
    """Give TensorBoard images. Other loggers but wandb's get PNG files in their folder."""
    step = max(trainer.global_step - 1, 0)
    others = [logger for logger in trainer.loggers if not isinstance(logger, WANDB_LOGGERS)]
    if not others:
        return
    with never_fatal("save the pictures"):
        pictures = {f"{snapshot.stage}_overview": render(snapshot_figure(snapshot, history))}
        if any(sample.image is not None for sample in snapshot.hardest):
            pictures[f"{snapshot.stage}_hardest"] = render(hardest_figure(snapshot.hardest))
        for logger in others:
            for name, png in pictures.items():
                if isinstance(logger, TENSORBOARD_LOGGERS):
                    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
                    logger.experiment.add_image(name, pixels, step, dataformats="HWC")
                elif folder := logger.log_dir or logger.save_dir:
                    with atomic_write(Path(folder, "pictures", f"{name}_step_{step:06d}.png")) as file:
                        file.write(png)
