"""Noticing loaders and strategies that would train or measure something else than the user means."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils.data import DistributedSampler
from torchmetrics.utilities import rank_zero_warn

from lightning_tpauc._internals import given_train_loaders
from lightning_tpauc._ranks import data_group, is_distributed, world_size
from lightning_tpauc._types import Group
from lightning_tpauc.data._sampler import StratifiedSampler
from lightning_tpauc.functional._distributed import global_sum
from lightning_tpauc.losses._values import Readout

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_FEWEST_BATCHES, _MOST_BATCHES = 10, 100
_TOLERATED_SHARE = 0.1

_AVERAGING_CLASSES = {"FSDPModule", "DDP", "DistributedDataParallel"}  # what fully_shard and replicate mix in


def each_loader(loaders: Any) -> list[Any]:
    """Return the loaders in a list, a mapping or a ``CombinedLoader``."""
    if isinstance(loaders, dict):
        parts = list(loaders.values())
    else:
        parts = getattr(loaders, "flattened", loaders)
    if isinstance(parts, list | tuple):
        return [loader for part in parts for loader in each_loader(part)]
    return [loaders]


def evaluation_loader(trainer: "Trainer") -> Any:
    """Return the loader, or the loaders, of the validation or the test at hand."""
    if trainer.testing:
        return trainer.test_dataloaders
    return trainer.val_dataloaders


def _pads_as_torch_does(sampler: DistributedSampler[Any]) -> bool:
    kind = type(sampler)
    return kind.__iter__ is DistributedSampler.__iter__ or kind.__name__ == "DistributedSamplerWrapper"


def ends_with_repeat(trainer: "Trainer", loader_number: int, batch_number: int, rows: int) -> bool:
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


def _warn_if_lacking(lacking: list[float]) -> None:
    if sum(lacking) > _TOLERATED_SHARE * len(lacking):
        rank_zero_warn(
            f"{sum(lacking):.0f} of the first {len(lacking)} training batches lack a class, so they hold no pairs and "
            "teach the TPAUC objective nothing. Give the DataLoader `sampler=StratifiedSampler(target, batch_size)` "
            "and that same `batch_size`. The sampler is in `lightning_tpauc.data`."
        )


class BalanceWatch:
    """Watches the first training batches, and warns at most once."""

    def __init__(self, readout: Readout) -> None:
        self._readout = readout
        self._counts: list[Tensor] | None = []

    def observe(self, target: Tensor, ignore_index: int | None, ends_epoch: bool, group: Group) -> None:
        """Count one batch, on every rank."""
        if self._counts is None:
            return
        if ignore_index is None:
            negative = target != 1
        else:
            negative = (target != 1) & (target != ignore_index)
        self._counts.append(torch.stack([(target == 1).sum(), negative.sum()]))
        if len(self._counts) >= (_FEWEST_BATCHES if ends_epoch else _MOST_BATCHES):
            counts, self._counts = torch.stack(self._counts), None
            if world_size(group) > 1:
                counts = global_sum(counts, group)
            self._readout.add((counts == 0).any(1), _warn_if_lacking)


def check_processes(trainer: "Trainer") -> None:
    """Refuse a strategy whose processes cannot reach each other through ``torch.distributed``."""
    if trainer.world_size > 1 and not is_distributed():
        raise ValueError(
            f"{type(trainer.strategy).__name__} does not use torch.distributed, so each process would pair and measure "
            'only its own samples. Use one device, or `strategy="ddp"`.'
        )


def check_training(trainer: "Trainer", module: nn.Module) -> None:
    """Refuse a run before its first update."""
    _check_norm_layers(module)
    ranks = world_size(data_group(trainer))
    if ranks > 1:
        _check_sampler(trainer)
        if hasattr(type(trainer.strategy), "device_mesh"):
            _check_averaging(module, ranks)


def _check_norm_layers(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        # torch's converter keeps a fused layer's parts as children, and never calls them.
        if type(layer) is nn.SyncBatchNorm and any(not isinstance(part, nn.Identity) for part in layer.children()):
            raise ValueError(
                f"`sync_batchnorm=True` has dropped the activation inside `{name}`, so this is no longer your network. "
                "Build the model again, and give the Trainer `plugins=[SafeSyncBatchNorm()]`, from "
                "`lightning_tpauc.callbacks`."
            )


def _inner_sampler(loader: object) -> Any:
    return getattr(getattr(loader, "batch_sampler", None) or loader, "sampler", None)


def _check_sampler(trainer: "Trainer") -> None:
    used = each_loader(trainer.train_dataloader)
    if not any(type(_inner_sampler(one)) is DistributedSampler and one.batch_size in (None, 1) for one in used):
        return
    # That is what Lightning makes of a loader with a `batch_sampler`. Only its source knows what was there before.
    given = each_loader(given_train_loaders(trainer))
    if any(isinstance(_inner_sampler(one), StratifiedSampler) and one.batch_size is None for one in given):
        raise ValueError(
            "On several processes Lightning replaces a `batch_sampler`, and the `StratifiedSampler` in it. Give the "
            "DataLoader `sampler=StratifiedSampler(target, batch_size)` and that same `batch_size`."
        )


def _check_averaging(module: nn.Module, ranks: int) -> None:
    averaged = {
        id(parameter)
        for part in module.modules()
        if _AVERAGING_CLASSES & {kind.__name__ for kind in type(part).__mro__}
        for parameter in part.parameters()
    }
    for name, parameter in module.named_parameters():
        if parameter.requires_grad and id(parameter) not in averaged:
            raise ValueError(
                f"Nothing averages the gradient of `{name}` over the {ranks} data-parallel ranks, so they would "
                "drift apart. In `configure_model`, apply `fully_shard` to every part that trains, with "
                '`mesh=self.device_mesh["data_parallel"]`; or use `strategy="ddp"`.'
            )
