"""The forms in which people's networks and labels come."""

from typing import Any

import torch
from torch import Tensor

from lightning_tpauc.functional._inputs import plain_tensor


def comes_from_sigmoid(preds: Tensor) -> bool:
    """Say whether the last thing that was done to some scores, but for reshaping them, was a sigmoid."""
    node: Any = preds.grad_fn
    while node is not None and node.name().startswith(("Squeeze", "View", "Select", "Alias")):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith("Sigmoid")


def one_logit(preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Turn two classes' logits into the logit of the second. Labels may have two columns too, as mixup's do."""
    preds, target = plain_tensor(preds), plain_tensor(target)
    if preds.ndim < 2 or preds.shape[1] != 2:
        raise ValueError(f"With `two_logits=True`, `preds` must have the shape (N, 2, ...), got {tuple(preds.shape)}.")
    if preds.dtype == torch.bfloat16:  # whose differences would tie. float16 must still be known as such.
        preds = preds.float()
    return preds[:, 1] - preds[:, 0], target[:, 1] if target.shape == preds.shape else target


def hardened(target: Tensor) -> Tensor:
    """Give each soft label its likelier class, for whatever counts the classes. Other labels stay as they are."""
    return target.round() if target.is_floating_point() else target
