"""What the exact and the binned metric share: their options, their plot, and states that keep their dtype."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_tpauc._internals import MovesWithoutCasting, plot_metric
from lightning_tpauc._ranks import ends_with_repeat
from lightning_tpauc.functional._devices import float64_device
from lightning_tpauc.functional._inputs import IGNORED, Average, Samples, Task, TaskName
from lightning_tpauc.functional._labels import Limit
from lightning_tpauc.functional._region import Edges, Region, Scale, Ties


class RegionMetric(MovesWithoutCasting, Metric):
    """A metric of one region of the ROC plane. A parent's ``.to(bfloat16)`` neither ties scores nor rounds counts."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    plot_upper_bound = 1.0
    __jit_unused_properties__ = [*Metric.__jit_unused_properties__, "min_tpr", "max_fpr"]

    def __init__(
        self,
        task: TaskName = "binary",
        *,
        min_tpr: Limit,
        max_fpr: Limit,
        edges: Edges = "floor",
        scale: Scale = "region",
        ties: Ties = "polygon",
        min_fpr: float = 0.0,
        signed: bool = False,
        num_classes: int | None = None,
        num_labels: int | None = None,
        labels: Sequence[str] | None = None,
        average: Average = "macro",
        softmax: bool = False,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.layout = Task(task, num_classes, num_labels, average, softmax, ignore_index, validate_args)
        self.regions = self.layout.regions(min_tpr, max_fpr, labels, min_fpr, edges, scale, ties)
        self.region, self._signed = self.regions.first, signed

    @property
    def min_tpr(self) -> Limit:
        """The lowest true positive rate that counts."""
        return self.regions.options()["min_tpr"]

    @property
    def max_fpr(self) -> Limit:
        """The highest false positive rate that counts."""
        return self.regions.options()["max_fpr"]

    @property
    def plot_lower_bound(self) -> float:  # type: ignore[override]
        return -1.0 if self._signed else 0.0

    @property
    def plot_legend_name(self) -> str | None:  # type: ignore[override]
        return {"multiclass": "Class", "multilabel": "Label"}.get(self.layout.name)

    def _state_name(self, stem: str) -> str:
        """Name a state after every option that ``update`` depends on.

        ``MetricCollection`` merges metrics whose states have the same names and are equal after one batch.
        """
        task = self.layout
        if task.name != "binary":
            options = [stem, task.name, str(task.columns)]
        else:
            options = [stem]
        if task.softmax:
            options.append("softmax")
        if task.ignore_index is not None:
            options.append(f"ignoring_{task.ignore_index}".replace("-", "minus_"))
        return "_".join(options)

    def _read(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None) -> Samples:
        if sample_weight is not None:
            self.region.require_exact_edges()
        samples = self.layout.read(preds, target, sample_weight)
        rows = len(target) if len(samples.labels) > 1 else len(samples.labels)
        if rows and ends_with_repeat(rows):  # it keeps its place, so that the batch keeps its shape
            samples.labels[-(len(samples.labels) // rows) :] = IGNORED
        return samples

    def region_of(self, column: int) -> Region:
        """Return the region of one class or label."""
        return list(self.regions.by_name.values())[column]

    def _synced(self) -> AbstractContextManager[None]:
        """Gather the states as ``compute`` does. Every rank must enter."""
        return self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute)

    def move(self, device: torch.device) -> torch.device:
        # Lightning moves a logged result to the metric's device, which must therefore have float64.
        return float64_device(device)

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot one value or several, by default the result of ``compute``. Returns the figure and its axes."""
        return plot_metric(self, val, ax)
