"""Refusing the ways of running on several processes that would train another model than one process does."""

from typing import Any

from torch import nn
from torch.utils.data import DistributedSampler

from lightning_tpauc._internals import given_train_loaders
from lightning_tpauc._ranks import data_group, is_distributed, world_size
from lightning_tpauc.data._sampler import StratifiedSampler
from lightning_tpauc.module._padding import each_loader

_AVERAGING_CLASSES = {"FSDPModule", "DDP", "DistributedDataParallel"}  # what fully_shard and replicate mix in


def check_processes(trainer: Any) -> None:
    """Refuse a strategy whose processes cannot reach each other through ``torch.distributed``."""
    if trainer.world_size > 1 and not is_distributed():
        raise ValueError(
            f"{type(trainer.strategy).__name__} does not use torch.distributed, so each process would pair and measure "
            'only its own samples. Use one device, or `strategy="ddp"`.'
        )


def check_training(trainer: Any, module: nn.Module) -> None:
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


def _inner_sampler(loader: Any) -> Any:
    return getattr(getattr(loader, "batch_sampler", None) or loader, "sampler", None)


def _check_sampler(trainer: Any) -> None:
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
