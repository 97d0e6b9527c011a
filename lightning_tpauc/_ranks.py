"""The processes that hold different samples. Under tensor parallelism they are not all of the processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist

from lightning_tpauc._call_stack import calling_trainer
from lightning_tpauc._types import Group

_chosen_groups: list[Any] = []


@contextmanager
def data_parallel_group(group: Group) -> Iterator[None]:
    """Tell the losses, metrics and samplers which process group to work across, in a loop without a Trainer.

    Args:
        group: The processes that get different samples, such as ``mesh["data_parallel"].get_group()``.

    Examples:
        >>> import torch
        >>> from lightning_tpauc import TPAUCLoss
        >>> with data_parallel_group(None):  # None is all processes
        ...     loss = TPAUCLoss()(torch.zeros(4), torch.tensor([1, 0, 0, 0]))
    """
    _chosen_groups.append(group)
    try:
        yield
    finally:
        _chosen_groups.pop()


def is_distributed() -> bool:
    """Say whether this process belongs to a process group."""
    return dist.is_available() and dist.is_initialized()


def data_group(trainer: Any = None) -> Any:
    """Return the data-parallel group, or None for all processes. Ask at call time: modules are built before it.

    A group that ``data_parallel_group`` has named wins. Without a ``trainer``, the host is asked for one.
    """
    if _chosen_groups:
        return _chosen_groups[-1]
    if not is_distributed() or dist.get_world_size() == 1:
        return None
    return _group_of(trainer or calling_trainer())


def _group_of(trainer: Any) -> Any:
    if trainer is None or not hasattr(type(trainer.strategy), "device_mesh"):
        return None
    mesh = trainer.lightning_module.device_mesh
    if mesh is None:
        return None
    return mesh.get_group("data_parallel")


def world_size(group: Group) -> int:
    """Return the number of processes in a group."""
    if not is_distributed():
        return 1
    return dist.get_world_size(group)


def rank(group: Group) -> int:
    """Return this process's place among them."""
    if not is_distributed():
        return 0
    return dist.get_rank(group)
