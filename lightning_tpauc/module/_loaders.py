"""Noticing loaders and strategies that would train or measure something else than the user means."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils.data import DistributedSampler
from torchmetrics.utilities import rank_zero_warn

from lightning_tpauc._internals import given_train_loaders
from lightning_tpauc._ranks import data_group, each_loader, is_distributed, world_size
from lightning_tpauc._types import Group
from lightning_tpauc.data._sampler import StratifiedSampler
from lightning_tpauc.functional._distributed import global_sum
from lightning_tpauc.losses._values import Readout

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_FEWEST_BATCHES, _MOST_BATCHES = 10, 100
_TOLERATED_SHARE = 0.1

_AVERAGING_CLASSES = {"FSDPModule", "DDP", "DistributedDataParallel"}  # what fully_shard and replicate mix in


def _warn_if_lacking(lacking: list[float]) -> None:
    if sum(lacking) > _TOLERATED_SHARE * len(lacking):
        rank_zero_warn(
            f"{sum(lacking):.0f} of the first {len(lacking)} training batches lack a class, so they have no "
            "region: pairwise objectives learn nothing from them, and `band` is plain cross-entropy. Give the "
            "DataLoader `sampler=StratifiedSampler(target, batch_size)` "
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
