"""Any torch ``Dataset``."""

import hashlib
from collections.abc import Sized
from typing import Any

import numpy as np
from torch.utils.data import Dataset, Subset, TensorDataset

from lightning_tpauc.data._batches import Tensors, split_batch, stacked
from lightning_tpauc.data._copies import originals_of
from lightning_tpauc.data.sources._base import DigestedSource
from lightning_tpauc.data.sources._listing import Catalog, number_classes
from lightning_tpauc.data.tables._cells import label_key
from lightning_tpauc.functional import check_aligned


def _labels_of(dataset: Any) -> np.ndarray:
    """Find the labels without loading every sample, where the dataset allows."""
    if isinstance(dataset, Subset):
        return _labels_of(dataset.dataset)[np.asarray(dataset.indices)]
    if isinstance(dataset, TensorDataset):
        return dataset.tensors[1].cpu().numpy()
    if hasattr(dataset, "targets") and getattr(dataset, "target_transform", None) is None:
        return np.asarray(dataset.targets)
    return np.array([np.asarray(split_batch(dataset[row])[1]) for row in range(len(dataset))])


def _class_names_of(dataset: Any) -> Any:
    return _class_names_of(dataset.dataset) if isinstance(dataset, Subset) else getattr(dataset, "classes", None)


class TorchDataset(DigestedSource):
    """A map-style dataset of ``(input, label)`` pairs, or of dicts with the key label, labels or target.

    Args:
        dataset: Its inputs are tensors, arrays or PIL images of one shape, or dicts of those.
        labels: A label for each sample, if reading them from the dataset would be slow.
        groups: A name for each sample; samples of one group stay in one split.

    Examples:
        >>> import torch
        >>> TorchDataset(TensorDataset(torch.zeros(4, 3), torch.tensor([0, 1, 0, 0]))).catalog().class_names
        ['0', '1']
    """

    def __init__(self, dataset: Dataset, *, labels: Any = None, groups: Any = None) -> None:
        if not isinstance(dataset, Sized):
            raise ValueError("The dataset needs a length and `dataset[i]`; an iterable dataset cannot be split.")
        check_aligned(labels=labels, groups=groups)
        self.dataset, self.labels, self.groups = dataset, labels, groups
        self._size = len(dataset)

    def catalog(self) -> Catalog:
        labels = _labels_of(self.dataset) if self.labels is None else np.asarray(self.labels)
        groups = None if self.groups is None else np.asarray(self.groups)
        for name, values in (("labels", labels), ("groups", groups)):
            if values is not None and values.size != self._size:
                raise ValueError(f"`{name}` needs one entry for each of the {self._size} samples, got {values.size}.")
        if labels.dtype.kind == "f" and np.isnan(labels).any():
            raise ValueError(f"Sample {np.isnan(labels).argmax()} has NaN for its label. Label it or leave it out.")
        ids, labels = np.arange(self._size), labels.reshape(-1)
        names = _class_names_of(self.dataset)
        if (
            self.labels is None
            and names
            and labels.dtype.kind in "iu"
            and 0 <= labels.min() <= labels.max() < len(names)
        ):
            return Catalog(ids, labels, list(map(str, names)), groups=groups)
        classes, names = number_classes(
            map(label_key, (labels.astype(int) if labels.dtype == bool else labels).tolist())
        )
        return Catalog(ids, classes, names, indexed=False, groups=groups)

    def _digest(self) -> str | None:
        """Only tensors are known to be the same each time. Any other dataset may augment at random."""
        if not isinstance(self.dataset, TensorDataset):
            return None
        inputs = self.dataset.tensors[0].detach()[:: max(1, self._size // 1000)]
        return hashlib.sha256(inputs.cpu().float().numpy().tobytes()).hexdigest()

    def originals(self) -> np.ndarray | None:
        if not isinstance(self.dataset, TensorDataset):
            return None
        inputs = self.dataset.tensors[0].detach().cpu().reshape(self._size, -1)
        digests = np.array([hashlib.sha1(row.double().numpy().tobytes()).digest() for row in inputs])
        return originals_of(digests, (column.double().numpy() for column in inputs.T))

    def load(self, rows: np.ndarray) -> Tensors:
        return stacked([split_batch(self.dataset[row], labelled=False)[0] for row in rows.tolist()])
