"""A source: a listing, and the way from its samples to tensors."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from lightning_tpauc.data._batches import Tensors
from lightning_tpauc.data.inputs._base import Inputs
from lightning_tpauc.data.sources._listing import Listing


class Source(Listing):
    """The base class of data sources. To write your own, implement ``catalog`` and ``load``.

    Examples:
        >>> from lightning_tpauc.data import Catalog
        >>> class Squares(Source):
        ...     def catalog(self):
        ...         return Catalog(np.arange(100), np.arange(100) % 2, ["even", "odd"])
        ...
        ...     def load(self, rows):
        ...         return torch.from_numpy(rows[:, None] ** 2).float()
        >>> Squares().input_shape()
        (1,)
    """

    @cached_property
    def input_reader(self) -> Inputs:
        """The object that turns raw inputs into tensors. It is the only part of a source that prediction keeps."""
        return Inputs()

    @abstractmethod
    def load(self, rows: np.ndarray) -> Tensors:
        """Return the inputs at the given positions in the catalog, as a tensor or a dict of tensors.

        ``rows`` holds at least one position. Images have the shape (N, C, H, W) and values from 0 to 1.
        """

    def open(self, device: torch.device) -> None:
        """Prepare for calls of ``load``. This runs before any DataLoader worker starts."""

    def fit(self, train_rows: np.ndarray) -> None:
        """Learn any preprocessing from the training split."""

    def state_dict(self) -> dict[str, Any]:
        """Return what ``fit`` learnt, in plain types, for the checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state that ``state_dict`` returned."""

    def unshared(self) -> Self:
        """Return a copy with the same samples, so that the preprocessing one run learns does not reach the next run."""
        copied = copy.copy(self)
        copied.input_reader = copy.deepcopy(self.input_reader)
        return copied

    def input_shape(self) -> tuple[int, ...]:
        """Return the shape of one input."""
        if form := self.input_reader.forms.get(""):
            return tuple(form.shape)
        first = self.load(np.zeros(1, dtype=np.int64))
        if not isinstance(first, Tensor):
            raise ValueError(
                "The inputs are a dict, which has no one shape. Pass a module that takes it as `backbone`."
            )
        return tuple(first.shape[1:])


class InMemorySource(Source):
    """A source that is small enough to be one tensor, kept on the training device."""

    _inputs: Tensor | None = None

    @abstractmethod
    def _read(self) -> Tensor:
        """Return every input, as floats or as uint8 pixels."""

    def _all_inputs(self) -> Tensor:
        if self._inputs is None:
            self._inputs = self._read()
        return self._inputs

    def open(self, device: torch.device) -> None:
        self._inputs = self._all_inputs().to(device)

    def load(self, rows: np.ndarray) -> Tensor:
        everything = self._all_inputs()
        inputs = everything.index_select(0, torch.from_numpy(rows).to(everything.device))
        return inputs.float().div_(255) if inputs.dtype == torch.uint8 else inputs


class DigestedSource(Source):
    """A source that tells its training data from other data with the same names, by a digest of the inputs."""

    _trained_content: str | None = None

    @abstractmethod
    def _digest(self) -> str | None:
        """Return the digest, if there can be one."""

    @cached_property
    def _content(self) -> str | None:
        return self._digest()

    def holds_training_data(self, possible_rows: Sequence[np.ndarray]) -> bool:
        return self._trained_content is None or self._trained_content == self._content

    def state_dict(self) -> dict[str, Any]:
        return {"content": self._content}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._trained_content = state.get("content")
