"""What a report sends to the loggers: its pictures and, on request, the hardest samples."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_warn
from PIL import Image
from torch import Tensor

from lightning_tpauc._files import atomic_write
from lightning_tpauc._types import Group
from lightning_tpauc.data._batches import AnyBatch, tensors_of
from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.functional._inputs import IGNORED
from lightning_tpauc.module._keeper import scores_per_input
from lightning_tpauc.module._packages import TENSORBOARD_LOGGERS, WANDB_LOGGERS
from lightning_tpauc.reporting._figures import hardest_figure, render, snapshot_figure
from lightning_tpauc.reporting._snapshot import HardSample, Snapshot
from lightning_tpauc.reporting._wandb import wandb_charts

_THUMBNAIL = 128


def _thumbnail(image: Tensor) -> np.ndarray:
    image = image.detach().float().cpu()
    if image.min() < 0 or image.max() > 1:  # normalised by the user in a way that is not known here
        image = (image - image.min()) / (image.max() - image.min()).clamp_min(1e-12)
    if max(image.shape[1:]) > _THUMBNAIL:
        size = [max(1, side * _THUMBNAIL // max(image.shape[1:])) for side in image.shape[1:]]
        image = torch.nn.functional.interpolate(image[None], size, mode="area")[0]
    return image.expand(3, -1, -1).permute(1, 2, 0).mul(255).round().byte().contiguous().numpy()


class HardestSamples:
    """Keeps the lowest-scoring positives and the highest-scoring negatives, and nothing else."""

    def __init__(self, per_class: int) -> None:
        self._per_class = per_class
        self._kept: list[HardSample] = []

    def _hardest_of(self, samples: list[HardSample]) -> list[HardSample]:
        ranked = sorted(samples, key=lambda sample: (sample.score if sample.positive else -sample.score, sample.name))
        return [
            s for positive in (True, False) for s in [s for s in ranked if s.positive == positive][: self._per_class]
        ]

    def add(self, scores: Tensor, labels: Tensor, batch: AnyBatch, names: list[Any] | None, batch_name: str) -> None:
        """Consider one batch. Its inputs are shown if they are images."""
        images = next((part for part in tensors_of(batch) if part.ndim == 4), None)
        pixels = scores_per_input(scores, batch)
        if images is not None and (len(images) * pixels != len(scores) or images.shape[1] not in (1, 3)):
            images = None
        if not (names is not None and len(names) * pixels == len(scores)):
            names = None
        for positive, members in ((True, labels == 1), (False, (labels != 1) & (labels != IGNORED))):
            places = members.nonzero()[:, 0]
            hardest = scores[places].float().topk(min(self._per_class, len(places)), largest=not positive).indices
            for place in places[hardest].tolist():
                row, pixel = divmod(place, pixels)
                if names is None:
                    name = f"{batch_name}, sample {row}"
                else:
                    name = str(names[row])
                name += f", pixel {pixel}" * (pixels > 1)
                image = None if images is None else _thumbnail(images[row])
                self._kept.append(HardSample(name, positive, scores[place].item(), image))
        self._kept = self._hardest_of(self._kept)

    def gathered(self, group: Group) -> list[HardSample]:
        """Return the hardest of all ranks. Every rank must call it."""
        return self._hardest_of([sample for kept in gather_objects(self._kept, group) for sample in kept])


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
