"""Collectives that tolerate uneven and empty ranks, and that give DDP the gradient of the global batch."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


def world_size() -> int:
    """Return the number of processes. Ask at call time: the group does not exist yet when modules are built."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """Return this process's rank."""
    return dist.get_rank() if world_size() > 1 else 0


def gather_uneven(tensor: Tensor, group: Any = None) -> list[Tensor]:
    """Return every rank's 1-D tensor, in the widest dtype of those that are not empty."""
    world = dist.get_world_size(group)
    header = torch.tensor([len(tensor), _DTYPES.index(tensor.dtype)], device=tensor.device)
    headers = [torch.empty_like(header) for _ in range(world)]
    dist.all_gather(headers, header, group=group)
    sizes, codes = torch.stack(headers).T.tolist()
    if not any(sizes):
        return [tensor] * world
    dtype = torch.bool
    for size, code in zip(sizes, codes, strict=True):
        dtype = torch.promote_types(dtype, _DTYPES[code]) if size else dtype
    padded = torch.zeros(max(sizes), dtype=dtype, device=tensor.device)
    padded[: len(tensor)] = tensor
    # Sent as bytes, since backends differ in the dtypes that they take.
    parts = [torch.empty_like(padded.view(torch.uint8)) for _ in range(world)]
    dist.all_gather(parts, padded.view(torch.uint8), group=group)
    return [part.view(dtype)[:size] for part, size in zip(parts, sizes, strict=True)]


def gather_as_sum(tensor: Tensor, group: Any = None) -> list[Tensor]:
    """Stand in for a gather whose parts will only be added up: return the one sum."""
    total = tensor.clone()
    dist.all_reduce(total, group=group)
    return [total]


def gather_objects(value: Any) -> list[Any]:
    """Return every rank's Python object."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def _with_gradient_of(value: Tensor, local: Tensor) -> Tensor:
    # DDP averages the ranks' gradients, where the parts of one global loss must add up.
    return value + world_size() * (local - local.detach())


def global_sum(local: Tensor) -> Tensor:
    """Return the sum over the ranks, with the gradient that DDP needs."""
    total = local.detach().clone()
    dist.all_reduce(total)
    return _with_gradient_of(total, local) if local.requires_grad else total


def global_batch(local: Tensor) -> Tensor:
    """Return the ranks' 1-D tensors end to end, with the gradient that DDP needs."""
    parts = gather_uneven(local.detach())
    if local.requires_grad:
        parts[rank()] = _with_gradient_of(parts[rank()], local)
    return torch.cat(parts)
