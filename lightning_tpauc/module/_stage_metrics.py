"""The metrics that the mixin logs in validation and test."""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from lightning_tpauc.functional import IGNORED, TooFewSamplesWarning
from lightning_tpauc.losses import call_options
from lightning_tpauc.metrics import TwoWayPartialAUC

_PART = 4096  # samples that are paired at a time, which bounds the time of the O(n₊n₋) surrogates


class _StageMetric(TwoWayPartialAUC):
    def ignore_last_of(self, rows: int) -> None:
        """Leave out the last of the latest batch's ``rows``. It keeps its place, so that the batch keeps its shape."""
        self.latest_batch().labels.view(rows, -1)[-1] = IGNORED


class StageValue(_StageMetric):
    """Quiet in the sanity check, whose two batches are often too few for the region through no fault of the user."""

    quiet = False

    def compute(self) -> Tensor:
        with warnings.catch_warnings():
            if self.quiet:
                warnings.simplefilter("ignore", TooFewSamplesWarning)
            return super().compute()


class StageLoss(_StageMetric):
    """The objective over a whole evaluation. A mean over batches would be near 0 for data that is sorted by class."""

    objective: Callable[..., Tensor]

    def compute(self) -> Tensor:
        scores, labels, weights = self.samples()
        counted = (labels != IGNORED).any(1)
        scores, labels = scores[counted], labels[counted]
        weights = None if weights is None else weights[counted]
        target = labels.long().masked_fill(labels == IGNORED, self.layout.ignore_index or 0)
        if self.layout.name == "binary":
            scores, target = scores[:, 0], target[:, 0]
        # Every part takes every so-manyth sample in order of score, so the order of the data does not matter.
        order = (scores if scores.ndim == 1 else scores[:, 0]).argsort()
        count = max(1, math.ceil(len(order) / _PART))
        parts = (order[start::count] for start in range(count))
        return torch.stack([self._loss_of(scores, target, weights, rows) for rows in parts]).mean()

    def _loss_of(self, scores: Tensor, target: Tensor, weights: Tensor | None, rows: Tensor) -> Tensor:
        extras = call_options(None, None if weights is None else weights[rows])
        return self.objective(scores[rows], target[rows], **extras)
