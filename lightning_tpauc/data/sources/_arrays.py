"""Sources of numbered samples: any torch ``Dataset``, and arrays in NumPy's files."""

import hashlib
import os
from collections.abc import Sequence, Sized
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, Subset, TensorDataset

from lightning_tpauc._types import State
from lightning_tpauc.data._batches import Tensors, split_batch, stacked
from lightning_tpauc.data._copies import Contents, array_contents
from lightning_tpauc.data.inputs._base import Form, Inputs, as_array, load_array, tensor_of
from lightning_tpauc.data.sources._base import Catalog, DigestedSource, number_classes
from lightning_tpauc.data.tables._cells import label_key
from lightning_tpauc.functional._inputs import check_aligned
from lightning_tpauc.functional._labels import checked_names


def _labels_of(dataset: Any) -> np.ndarray:
    """Find the labels without loading every sample, where the dataset allows."""
    if isinstance(dataset, Subset):
        return _labels_of(dataset.dataset)[np.asarray(dataset.indices)]
    if isinstance(dataset, TensorDataset):
        return dataset.tensors[1].cpu().numpy()
    if hasattr(dataset, "targets") and getattr(dataset, "target_transform", None) is None:
        return np.asarray(dataset.targets)
    return np.array([np.asarray(split_batch(dataset[row])[1]) for row in range(len(dataset))])


def _class_names_of(dataset: object) -> Any:
    if isinstance(dataset, Subset):
        return _class_names_of(dataset.dataset)
    return getattr(dataset, "classes", None)


def _catalog_of_vectors(labels: np.ndarray, names: Any, groups: np.ndarray | None) -> Catalog:
    values, classes = np.unique(labels.astype(np.float64), return_inverse=True)
    class_names = ["" if np.isnan(value) else label_key(value) for value in values.tolist()]
    names = checked_names(range(labels.shape[1]) if names is None else names)
    if len(names) != labels.shape[1]:
        raise ValueError(f"Each sample has {labels.shape[1]} labels, and `label_names` has {len(names)}.")
    ids = np.arange(len(labels))
    return Catalog(ids, classes.reshape(labels.shape), class_names, indexed=False, groups=groups, label_names=names)


def catalog_of_labels(size: int, given: object, groups: object, label_names: Sequence[str] | None) -> Catalog:
    """Return the catalog of numbered samples, each with one label or a vector of them."""
    labels, groups = np.asarray(given), None if groups is None else np.asarray(groups)
    are_vectors = labels.ndim == 2 and (labels.shape[1] > 1 or label_names is not None)
    for name, values in (("labels", labels[:, 0] if are_vectors else labels), ("groups", groups)):
        if values is not None and values.size != size:
            raise ValueError(f"`{name}` needs one entry for each of the {size} samples, got {values.size}.")
    if are_vectors:
        if label_names is None:
            names = getattr(given, "columns", None)
        else:
            names = label_names
        return _catalog_of_vectors(labels, names, groups)
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise ValueError(f"Sample {np.isnan(labels).argmax()} has NaN for its label. Label it or leave it out.")
    labels = labels.reshape(-1).astype(
        int if labels.dtype == bool else str if labels.dtype.kind == "S" else labels.dtype
    )
    classes, class_names = number_classes(map(label_key, labels.tolist()))
    return Catalog(np.arange(size), classes, class_names, indexed=False, groups=groups)


def array_digest(samples: np.ndarray) -> str:
    """Return a digest of about a thousand of the samples."""
    digest = hashlib.sha256()
    for sample in samples[:: max(1, len(samples) // 1000)]:
        digest.update(sample.astype(np.float32).tobytes())
    return digest.hexdigest()


class TorchDataset(DigestedSource):
    """A data source that wraps a map-style torch ``Dataset``.

    The dataset's items are ``(input, label)`` pairs, or dicts with the key "label", "labels" or "target".

    A label may be a vector, with a number for each of several labels and NaN where one was not measured.

    Args:
        dataset: The dataset to wrap. Its inputs are tensors, arrays or PIL images of one shape, or dicts of those.
        labels: A label for each sample, if reading them from the dataset would be slow.
        groups: The group of each sample, such as its patient. Samples of one group stay in one split.
        label_names: The names of a vector's labels. By default the columns of a DataFrame `labels`, or else numbers.

    Examples:
        >>> import torch
        >>> TorchDataset(TensorDataset(torch.zeros(4, 3), torch.tensor([0, 1, 0, 0]))).catalog().class_names
        ['0', '1']
    """

    def __init__(
        self, dataset: Dataset, *, labels: Any = None, groups: Any = None, label_names: Sequence[str] | None = None
    ) -> None:
        if not isinstance(dataset, Sized):
            raise ValueError("The dataset needs a length and `dataset[i]`; an iterable dataset cannot be split.")
        check_aligned(labels=labels, groups=groups)
        self.dataset, self.labels, self.groups = dataset, labels, groups
        self._size, self.label_names = len(dataset), label_names

    def catalog(self) -> Catalog:
        if self.labels is not None:
            return catalog_of_labels(self._size, self.labels, self.groups, self.label_names)
        labels, names = _labels_of(self.dataset), _class_names_of(self.dataset)
        catalog = catalog_of_labels(self._size, labels, self.groups, self.label_names)
        are_indices = labels.dtype.kind in "iu" and catalog.label_names is None
        if names and are_indices and 0 <= labels.min() <= labels.max() < len(names):
            return Catalog(catalog.ids, labels.reshape(-1), list(map(str, names)), groups=catalog.groups)
        return catalog

    def _inputs(self) -> np.ndarray | None:
        inputs = tensor_of(self.dataset)
        return None if inputs is None else as_array(inputs)

    def _digest(self) -> str | None:
        inputs = self._inputs()
        if inputs is None:
            return None
        return array_digest(inputs)

    def contents(self) -> Contents | None:
        inputs = self._inputs()
        if inputs is None:
            return None
        return array_contents(inputs)

    def load(self, rows: np.ndarray) -> Tensors:
        return stacked([split_batch(self.dataset[row], labelled=False)[0] for row in rows.tolist()])


class Arrays(DigestedSource):
    """A data source for a NumPy array with one sample along each position of its first axis.

    A .npy file is memory-mapped, so it may be larger than the memory.

    Args:
        path: A .npy file, or a .npz file of named arrays. In Python also an array, which may be memory-mapped.
        label: The labels: a name in the .npz file, a .npy file, or in Python an array. With several labels, give a
            column for each.
        inputs: The name of the samples in the .npz file. By default it is the only array that has no other role.
        group: The group of each sample, in any of the forms that `label` takes. Samples of one group stay in one split.
        label_names: The names of several labels. By default they are numbered.

    Examples:
        >>> Arrays(np.zeros((4, 100)), label=np.array([0, 1, 0, 0])).input_shape()
        (100,)
    """

    _trained = False  # after which the data may be new, and lack labels

    def __init__(
        self,
        path: str,
        label: str | None,
        *,
        inputs: str | None = None,
        group: str | None = None,
        label_names: Sequence[str] | None = None,
    ) -> None:
        self.path, self.label, self.inputs, self.group, self.label_names = path, label, inputs, group, label_names

    def __getstate__(self) -> State:
        """A worker maps the file again, and is not sent its content."""
        return {name: value for name, value in vars(self).items() if name != "_samples"}

    def _named(self, given: object, option: str) -> Any:
        """Return the array that an option stands for. New data for a trained model may lack it."""
        if not isinstance(given, str | os.PathLike):
            return given
        if os.fspath(given).endswith(".npy"):
            return load_array(given)
        content = self._file()
        names = getattr(content, "files", [])
        if given not in names:
            if self._trained and option != "inputs":
                return None
            raise ValueError(f"`{option}` is {given!r}, which is neither a .npy file nor one of the arrays {names}.")
        try:
            return content[given]
        except ValueError:
            raise ValueError(f"The array {given!r} holds Python objects. Save it as numbers or as text.") from None

    @cached_property
    def _samples(self) -> np.ndarray:
        samples = self._file()
        if hasattr(samples, "files"):
            roles = [given for given in (self.label, self.group) if isinstance(given, str)]
            if self.inputs:
                names = [self.inputs]
            else:
                names = [name for name in samples.files if name not in roles]
            if len(names) != 1:
                raise ValueError(f"{self.path} holds the arrays {samples.files}. Name the samples with `inputs`.")
            samples = self._named(names[0], "inputs")
        if samples.ndim < 2 or samples.dtype.kind not in "biuf" or not samples.size:
            raise ValueError(
                f"The samples must be numbers with a first axis for the sample and at least one more, got the shape "
                f"{samples.shape} of {samples.dtype}."
            )
        return samples

    def _file(self) -> Any:
        if isinstance(self.path, str | os.PathLike):
            return load_array(self.path)
        return np.asanyarray(self.path)

    def catalog(self) -> Catalog:
        size, labels = len(self._samples), self._named(self.label, "label")
        if labels is None:
            return Catalog(np.arange(size), None, [])
        return catalog_of_labels(size, labels, self._named(self.group, "group"), self.label_names)

    def input_shape(self) -> tuple[int, ...]:
        return self._samples.shape[1:]

    def load(self, rows: np.ndarray) -> Tensor:
        samples = self._samples[rows]
        samples = samples.astype(samples.dtype if samples.dtype == np.uint8 else np.float32)
        return Inputs({"": Form(list(samples.shape[1:]))}).as_trained(samples).float()

    def _digest(self) -> str:
        return array_digest(self._samples)

    def contents(self) -> Contents:
        return array_contents(self._samples)

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._trained = True
