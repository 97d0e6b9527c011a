"""Finding the metric that an evaluation updates, and which of its scores come from one input."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_tpauc.functional import gather_objects, plain_tensor
from lightning_tpauc.metrics import TwoWayPartialAUC


class MetricWatch:
    """Picks the first ``TwoWayPartialAUC`` of a module that gains scores during one evaluation."""

    def __init__(self, module: LightningModule) -> None:
        self._module = module
        self._before = {name: metric.num_batches() for name, metric in self._metrics().items()}

    def _metrics(self) -> dict[str, TwoWayPartialAUC]:
        return {name: part for name, part in self._module.named_modules() if isinstance(part, TwoWayPartialAUC)}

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


def tensors_of(batch: Any) -> list[Tensor]:
    """Return the tensors of a batch that have a row for each input."""
    if isinstance(batch, Tensor):
        return [plain_tensor(batch)] if batch.ndim else []
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    return [tensor for part in parts for tensor in tensors_of(part)]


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
