"""Inputs that are tensors already, which every model takes. Tables and images add their own raw forms."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

from lightning_tpauc._types import State
from lightning_tpauc.data._batches import LABEL_KEYS, split_batch, stacked, tensors_of
from lightning_tpauc.data._copies import Contents, array_contents

_RANDOM_SAMPLERS = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


class Form(NamedTuple):
    """The shape of one sample's tensor, the name of its dtype, and another shape if it has had several."""

    shape: list[int]
    dtype: str = "float32"
    other_shape: list[int] | None = None

    @property
    def free_axes(self) -> list[int]:
        """Those of a batch whose sizes have varied, beside its first."""
        sizes = zip(self.shape, self.other_shape or self.shape, strict=True)
        return [axis for axis, (own, other) in enumerate(sizes, 1) if own != other]

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


def forms_of(batch: Any) -> dict[str, Form]:
    """Return the form of each input of a batch. A lone tensor has the empty name."""
    if not isinstance(batch, Tensor | Mapping | list | tuple):
        return {}
    inputs, label, _ = split_batch(batch, labelled=False)
    if isinstance(inputs, Mapping):
        named = dict(inputs)
    else:
        named = {"": inputs}
    if label is None:
        named.pop("y", None)  # which is then the label
    return {
        str(name): Form(list(value.shape[1:]), str(value.dtype).removeprefix("torch."))
        for name, value in named.items()
        if isinstance(value, Tensor)
    }


class Tracked(NamedTuple):
    """A share of the rows, as it was in training and as it is in new inputs.

    Attributes:
        what: The rows that it counts, as in "are empty".
        rows: Those that ``usual`` is of.
        matters: The least difference that does.
        part: The share of the new rows that ``now`` is of.
    """

    what: str
    usual: float
    now: float
    rows: float
    matters: float
    part: float = 1.0


class Reading(NamedTuple):
    """Raw inputs, ready to be scored.

    Attributes:
        batches: As a DataLoader gives them. They are decoded only when they are needed.
        ids: A name for each sample, or None if they are only numbered.
        groups: Gives each sample's group, or None if the inputs do not name it.
        subgroups: Gives, for a value of ``by``, each sample's subgroup or None.
        contents: Gives what the samples are known by, or None if that cannot be compared with training.
        weights: Gives each sample's weight, or None if the inputs have none.
        texts: Gives each sample's text, if it has one.
        times: Gives each sample's time, or None if the inputs have none.
        tracked: Gives, by column, the shares that are compared with those of training.
        cell: Gives what a table has under a name and in a row.
    """

    batches: Iterable[Any]
    ids: Any = None
    groups: Callable[[], np.ndarray | None] = lambda: None
    subgroups: Callable[[str | int], np.ndarray | None] = lambda by: None
    contents: Callable[[], Contents | None] = lambda: None
    weights: Callable[[], np.ndarray | None] = lambda: None
    texts: Callable[[], list[str]] = list
    times: Callable[[], np.ndarray | None] = lambda: None
    tracked: Callable[[], dict[str, list[Tracked]]] = dict
    cell: Callable[[str, int], str] = lambda name, row: ""


def is_numeric_array(raw: object) -> bool:
    """Say whether something is an array that torch can hold."""
    return isinstance(raw, np.ndarray) and raw.dtype.kind in "biuf"


def holds_tensors(raw: object) -> bool:
    """Say whether some inputs are what a network takes, and not rows or files that are still to be read."""
    if isinstance(raw, str | os.PathLike):
        return os.fspath(raw).endswith(".npy")
    return isinstance(raw, Tensor | Dataset | DataLoader | Mapping) or is_numeric_array(raw)


def load_array(path: str | os.PathLike[str]) -> Any:
    """Map a .npy file into memory, or open the arrays of a .npz file. Nothing is unpickled."""
    try:
        return np.load(Path(path).expanduser(), mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, BadZipFile):
        raise ValueError(
            f"{path} is not an array of numbers or text. Save one with `np.save`, and not with the dtype object."
        ) from None


def _collated(samples: list[Any]) -> Any:
    if isinstance(samples[0], tuple | list):
        return [stacked(list(parts)) for parts in zip(*samples, strict=True)]
    return stacked(samples)


def _reorders(part: object) -> bool:
    """Say whether a loader or a sampler shuffles or drops samples, itself or through one that it holds."""
    if (
        isinstance(part, _RANDOM_SAMPLERS)
        or getattr(part, "shuffle", False) is True
        or getattr(part, "drop_last", False)
    ):
        return True
    return any(_reorders(getattr(part, name)) for name in ("batch_sampler", "sampler") if hasattr(part, name))


def _as_tensor(array: np.ndarray) -> Any:
    if is_numeric_array(array):
        return torch.from_numpy(np.array(array))
    return array


def _in_order(loader: Iterable[Any]) -> Iterable[Any]:
    if _reorders(loader):
        raise ValueError(
            "The DataLoader shuffles or drops samples, so its scores could not be matched to them. Give its dataset."
        )
    return loader


def tensor_of(dataset: object, place: int = 0) -> Tensor | None:
    """Return a dataset's inputs, or another part, if that is one tensor. Any other dataset may augment at random."""
    if isinstance(dataset, Subset) and (whole := tensor_of(dataset.dataset, place)) is not None:
        return whole[list(dataset.indices)]
    if isinstance(dataset, TensorDataset) and place < len(dataset.tensors):
        return dataset.tensors[place]
    return None


def as_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor of any type and device for NumPy."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()


def _contents_of(samples: object, sampler: object = None) -> Contents | None:
    if isinstance(samples, Dataset):
        samples = tensor_of(samples) if isinstance(sampler, SequentialSampler | None) else None
    if isinstance(samples, Tensor):
        samples = as_array(samples)
    return array_contents(samples) if isinstance(samples, np.ndarray) else None


class Inputs:
    """Takes a tensor or an array, a dict of them, a Dataset or a DataLoader.

    Attributes:
        forms: What the network was trained on, as far as that is known.
    """

    kind = "tensors"

    def __init__(self, forms: Mapping[str, Form] | None = None) -> None:
        self._forms = dict(forms or {})

    @property
    def forms(self) -> dict[str, Form]:
        return self._forms

    def state(self) -> State:
        """Return all that ``restored`` needs, in plain types."""
        return {"kind": self.kind, "forms": {name: list(form) for name, form in self.forms.items()}}

    @classmethod
    def restored(cls, state: State) -> "Inputs":
        """Return the inputs whose ``state`` this is."""
        return cls({name: Form(*form) for name, form in state["forms"].items()})

    def also_taking(self, forms: Mapping[str, Form]) -> "Inputs":
        """Return inputs that know the forms of another batch too, if more axes differ in that one."""
        ranks = [{name: len(form.shape) for name, form in each.items()} for each in (self.forms, forms)]
        if ranks[0] != ranks[1]:
            return self
        wider = {name: form._replace(other_shape=forms[name].shape) for name, form in self.forms.items()}
        free = [sum(len(form.free_axes) for form in each.values()) for each in (self.forms, wider)]
        if free[1] > free[0]:
            return Inputs(wider)
        return self

    def suit(self, image_size: int | None = None, embedded: bool = False, coded: bool = False) -> None:
        """Hear the side at which the model sees images, that it embeds all columns, or that it takes their codes."""

    def kinds(self) -> list[int] | None:
        """Return, for each feature of a table, 0 for a number, 1 for a flag, or else how many codes it has."""
        return None

    def columns_read(self) -> tuple[list[str], str | int | None]:
        """Return the names of the columns that are read from a table, and its column of groups if it has one."""
        return [], None

    def option(self, name: str) -> Any:
        """Return one of a table's options as it was in training."""
        return None

    def move_to(self, device: torch.device) -> None:
        """Hear where the model is."""

    def read(self, raw: object, batch_size: int) -> Reading:
        """Turn whatever ``Run.predict`` is given into batches."""
        if isinstance(raw, str | os.PathLike) and os.fspath(raw).endswith(".npy"):
            return self.read(load_array(raw), batch_size)
        if isinstance(raw, np.memmap) and "" in self.forms and raw.ndim > len(self.forms[""].shape):
            starts = range(0, len(raw), batch_size)  # since it may be larger than the memory
            batches = (self.as_trained(raw[start : start + batch_size]) for start in starts)
            return Reading(batches, contents=lambda: _contents_of(raw))
        if isinstance(raw, DataLoader):
            return Reading(_in_order(raw), contents=lambda: _contents_of(raw.dataset, raw.sampler))
        if isinstance(raw, IterableDataset):
            return Reading(self._batches_of(raw, batch_size))
        if isinstance(raw, Dataset):
            loader = DataLoader(raw, batch_size, collate_fn=_collated, generator=torch.Generator())
            return Reading(loader, contents=lambda: _contents_of(raw))
        if isinstance(raw, Tensor) or is_numeric_array(raw):
            tensor = self.as_trained(raw)
            return Reading(tensor.split(batch_size), contents=lambda: _contents_of(tensor))
        if isinstance(raw, Mapping):
            return Reading(self._dict_batches(raw, batch_size))
        return self.read_raw(raw, batch_size)

    def read_raw(self, raw: object, batch_size: int) -> Reading:
        """Read what is neither a tensor nor a holder of tensors."""
        if isinstance(raw, Iterable) and not isinstance(raw, str | np.ndarray) and not hasattr(raw, "columns"):
            return Reading(self._batches_of(_in_order(raw), batch_size))
        raise TypeError(
            f"This model was trained on neither a table nor colour images, so it cannot read a {type(raw).__name__}. "
            "Give it a tensor, an array or its .npy file, a dict of tensors, a Dataset or a DataLoader. From an .npz "
            "file, load the array of samples first."
        )

    def _batches_of(self, items: Iterable[Any], batch_size: int) -> Iterator[Any]:
        """Take the batches of a loader of any kind as they are, and put single samples into batches."""
        rest = (apply_to_collection(item, np.ndarray, _as_tensor) for item in items)
        for first in rest:
            forms, known = forms_of(first), self.forms.keys() & forms_of(first).keys()
            is_batch = all(len(forms[name].shape) == len(self.forms[name].shape) for name in known)
            if tensors_of(first) and is_batch and (known or not isinstance(items, Dataset)):
                yield first
            elif isinstance(items, Dataset) or known:
                yield _collated([first, *islice(rest, batch_size - 1)])
            else:
                raise TypeError(f"This model takes tensors, and cannot read a {type(first).__name__}.")

    def as_trained(self, values: object, name: str = "") -> Tensor:
        """Give a lone sample its batch axis, and whole numbers the type that training had."""
        if isinstance(values, Tensor):
            tensor = values
        else:
            tensor = torch.from_numpy(np.array(values))
        if (form := self.forms.get(name)) is None:
            return tensor
        if list(tensor.shape) == form.shape or (form.free_axes and tensor.ndim == len(form.shape)):
            tensor = tensor[None]
        are_images = tensor.ndim == 4 and len(form.shape) == 3
        if are_images and tensor.shape[1] != form.shape[0]:
            raise ValueError(
                f"Images must have their channels first, as (N, {form.shape[0]}, H, W), got {tuple(tensor.shape)}."
            )
        if not form.is_float or tensor.is_floating_point():
            return tensor
        if are_images and tensor.dtype == torch.uint8:
            return tensor / 255
        return tensor.double()

    def _dict_batches(self, raw: Mapping[str, Any], batch_size: int) -> Iterator[dict[str, Any]]:
        if "" in self.forms:
            raise TypeError("This model takes one tensor, and not a dict. For a table, give a DataFrame.")
        if missing := [name for name in self.forms if name not in raw]:
            raise ValueError(
                f"The inputs lack {missing[0]!r}. The model was trained on {list(self.forms)}. "
                f"A label is told from the inputs only under one of the keys {LABEL_KEYS}."
            )
        parts = {
            name: self.as_trained(part, name) if isinstance(part, Tensor) or is_numeric_array(part) else part
            for name, part in raw.items()
        }
        sizes = {name: len(part) for name, part in parts.items()}
        if len(set(sizes.values())) != 1:
            raise ValueError(f"Each input needs one row for each sample, but their lengths are {sizes}.")
        for start in range(0, max(sizes.values()), batch_size):
            yield {name: part[start : start + batch_size] for name, part in parts.items()}
