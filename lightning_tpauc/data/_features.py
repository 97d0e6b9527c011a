"""A frozen network's features, computed once and then loaded in place of the images."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_tpauc._ranks import rank, world_size
from lightning_tpauc.data._loader import EvaluationBatches, SplitDataset
from lightning_tpauc.functional._distributed import gather_objects

_BATCH, _MOST_NUMBERS = 64, 2_000_000_000


class FeatureCache:
    """The features of one frozen body, by the samples' rows. The folds of a run share it."""

    def __init__(self) -> None:
        self._body = ""
        self._features, self._known = torch.empty(0), np.empty(0, dtype=bool)

    def load(self, rows: np.ndarray) -> Tensor:
        """Stand in for the source."""
        return self._features[rows]

    def of(
        self,
        dataset: SplitDataset,
        size: int,
        body: tuple[str, Callable[[Tensor], Any]],
        options: dict[str, Any],
        group: Any,
    ) -> SplitDataset:
        """Return a split with features for images, unless the body has none or they are too many. Every rank calls it.

        Args:
            dataset: The split.
            size: The samples of the whole source.
            body: The name of its weights, and the function that gives features.
            options: Those of a DataLoader.
            group: The processes that share the work.
        """
        name, compute = body
        if name != self._body:
            trial = compute(dataset.source.load(dataset.rows[:1]))  # type: ignore[arg-type]
            if trial is None or size * trial.shape[1] > _MOST_NUMBERS:
                return dataset
            self._body, self._features, self._known = (
                name,
                torch.empty(size, trial.shape[1]),
                np.zeros(size, dtype=bool),
            )
        if len(rows := dataset.rows[~self._known[dataset.rows]]):
            rank_zero_info(f"Computing the frozen body's features of {len(rows):,} images, once.")
            batches = EvaluationBatches(len(rows), _BATCH, world_size(group), rank(group))
            loader = DataLoader(replace(dataset, rows=rows), sampler=batches, **options)
            done = [
                (rows[request.places], compute(batch[0]).float().cpu())
                for request, batch in zip(batches, loader, strict=True)
                if len(request.places)
            ]
            for places, features in (pair for part in gather_objects(done, group) for pair in part):
                self._features[places], self._known[places] = features, True
        return replace(dataset, features=self.load)
