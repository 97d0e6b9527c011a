"""The metrics that the mixin logs in validation and test. They all read one copy of the scores."""

import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_tpauc._internals import MovesWithoutCasting
from lightning_tpauc._ranks import data_parallel_group, world_size
from lightning_tpauc.functional._area import TooFewSamplesWarning, problem_values
from lightning_tpauc.functional._devices import float64_device
from lightning_tpauc.functional._distributed import Span
from lightning_tpauc.functional._inputs import IGNORED
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.metrics._exact import TwoWayPartialAUC
from lightning_tpauc.module._stage_loss import stage_loss


class StageScores(TwoWayPartialAUC):
    """The scores of one evaluation.

    It is quiet in the sanity check, whose two batches are often too few for the region through no fault of the user.
    """

    quiet = False
    has_names = False  # of its labels, which are otherwise numbered
    objective: Callable[..., Tensor]
    _known: dict[bool, Tensor]  # the labels' values, by whether they are of the wide regions

    @classmethod
    def of(cls, regions: Regions, has_names: bool, **options: Any) -> "StageScores":
        """Return the metric of one label or of many, each in its own region."""
        task: Any = {} if regions.names is None else {"task": "multilabel", "num_labels": len(regions.names)}
        scores = cls(**vars(regions.first), **task, **options)
        scores.regions, scores.has_names = regions, has_names
        return scores

    @cached_property
    def regions(self) -> Regions:
        """The region of each label."""
        names = None if self.layout.name == "binary" else map(str, range(self.layout.columns))
        return Regions.of(labels=names, **vars(self.region))

    def update(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> None:
        super().update(preds, target, sample_weight)
        self._known = {}

    def ignore_last_of(self, rows: int) -> None:
        """Leave out the last of the latest batch's ``rows``. It keeps its place, so that the batch keeps its shape."""
        self.latest_batch().labels.view(rows, -1)[-1] = IGNORED

    def result(self, quantity: str, label: int | None = None) -> Tensor:
        """Return "tpauc", "tpauc_signed", "tpauc_wide" or "loss", of one label or of all. Every rank must call it."""
        span = Span(world_size(self.process_group) > 1, self.process_group)
        if quantity == "loss":
            with data_parallel_group(self.process_group):
                return stage_loss(self.samples(), self.layout, self.objective, span)
        is_wide = quantity == "tpauc_wide"
        if is_wide not in self._known:
            self._known[is_wide] = self._values(is_wide, span)
        plain, signed, positives = self._known[is_wide].unbind(1)
        values = plain if quantity == "tpauc" else signed
        if label is not None:
            return values[label]
        if self.regions.left_out:
            counts = torch.tensor(list(map(self.regions.counts_in_mean, self.regions.by_name)), device=values.device)
            values = values.masked_fill(~counts, torch.nan)
        return self.layout.reduce(values, positives)

    def _values(self, is_wide: bool, span: Span) -> Tensor:
        regions = [region.doubled() if is_wide else region for region in self.regions.by_name.values()]
        with warnings.catch_warnings():
            if self.quiet or self.regions.left_out == "rare":
                warnings.simplefilter("ignore", TooFewSamplesWarning)
            for place, name in enumerate(self.regions.by_name):
                if not self.regions.counts_in_mean(name):
                    warnings.filterwarnings("ignore", f".* of column {place},", TooFewSamplesWarning)
            return problem_values(self.batches(), self.layout, regions, True, span)


class StageResult(MovesWithoutCasting, Metric):
    """One quantity of those scores, as the metric that Lightning logs and resets."""

    full_state_update = False

    def __init__(self, scores: StageScores, quantity: str, label: int | None = None) -> None:
        super().__init__(sync_on_compute=False)
        # Through partials, so that the scores do not become a part of each result too.
        self._result = partial(StageScores.result, scores, quantity, label)
        self._forget = partial(StageScores.reset, scores)

    def update(self) -> None:
        """Note that there are new scores."""

    def compute(self) -> Tensor:
        return self._result()

    def reset(self) -> None:
        super().reset()
        self._forget()

    def move(self, device: torch.device) -> torch.device:
        return float64_device(device)  # to which Lightning moves the result
