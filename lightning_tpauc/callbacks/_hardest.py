"""Following the hardest samples of an evaluation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.data._batches import tensors_of
from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.functional._inputs import IGNORED
from lightning_tpauc.module._metric_watch import scores_per_input
from lightning_tpauc.reporting._snapshot import HardSample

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

    def add(self, scores: Tensor, labels: Tensor, batch: Any, names: list[Any] | None, batch_name: str) -> None:
        """Consider one batch. Its inputs are shown if they are images."""
        images = next((part for part in tensors_of(batch) if part.ndim == 4), None)
        pixels = scores_per_input(scores, batch)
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

    def gathered(self, group: Any) -> list[HardSample]:
        """Return the hardest of all ranks. Every rank must call it."""
        return self._hardest_of([sample for kept in gather_objects(self._kept, group) for sample in kept])
