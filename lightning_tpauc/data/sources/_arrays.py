"""Arrays in NumPy's files: signals, volumes, images, or embeddings that have been computed already."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from lightning_tpauc.data.inputs._base import Form, Inputs, load_array
from lightning_tpauc.data.sources._base import DigestedSource
from lightning_tpauc.data.sources._dataset import array_digest, array_originals, catalog_of_labels
from lightning_tpauc.data.sources._listing import Catalog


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

    def __getstate__(self) -> dict[str, Any]:
        """A worker maps the file again, and is not sent its content."""
        return {name: value for name, value in vars(self).items() if name != "_samples"}

    def _named(self, given: Any, option: str) -> Any:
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
            names = [self.inputs] if self.inputs else [name for name in samples.files if name not in roles]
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
        return load_array(self.path) if isinstance(self.path, str | os.PathLike) else np.asanyarray(self.path)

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

    def originals(self) -> np.ndarray:
        return array_originals(self._samples)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._trained = True
