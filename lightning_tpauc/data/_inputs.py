"""A network's inputs, which are one tensor or a dict of them, and the batches that hold them."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

Inputs = Tensor | Mapping[str, Any]

_LABEL_KEYS = ("label", "labels", "target")


def map_inputs(function: Callable[[Tensor], Tensor], inputs: Inputs) -> Inputs:
    """Apply ``function`` to the tensor, or to each tensor of the dict."""
    if isinstance(inputs, Mapping):
        return {key: map_inputs(function, value) for key, value in inputs.items()}
    return function(inputs) if isinstance(inputs, Tensor) else inputs


def is_empty(inputs: Inputs) -> bool:
    """Say whether a batch of inputs holds no sample."""
    if isinstance(inputs, Mapping):
        return any(map(is_empty, inputs.values()))
    return isinstance(inputs, Tensor) and len(inputs) == 0


def split_batch(batch: Any, labelled: bool = True) -> tuple[Inputs, Any, Any]:
    """Return the inputs, the label and any index of a sample or a batch: a tuple of them, or a dict with a label."""
    if isinstance(batch, Tensor):
        batch = [batch]
    if not isinstance(batch, Mapping):
        padded: list[Any] = [*batch, None, None]
        return padded[0], padded[1], padded[2]
    label = next((batch[key] for key in _LABEL_KEYS if key in batch), None)
    if label is None and labelled:
        raise ValueError(f"A dict needs its label under one of {_LABEL_KEYS}, and this one has the keys {list(batch)}.")
    return {key: value for key, value in batch.items() if key not in (*_LABEL_KEYS, "index")}, label, batch.get("index")
