"""A network's inputs, which are one tensor or a dict of them, and the batches that hold them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_tpauc._importing import needs_extra
from lightning_tpauc.functional._inputs import plain_tensor

Tensors = Tensor | Mapping[str, Any]

AnyBatch = Tensors | Sequence[Any]  # inputs alone, or with their label and more
LABEL_KEYS = ("label", "labels", "target")


class WeightedBatch(NamedTuple):
    """A batch of data that has sample weights."""

    inputs: Any
    target: Tensor
    index: Tensor  # type: ignore[assignment]
    weight: Tensor


class BatchWithClasses(NamedTuple):
    """A batch that also says which of the data's original classes each sample is of."""

    inputs: Any
    target: Tensor
    index: Tensor  # type: ignore[assignment]
    weight: Tensor | None
    classes: Tensor


def weight_of(batch: AnyBatch) -> Tensor | None:
    """Return the sample weights of a batch, if it has any."""
    if not isinstance(batch, WeightedBatch | BatchWithClasses):
        return None
    return batch.weight


def map_inputs(function: Callable[[Tensor], Tensor], inputs: Tensors) -> Tensors:
    """Apply ``function`` to the tensor, or to each tensor of the dict."""
    if isinstance(inputs, Mapping):
        return {key: map_inputs(function, value) for key, value in inputs.items()}
    if not isinstance(inputs, Tensor):
        return inputs
    return function(inputs)


def is_empty(inputs: Tensors) -> bool:
    """Say whether a batch of inputs holds no sample."""
    if isinstance(inputs, Mapping):
        return any(map(is_empty, inputs.values()))
    return isinstance(inputs, Tensor) and len(inputs) == 0


def split_batch(batch: AnyBatch, labelled: bool = True) -> tuple[Tensors, Any, Any]:
    """Return the inputs, the label and any index of a sample or a batch: a tuple of them, or a dict with a label."""
    if isinstance(batch, Tensor):
        batch = [batch]
    if not isinstance(batch, Mapping):
        padded: list[Any] = [*batch, None, None]
        return padded[0], padded[1], padded[2]
    label = next((batch[key] for key in LABEL_KEYS if key in batch), None)
    if label is None and labelled:
        raise ValueError(f"A dict needs its label under one of {LABEL_KEYS}, and this one has the keys {list(batch)}.")
    return {key: value for key, value in batch.items() if key not in (*LABEL_KEYS, "index")}, label, batch.get("index")


def tensors_of(batch: AnyBatch) -> list[Tensor]:
    """Return the tensors of a batch that have a row for each input."""
    if isinstance(batch, Tensor):
        return [plain_tensor(batch)] if batch.ndim else []
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    return [tensor for part in parts for tensor in tensors_of(part)]


def stacked(samples: list[Any]) -> Any:
    """Return samples as one batch. They are tensors, arrays, numbers, text or PIL images, or dicts of those."""
    from PIL import Image

    first = samples[0]
    if isinstance(first, Mapping):
        return {key: stacked([sample[key] for sample in samples]) for key in first}
    if isinstance(first, str):
        return samples
    if isinstance(first, Image.Image):
        with needs_extra("images", "A Dataset of PIL images"):
            from torchvision.transforms.functional import to_tensor

        samples = list(map(to_tensor, samples))
    return torch.stack([plain_tensor(torch.as_tensor(sample)) for sample in samples])
