"""Collectives that tolerate uneven and empty ranks, and that give DDP the gradient of the global batch.

Each is told its process group, for which None means all processes.
"""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from lightning_tpauc._types import Group

_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


def _sendable(tensor: Tensor, group: Group) -> Tensor:
    """Move a tensor to a device that the backend serves. NCCL takes no tensor from the CPU."""
    served = [entry.partition(":")[0] for entry in dist.get_backend_config(group).split(",")]
    if tensor.device.type in served:
        return tensor
    return tensor.to(served[0])


def _first_rank(group: Group) -> int:
    if group is None:
        return 0
    return dist.get_global_rank(group, 0)


def gather_uneven(tensor: Tensor, group: Group = None, only_on_first: bool = False) -> list[Tensor]:
    """Return every rank's 1-D tensor, in the widest dtype of those that are not empty.

    With ``only_on_first``, the group's other ranks receive nothing, and get one empty tensor.
    """
    world, sent = dist.get_world_size(group), _sendable(tensor, group)
    header = torch.tensor([len(tensor), _DTYPES.index(tensor.dtype)], device=sent.device)
    headers = [torch.empty_like(header) for _ in range(world)]
    dist.all_gather(headers, header, group=group)
    sizes, codes = torch.stack(headers).T.tolist()
    if not any(sizes):
        return [tensor] * world
    dtype = torch.bool
    for size, code in zip(sizes, codes, strict=True):
        if size:
            dtype = torch.promote_types(dtype, _DTYPES[code])
    padded = torch.zeros(max(sizes), dtype=dtype, device=sent.device)
    padded[: len(tensor)] = sent
    # Sent as bytes, since backends differ in the dtypes that they take.
    sent = padded.view(torch.uint8)
    if only_on_first and dist.get_rank(group) > 0:
        dist.gather(sent, dst=_first_rank(group), group=group)
        return [tensor[:0]]
    parts = [torch.empty_like(sent) for _ in range(world)]
    if only_on_first:
        dist.gather(sent, parts, dst=_first_rank(group), group=group)
    else:
        dist.all_gather(parts, sent, group=group)
    return [part.view(dtype)[:size].to(tensor.device) for part, size in zip(parts, sizes, strict=True)]


def _reduced(tensor: Tensor, group: Group, operation: Any = None) -> Tensor:
    """Return the sum over the ranks, or the result of another ``ReduceOp``."""
    result = _sendable(tensor.detach(), group).clone()
    dist.all_reduce(result, dist.ReduceOp.SUM if operation is None else operation, group=group)
    return result.to(tensor.device)


def gather_as_sum(tensor: Tensor, group: Group = None) -> list[Tensor]:
    """Stand in for a gather whose parts will only be added up: return the one sum."""
    return [_reduced(tensor, group)]


def gather_objects(value: object, group: Group) -> list[Any]:
    """Return the Python object of every rank."""
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values = [value] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group=group)
    return values


def _with_gradient_of(value: Tensor, local: Tensor, group: Group) -> Tensor:
    # DDP and FSDP average the ranks' gradients, where the parts of one global loss must add up.
    return value + dist.get_world_size(group) * (local - local.detach())


def global_sum(local: Tensor, group: Group) -> Tensor:
    """Return the sum over the ranks, with the gradient that DDP needs."""
    total = _reduced(local, group)
    if not local.requires_grad:
        return total
    return _with_gradient_of(total, local, group)


def global_batch(local: Tensor, group: Group) -> Tensor:
    """Return the ranks' 1-D tensors end to end, with the gradient that DDP needs."""
    parts = gather_uneven(local.detach(), group)
    if local.requires_grad:
        own = dist.get_rank(group)
        parts[own] = _with_gradient_of(parts[own], local, group)
    return torch.cat(parts)


def global_max(local: Tensor, group: Group) -> Tensor:
    """Return the largest value over the ranks, without a gradient."""
    return _reduced(local, group, dist.ReduceOp.MAX)


class Span(NamedTuple):
    """The processes whose samples count together: those of a group, or this one alone."""

    distributed: bool = False
    group: Any = None

    def sum(self, local: Tensor) -> Tensor:
        """Return the sum over them."""
        if not self.distributed:
            return local
        return _reduced(local, self.group)

    def max(self, local: Tensor) -> Tensor:
        """Return the largest over them."""
        if not self.distributed:
            return local
        return _reduced(local, self.group, dist.ReduceOp.MAX)

    def joined(self, local: Tensor) -> Tensor:
        """Return their 1-D tensors end to end."""
        if not self.distributed:
            return local
        return torch.cat(gather_uneven(local, self.group))

    def joined_on_first(self, local: Tensor) -> Tensor:
        """Return the same on the first of them, and an empty tensor on the others."""
        if not self.distributed:
            return local
        return torch.cat(gather_uneven(local, self.group, only_on_first=True))

    @property
    def is_first(self) -> bool:
        """Whether this process is the first of them."""
        return not self.distributed or dist.get_rank(self.group) == 0


ALONE = Span()
