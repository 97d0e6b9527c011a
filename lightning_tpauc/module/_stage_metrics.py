"""The metrics that the mixin logs in validation and test. They all read one copy of the scores."""

import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_tpauc._internals import MovesWithoutCasting
from lightning_tpauc._ranks import data_parallel_group, world_size
from lightning_tpauc.functional import IGNORED, Region, Span, TooFewSamplesWarning, exact_values, float64_device
from lightning_tpauc.metrics import TwoWayPartialAUC
from lightning_tpauc.module._stage_loss import stage_loss


class StageScores(TwoWayPartialAUC):
    """The scores of one evaluation.

    It is quiet in the sanity check, whose two batches are often too few for the region through no fault of the user.
    """

    quiet = False
    objective: Callable[..., Tensor]
    _known: dict[Region, tuple[Tensor, Tensor]]

    def update(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> None:
        super().update(preds, target, sample_weight)
        self._known = {}

    def ignore_last_of(self, rows: int) -> None:
        """Leave out the last of the latest batch's ``rows``. It keeps its place, so that the batch keeps its shape."""
        self.latest_batch().labels.view(rows, -1)[-1] = IGNORED

    def result(self, quantity: str) -> Tensor:
        """Return "tpauc", "tpauc_signed", "tpauc_wide" or "loss". Every rank must call it."""
        span = Span(world_size(self.process_group) > 1, self.process_group)
        region = self.region.doubled() if quantity == "tpauc_wide" else self.region
        if quantity == "loss":
            with data_parallel_group(self.process_group):
                return stage_loss(self.samples(), self.layout, self.objective, span)
        if region not in self._known:
            with warnings.catch_warnings():
                if self.quiet:
                    warnings.simplefilter("ignore", TooFewSamplesWarning)
                self._known[region] = exact_values(self.batches(), self.layout, region, True, span)
        return self._known[region][quantity != "tpauc"]


class StageResult(MovesWithoutCasting, Metric):
    """One quantity of those scores, as the metric that Lightning logs and resets."""

    full_state_update = False

    def __init__(self, scores: StageScores, quantity: str) -> None:
        super().__init__(sync_on_compute=False)
        # Through partials, so that the scores do not become a part of each result too.
        self._result, self._forget = partial(StageScores.result, scores, quantity), partial(StageScores.reset, scores)

    def update(self) -> None:
        """Note that there are new scores."""

    def compute(self) -> Tensor:
        return self._result()

    def reset(self) -> None:
        super().reset()
        self._forget()

    def move(self, device: torch.device) -> torch.device:
        return float64_device(device)  # to which Lightning moves the result
