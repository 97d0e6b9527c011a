"""The base of objectives that keep running values for each positive."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from lightning_tpauc.losses._base import BinaryObjective, RunningState
from lightning_tpauc.losses._batch import Batch

_MOST_SAMPLES = 1 << 28


class PerSampleObjective(BinaryObjective):
    """An objective of the global batch's probabilities, whose tables grow with the largest index seen."""

    needs_index = True

    def __init__(self, tables: dict[str, float], scalars: dict[str, float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._initial = tables
        self.state = RunningState(
            **{name: torch.full((1,), value) for name, value in tables.items()},
            **{name: torch.tensor(value) for name, value in scalars.items()},
        )

    def risk(self, batch: Batch) -> Tensor:
        if not self.training:
            batch = batch._replace(sample_index=None)
        elif batch.sample_index is not None and len(batch.sample_index) != len(batch.preds):
            raise ValueError(
                f"{type(self).__name__} keeps a state for each score, and `index` has {len(batch.sample_index)} "
                f"entries for {len(batch.preds)} scores. One entry for each image cannot tell its pixels apart. For "
                "masks, use `band` or `tpauc`, which need no `index`."
            )
        elif batch.sample_index is None:
            raise ValueError(
                f"{type(self).__name__} keeps a state for each sample, so it needs `index=` with one entry for each "
                "score. `LongTailDataModule(return_indices=True)` supplies it."
            )
        batch = batch.gathered()
        scores, (positive, negative) = batch.probabilities(), batch.classes.bool()
        positives, negatives = scores[positive], scores[negative]
        if len(positives) == 0 or len(negatives) == 0:
            return scores.sum() * 0
        if scores.isnan().any():  # a step that overflowed is skipped, and must not spoil the state
            return scores.sum() * torch.nan
        if batch.sample_index is None:
            return self._evaluate(positives, negatives)
        low, high = (int(bound) for bound in torch.aminmax(batch.sample_index))
        if low < 0 or high >= _MOST_SAMPLES:
            raise ValueError(f"`index` must count samples from 0 to below {_MOST_SAMPLES:,}, got {low} to {high}.")
        for name, initial in self._initial.items():
            table = self.state[name]
            table = table.to(torch.promote_types(table.dtype, scores.dtype), copy=table.is_inference())
            if high >= len(table):  # in powers of two, so that growing stays cheap
                table = torch.nn.functional.pad(table, (0, (1 << high.bit_length()) - len(table)), value=initial)
            self.state[name] = table
        return self._step(positives, negatives, batch.sample_index[positive])

    def _store(self, name: str, index: Tensor, values: Tensor) -> None:
        # A batch may hold a positive twice, and every rank must keep the same one of its two values.
        table = self.state[name]
        table.scatter_reduce_(0, index, values.detach().to(table.dtype), "amax", include_self=False)

    @abstractmethod
    def _step(self, positives: Tensor, negatives: Tensor, index: Tensor) -> Tensor:
        """Update the state, and return the training loss."""

    @abstractmethod
    def _evaluate(self, positives: Tensor, negatives: Tensor) -> Tensor:
        """Return the objective of this batch alone, without the state."""
