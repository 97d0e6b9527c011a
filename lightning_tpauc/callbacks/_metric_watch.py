"""Finding the metric that an evaluation updates, and following the hardest samples that it is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.functional._inputs import IGNORED, plain_tensor
from lightning_tpauc.metrics import TwoWayPartialAUC
from lightning_tpauc.reporting._snapshot import HardSample

_THUMBNAIL = 128


class MetricWatch:
    """Picks the first ``TwoWayPartialAUC`` of a module that gains scores during one evaluation."""

    def __init__(self, module: LightningModule) -> None:
        self._module = module
        self._before = {name: metric._num_batches() for name, metric in self._metrics().items()}

    def _metrics(self) -> dict[str, TwoWayPartialAUC]:
        return {name: part for name, part in self._module.named_modules() if isinstance(part, TwoWayPartialAUC)}

    def updated(self) -> list[str]:
        """Return the names of the metrics that this rank has updated."""
        return [name for name, metric in self._metrics().items() if metric._num_batches() > self._before.get(name, 0)]

    def agreed(self) -> TwoWayPartialAUC | None:
        """Return the same metric on every rank. Every rank must call it."""
        names = [name for names in gather_objects(self.updated()) for name in names]
        return self._metrics().get(names[0]) if names else None

    def local(self) -> TwoWayPartialAUC | None:
        """Return the metric that this rank has updated."""
        return next((self._metrics()[name] for name in self.updated()), None)


def _tensors_of(batch: Any) -> list[Tensor]:
    if isinstance(batch, Tensor):
        return [plain_tensor(batch)] if batch.ndim else []
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    return [tensor for part in parts for tensor in _tensors_of(part)]


def _scores_per_input(scores: Tensor, batch: Any) -> int:
    inputs = next(map(len, _tensors_of(batch)), 0)
    return len(scores) // inputs if 0 < inputs < len(scores) and len(scores) % inputs == 0 else 1


class PixelGroups:
    """Notes which scores come from one input. The pixels of a mask are not independent samples."""

    def __init__(self) -> None:
        self._batches: list[tuple[int, int]] = []

    def add(self, scores: Tensor, batch: Any) -> None:
        """Note one batch."""
        pixels = _scores_per_input(scores, batch)
        self._batches.append((len(scores) // pixels, pixels))

    def gathered(self) -> np.ndarray | None:
        """Return the input of each score of all ranks, unless each has only one. Every rank must call it."""
        batches = [batch for batches in gather_objects(self._batches) for batch in batches]
        if all(pixels == 1 for _, pixels in batches):
            return None
        inputs, pixels = zip(*batches, strict=True)
        return np.repeat(np.arange(sum(inputs)), np.repeat(pixels, inputs))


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

    def add(self, scores: Tensor, labels: Tensor, batch: Any, names: list[Any] | None, batch_name: str) -> None:
        """Consider one batch. Its inputs are shown if they are images."""
        images = next((part for part in _tensors_of(batch) if part.ndim == 4), None)
        pixels = _scores_per_input(scores, batch)
        if images is not None and (len(images) * pixels != len(scores) or images.shape[1] not in (1, 3)):
            images = None
        names = names if names is not None and len(names) * pixels == len(scores) else None
        for positive, members in ((True, labels == 1), (False, (labels != 1) & (labels != IGNORED))):
            places = members.nonzero()[:, 0]
            hardest = scores[places].float().topk(min(self._per_class, len(places)), largest=not positive).indices
            for place in places[hardest].tolist():
                row, pixel = divmod(place, pixels)
                name = f"{batch_name}, sample {row}" if names is None else str(names[row])
                name += f", pixel {pixel}" * (pixels > 1)
                image = None if images is None else _thumbnail(images[row])
                self._kept.append(HardSample(name, positive, scores[place].item(), image))
        self._kept = self._hardest_of(self._kept)

    def gathered(self) -> list[HardSample]:
        """Return the hardest of all ranks. Every rank must call it."""
        return self._hardest_of([sample for kept in gather_objects(self._kept) for sample in kept])
