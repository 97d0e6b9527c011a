"""Finding the metric that an evaluation updates, and which of its scores come from one input."""

from typing import Any

import numpy as np
from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_tpauc.data._batches import tensors_of
from lightning_tpauc.functional._distributed import gather_objects
from lightning_tpauc.metrics._exact import TwoWayPartialAUC
from lightning_tpauc.module._stage_metrics import StageScores


class MetricWatch:
    """Picks the first ``TwoWayPartialAUC`` of a module that gains scores during one evaluation.

    The mixin's own goes first, since a threshold must be on the scale of its logits.
    """

    def __init__(self, module: LightningModule) -> None:
        self._module = module
        self._before = {name: metric.num_batches() for name, metric in self._metrics().items()}

    def _metrics(self) -> dict[str, TwoWayPartialAUC]:
        found = [(name, part) for name, part in self._module.named_modules() if isinstance(part, TwoWayPartialAUC)]
        return dict(sorted(found, key=lambda item: not isinstance(item[1], StageScores)))

    def updated(self) -> list[str]:
        """Return the names of the metrics that this rank has updated."""
        return [name for name, metric in self._metrics().items() if metric.num_batches() > self._before.get(name, 0)]

    def agreed(self, group: Any) -> TwoWayPartialAUC | None:
        """Return the same metric on every rank. Every rank must call it."""
        names = [name for names in gather_objects(self.updated(), group) for name in names]
        return self._metrics().get(names[0]) if names else None

    def local(self) -> TwoWayPartialAUC | None:
        """Return the metric that this rank has updated."""
        return next((self._metrics()[name] for name in self.updated()), None)


def scores_per_input(scores: Tensor, batch: Any) -> int:
    """Return the pixels of a mask, or 1."""
    inputs = next(map(len, tensors_of(batch)), 0)
    return len(scores) // inputs if 0 < inputs < len(scores) and len(scores) % inputs == 0 else 1


class PixelGroups:
    """Notes which scores come from one input. The pixels of a mask are not independent samples."""

    def __init__(self) -> None:
        self._batches: list[tuple[int, int]] = []

    def add(self, scores: Tensor, batch: Any) -> None:
        """Note one batch."""
        pixels = scores_per_input(scores, batch)
        self._batches.append((len(scores) // pixels, pixels))

    def gathered(self, group: Any) -> np.ndarray | None:
        """Return the input of each score of all ranks, unless each has only one. Every rank must call it."""
        batches = [batch for batches in gather_objects(self._batches, group) for batch in batches]
        if all(pixels == 1 for _, pixels in batches):
            return None
        inputs, pixels = zip(*batches, strict=True)
        return np.repeat(np.arange(sum(inputs)), np.repeat(pixels, inputs))
