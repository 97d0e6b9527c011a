"""The processes that hold different samples. Under tensor parallelism they are not all of the processes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist
from torch.utils.data import DistributedSampler

from lightning_tpauc._call_stack import calling_trainer, evaluation_step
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


def each_loader(loaders: Any) -> list[Any]:
    """Return the loaders in a list, a mapping or a ``CombinedLoader``."""
    if isinstance(loaders, dict):
        parts = list(loaders.values())
    else:
        parts = getattr(loaders, "flattened", loaders)
    if isinstance(parts, list | tuple):
        return [loader for part in parts for loader in each_loader(part)]
    return [loaders]


def evaluation_loader(trainer: Any) -> Any:
    """Return the loader, or the loaders, of the validation or the test at hand."""
    if trainer.testing:
        return trainer.test_dataloaders
    return trainer.val_dataloaders


def _pads_as_torch_does(sampler: DistributedSampler[Any]) -> bool:
    kind = type(sampler)
    return kind.__iter__ is DistributedSampler.__iter__ or kind.__name__ == "DistributedSamplerWrapper"


def ends_with_repeat(rows: int) -> bool:
    """Say whether the last of a batch's ``rows`` is another rank's sample. Warn where that cannot be known."""
    step = evaluation_step() if is_distributed() else None
    if step is None or step[0].world_size == 1 or step[0].sanity_checking:
        return False
    trainer, loader_number, batch_number = step
    loader = each_loader(evaluation_loader(trainer))[loader_number]
    batches = getattr(loader, "batch_sampler", None)
    sampler = getattr(batches, "sampler", getattr(loader, "sampler", None))
    if getattr(batches, "drop_last", False):
        warnings.warn(
            "With `drop_last=True`, the samples that are evaluated depend on the number of ranks. Turn it off.",
            stacklevel=1,
        )
    if not isinstance(sampler, DistributedSampler) or not hasattr(sampler, "total_size"):
        return False
    size = len(sampler.dataset)  # type: ignore[arg-type]
    if sampler.total_size == size:
        return False
    left = sampler.num_samples - batch_number * (loader.batch_size or 0)
    in_order = _pads_as_torch_does(sampler) and loader.batch_size and getattr(loader, "in_order", True)
    if in_order and sampler.total_size > size and rows == min(left, loader.batch_size):
        return rows == left and sampler.rank + (sampler.num_samples - 1) * sampler.num_replicas >= size
    warnings.warn(
        f"The sampler gives the ranks {sampler.total_size} samples in all, of {size}, and it is not known which scores "
        "are affected, so the logged TPAUC can differ from that of one process. Give the DataLoader "
        "`sampler=EvaluationSampler(dataset)`, from `lightning_tpauc.data`.",
        stacklevel=1,
    )
    return False
