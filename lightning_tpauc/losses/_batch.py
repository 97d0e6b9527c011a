"""One checked batch, in the form that every objective works on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_tpauc._types import Group
from lightning_tpauc.functional._distributed import global_batch, global_sum
from lightning_tpauc.functional._inputs import match_shapes, plain_tensor, spread_weights
from lightning_tpauc.losses._values import is_float16


class Batch(NamedTuple):
    """One checked batch, as ``BinaryObjective.risk`` and ``Weighting.weigh`` receive it.

    The scores are flat, in float32 or wider. The classes are masks, so that no shape depends on the data.

    Attributes:
        preds: Logits or probabilities, as they were given; shape (n,).
        classes: Shape (2, n): row 0 is 1 on the positives and row 1 on the negatives. Ignored samples are in neither.
        sample_index: Each sample's place in the training set, if given.
        from_logits: Whether ``preds`` are logits.
        distributed: Whether other processes hold the rest of the batch.
        sample_weight: Each sample's weight, only for an objective whose ``takes_weights`` is set. A sample with the
            soft label y is there twice: as a positive of weight y, and as a negative of weight 1 - y.
        process_group: The processes that hold the batch, if it is distributed. None means all of them.
        shares: Each label's ``1 - min_tpr`` and ``max_fpr``, where ``PerLabel`` hands this package's own objectives all
            labels at once. The scores then have the shape (labels, n), and these (2, labels, 1).

    Examples:
        >>> classes = torch.tensor([[1.0, 0.0], [0.0, 1.0]])  # a positive and a negative
        >>> Batch(torch.zeros(2), classes, None, from_logits=True, distributed=False).hardness()
        tensor([0.5000, 0.5000])
    """

    preds: Tensor
    classes: Tensor
    sample_index: Tensor | None
    from_logits: bool
    distributed: bool
    sample_weight: Tensor | None = None
    process_group: Any = None
    shares: Tensor | None = None

    def masses(self) -> Tensor:
        """Return ``classes`` times the samples' weights."""
        if self.sample_weight is None:
            return self.classes
        return self.classes * self.sample_weight

    def probabilities(self) -> Tensor:
        """Return the scores as probabilities from 0 to 1."""
        if self.from_logits:
            return self.preds.sigmoid()
        return self.preds

    def logits(self) -> Tensor:
        """Return the scores as logits."""
        if self.from_logits:
            return self.preds
        return self.preds.logit(torch.finfo(self.preds.dtype).eps)

    def hardness_logits(self) -> Tensor:
        """Return the logit of each sample's hardness."""
        return self.logits() * (self.classes[1] - self.classes[0])

    def hardness(self) -> Tensor:
        """Return each sample's hardness: 1 minus its probability for a positive, and its probability for a negative."""
        if self.from_logits:
            return self.hardness_logits().sigmoid()
        return self.classes[0] + self.preds * (self.classes[1] - self.classes[0])

    def total(self, local: Tensor) -> Tensor:
        """Add up a quantity over the processes."""
        if not self.distributed:
            return local
        return global_sum(local, self.process_group)

    def gathered(self) -> "Batch":
        """Return the batches of all processes, joined into one."""
        if not self.distributed:
            return self
        group = self.process_group
        labels = global_batch((self.classes[0] - self.classes[1]).to(torch.int8), group)
        preds = global_batch(self.preds, group)
        if self.sample_index is None:
            index = None
        else:
            index = global_batch(self.sample_index, group)
        if self.sample_weight is None:
            weights = None
        else:
            weights = global_batch(self.sample_weight, group)
        classes = torch.stack([labels == 1, labels == -1]).to(preds.dtype)
        return Batch(preds, classes, index, self.from_logits, False, weights)

    def detached(self) -> "Batch":
        """Return the batch without the gradient of its scores."""
        _, *rest = self  # torch 2.6 can compile neither `_replace` nor a slice
        return Batch(self.preds.detach(), *rest)  # type: ignore[arg-type]


def divisor_floor(dtype: torch.dtype) -> float:
    """Return the least that a sum of weights counts as. It leaves room to square it in the backward pass."""
    return 1e-100 if dtype == torch.float64 else 1e-13


def check_tensors(preds: Tensor, target: Tensor, index: Tensor | None) -> None:
    """Check types and shapes, which costs no synchronisation."""
    if not isinstance(preds, Tensor) or not isinstance(target, Tensor):
        raise TypeError(
            f"`preds` and `target` must be tensors, got {type(preds).__name__} and {type(target).__name__}."
        )
    if not preds.is_floating_point():
        raise ValueError(f"`preds` must be floating-point scores, got {preds.dtype}. Are the arguments swapped?")
    match_shapes(preds, target)
    if index is not None and (not isinstance(index, Tensor) or index.is_floating_point()):
        raise ValueError("`index` must be a tensor of integers: each sample's place in the training set.")


def _may_be_soft(target: Tensor, distributed: bool) -> bool:
    """Looking would make the host wait for a device, and all ranks must decide alike."""
    if not target.is_floating_point():
        return False
    return distributed or not target.is_cpu or torch.compiler.is_compiling() or bool(target.frac().any())


def read_batch(
    preds: Tensor,
    target: Tensor,
    index: Tensor | None,
    sample_weight: Tensor | None,
    *,
    from_logits: bool,
    ignore_index: int | None,
    check: Callable[..., Tensor] | None,
    distributed: bool,
    process_group: Group,
    takes_soft_labels: bool,
    skips_nan: bool,
    has_label_axis: bool,
) -> Batch:
    """Check the arguments of an objective. Extra dimensions, such as pixels, count as samples.

    With ``has_label_axis`` they have the shape (labels, n), and ``sample_weight`` the shape (n,).
    """
    check_tensors(preds, target, index)
    if preds.ndim == 2 and preds.shape[1] > 1 and not has_label_axis:
        raise ValueError(
            f"`preds` has {preds.shape[1]} columns. For several labels, wrap the objective in `PerLabel`; to pool "
            "all the columns, flatten `preds` and `target`."
        )
    shape, may_overflow = target.shape[1:] if has_label_axis else target.shape, is_float16(preds)
    preds, target = plain_tensor(preds), plain_tensor(target)
    if not has_label_axis and (preds.ndim != 1 or target.ndim != 1):
        preds, target = preds.reshape(-1), target.reshape(-1)
    if preds.dtype.itemsize < 4:
        preds = preds.float()
    if sample_weight is None:
        weights = None
    else:
        weights = spread_weights(plain_tensor(torch.as_tensor(sample_weight)), shape)
    if weights is not None:
        weights = weights.detach().to(preds.dtype).to(preds.device)
    counted = None
    if ignore_index is not None:
        counted = (target.short() if target.dtype == torch.uint8 else target) != ignore_index
    if skips_nan and target.is_floating_point():
        if counted is None:
            counted = ~target.isnan()
        else:
            counted = counted & ~target.isnan()
    if counted is not None:
        preds, target = torch.where(counted, preds, 0.5), target.masked_fill(~counted, 1)
    soft = takes_soft_labels and _may_be_soft(target, distributed)
    if check is not None and preds.numel():
        preds = check(preds, target, weights, from_logits, may_overflow, soft)
    positive = target == 1
    if soft:
        share = target.detach().to(preds.dtype).clamp_min(0)
        weights = torch.cat([share, 1 - share], -1) * (1 if weights is None else weights.repeat(2))
        positive = torch.cat([torch.ones_like(positive), torch.zeros_like(positive)], -1)
        preds, counted = preds.tile(2), None if counted is None else counted.tile(2)
    classes = torch.stack([positive, ~positive])
    if index is not None:
        index = plain_tensor(index).reshape(-1).to(preds.device, torch.int64)
        if soft:
            index = index.repeat(2)
    if counted is not None:
        classes = classes & counted
    if classes.is_cpu and not torch.compiler.is_compiling():
        classes = classes.view(torch.uint8)  # whose cast is vectorised, unlike that of booleans
    return Batch(preds, classes.to(preds.dtype), index, from_logits, distributed, weights, process_group)
