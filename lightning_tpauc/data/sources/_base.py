"""A source lists labelled samples and loads them. The long tail, the split and the sampling are not its concern."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from lightning_tpauc._types import State
from lightning_tpauc.data._batches import Tensors
from lightning_tpauc.data._copies import Contents, array_contents
from lightning_tpauc.data.inputs._base import Inputs, Reading
from lightning_tpauc.data.tables._cells import label_key, tag_key
from lightning_tpauc.data.tables._roles import FittedRows

SPLITS = ("train", "val", "test")
_SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}


def split_name(name: str) -> str | None:
    """Return the split that a folder or a cell names, if it names one."""
    name = _SPLIT_ALIASES.get(name.casefold(), name.casefold())
    return name if name in SPLITS else None


@dataclass
class Catalog:
    """Lists a source's samples with their ids, classes and other metadata, but without their inputs.

    Each array has one entry for each sample.

    Attributes:
        ids: A unique string or number. The split depends on these, and not on their order.
        classes: An index into ``class_names``, or None if the samples have no labels. With ``label_names`` it has a
            column for each, and the class "" is an empty cell.
        class_names: The names of the classes, in the order in which they shrink when the data is made imbalanced.
        indexed: Whether users may give a class by its index. If not, a number is a label's value.
        groups: Samples of one group, such as a patient, stay in one split.
        splits: A ready-made split: "train", "val" or "test".
        parts: Parts that are made imbalanced separately and then pooled, such as a benchmark's official sets.
        folds: Ready-made folds for cross-validation, each named by a string.
        times: A number for each sample. The earliest samples are then used for training, and the latest for the test.
        typed: The "id" and the "group" exactly as the user's file has them, for outputs that join to it.
        label_names: The names of several columns of labels.
        tag_separator: The separator between tags, if each class is a list of tags such as ``Mass|Nodule``.
        spellings: How the user wrote a class's name, where ``class_names`` has it in another way.
        weights: The weight of each sample, in training and in the evaluation.
        times_are_dates: Whether ``times`` are days since 1970.
        first_gap: Where the first sample without a label stands, for a message.

    Examples:
        >>> catalog = Catalog(ids=np.arange(3), classes=np.array([0, 0, 1]), class_names=["sound", "faulty"])
    """

    ids: np.ndarray
    classes: np.ndarray | None
    class_names: list[str]
    _: KW_ONLY
    indexed: bool = True
    groups: np.ndarray | None = None
    splits: np.ndarray | None = None
    parts: np.ndarray | None = None
    folds: np.ndarray | None = None
    times: np.ndarray | None = None
    typed: dict[str, np.ndarray] = field(default_factory=dict)
    label_names: list[str] | None = None
    tag_separator: str | None = None
    spellings: dict[str, str] = field(default_factory=dict)
    weights: np.ndarray | None = None
    times_are_dates: bool = False
    first_gap: str = ""

    def key(self, name: object) -> str:
        """Return one spelling for the ways that the name of a class, or of a tag, is typed."""
        return label_key(name) if self.tag_separator is None else tag_key(name)


def number_classes(labels: Iterable[str]) -> tuple[np.ndarray, list[str]]:
    """Return each label's index, and the distinct labels in order: by value if all are numbers."""
    labels = list(labels)
    names = sorted(set(labels))
    if all(name.lstrip("-").replace(".", "", 1).isdecimal() for name in names):
        names.sort(key=float)
    places = {name: place for place, name in enumerate(names)}
    return np.array([places[label] for label in labels], dtype=np.int64), names


class Listing(ABC):
    """Says which samples there are, and what is known of each."""

    imbalance_ratio: float | None = None
    """The exponential long tail that a benchmark has by default. None for data that is not thinned unless asked."""

    def prepare(self) -> None:  # noqa: B027
        """Download the data, if that was requested. This runs on one process of each node."""

    @abstractmethod
    def catalog(self) -> Catalog:
        """Return the ``Catalog`` of the samples, reading no more of the data than is needed to list them."""

    def subgroups(self, by: str | int) -> np.ndarray:
        """Return the subgroup, such as the site, that ``--by`` finds for each sample of the catalog."""
        raise ValueError(f"`by` needs a table's column or a pattern for images' paths. {type(self).__name__} has none.")

    def details(self, row: int) -> dict[str, str]:
        """Return what a report shows of a sample beside its id, under short headings."""
        return {}

    def reading(self) -> Reading:
        """Return what is known of all samples beside their inputs: their times, and how they differ from training."""
        return Reading(())

    def inspect(self, rows: FittedRows) -> None:  # noqa: B027
        """Refuse what would mislead a model, once ``fit`` has seen these rows."""

    def copies(self) -> Contents | None:
        """Return what tells the copies among the samples before anything is fitted, if that can be known."""
        return self.contents()

    def contents(self) -> Contents | None:
        """Return what the fitted source's samples are known by in any other data, if that can be known."""
        return None

    def holds_training_data(self, possible_rows: Sequence[np.ndarray]) -> bool:
        """Say whether these are the inputs that a checkpoint was trained on, using one of the given sets of rows."""
        return True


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

    def state_dict(self) -> State:
        """Return what ``fit`` learnt, in plain types, for the checkpoint."""
        return {}

    def load_state_dict(self, state: State) -> None:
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

    def contents(self) -> Contents | None:
        return array_contents(self.load(np.arange(len(self._all_inputs()))).cpu().numpy())

    def open(self, device: torch.device) -> None:
        self._inputs = self._all_inputs().to(device)

    def load(self, rows: np.ndarray) -> Tensor:
        everything = self._all_inputs()
        inputs = everything.index_select(0, torch.from_numpy(rows).to(everything.device))
        if inputs.dtype != torch.uint8:
            return inputs
        return inputs.float().div_(255)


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

    def state_dict(self) -> State:
        return {"content": self._content}

    def load_state_dict(self, state: State) -> None:
        self._trained_content = state.get("content")
