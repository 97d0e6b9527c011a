"""Finding the sample that a ``DistributedSampler`` repeats to give every rank equally many."""

from typing import Any

from torch.utils.data import DistributedSampler
from torchmetrics.utilities import rank_zero_warn


def each_loader(loaders: Any) -> list[Any]:
    """Return the loaders in a list, a mapping or a ``CombinedLoader``."""
    parts = list(loaders.values()) if isinstance(loaders, dict) else getattr(loaders, "flattened", loaders)
    return [loader for part in parts for loader in each_loader(part)] if isinstance(parts, list | tuple) else [loaders]


def evaluation_loader(trainer: Any) -> Any:
    """Return the loader, or the loaders, of the validation or the test at hand."""
    return trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders


def _pads_as_torch_does(sampler: DistributedSampler[Any]) -> bool:
    kind = type(sampler)
    return kind.__iter__ is DistributedSampler.__iter__ or kind.__name__ == "DistributedSamplerWrapper"


def ends_with_repeat(trainer: Any, loader_number: int, batch_number: int, rows: int) -> bool:
    """Say whether the last of a batch's ``rows`` is another rank's sample. Warn where that cannot be known."""
    if trainer.world_size == 1 or trainer.sanity_checking:
        return False
    loader = each_loader(evaluation_loader(trainer))[loader_number]
    batches = getattr(loader, "batch_sampler", None)
    sampler = getattr(batches, "sampler", getattr(loader, "sampler", None))
    if getattr(batches, "drop_last", False):
        rank_zero_warn(
            "With `drop_last=True`, the samples that are evaluated depend on the number of ranks. Turn it off."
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
    rank_zero_warn(
        f"The sampler gives the ranks {sampler.total_size} samples in all, of {size}, and it is not known which scores "
        "are affected, so the logged TPAUC can differ from that of one process. Give the DataLoader "
        "`sampler=EvaluationSampler(dataset)`, from `lightning_tpauc.data`."
    )
    return False
