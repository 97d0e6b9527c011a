"""Synchronised batch norm that keeps the network what it is."""

import sys
from typing import Any

import pytorch_lightning.plugins
import torch
from lightning.pytorch.plugins import TorchSyncBatchNorm
from torch import nn

from lightning_tpauc._internals import is_batch_norm
from lightning_tpauc._ranks import data_group

_OtherPlugin: Any = pytorch_lightning.plugins.TorchSyncBatchNorm  # lets that package's Trainer accept the plugin


def _synchronised(name: str, layer: nn.Module) -> nn.Module:
    if type(layer).forward is nn.BatchNorm2d.forward:
        return nn.SyncBatchNorm.convert_sync_batchnorm(layer, data_group())
    if (timm := sys.modules.get("timm")) and type(layer).forward is timm.layers.BatchNormAct2d.forward:
        return timm.layers.convert_sync_batchnorm(layer, data_group())
    raise ValueError(
        f"`{name}` is a {type(layer).__name__}, whose own `forward` would be lost by synchronising it. Turn "
        "`sync_batchnorm` off, or make that layer hold a plain batch norm."
    )


class SafeSyncBatchNorm(TorchSyncBatchNorm, _OtherPlugin):
    """A Trainer plugin for synchronised batch norm that also works with timm's fused layers.

    Lightning's own plugin drops the activation in those layers. After training, the network gets its own layers back,
    with the statistics that were learnt.

    Examples:
        >>> from lightning.pytorch import Trainer
        >>> trainer = Trainer(sync_batchnorm=True, plugins=[SafeSyncBatchNorm()])
    """

    def __init__(self) -> None:
        self._originals: dict[str, nn.Module] = {}

    def apply(self, model: nn.Module) -> nn.Module:
        layers = [item for item in model.named_modules(remove_duplicate=False) if is_batch_norm(item[1])]
        self._originals = {name: layer for name, layer in layers if not isinstance(layer, nn.SyncBatchNorm)}
        converted = {layer: _synchronised(name, layer) for name, layer in self._originals.items()}
        for name, layer in self._originals.items():
            model.set_submodule(name, converted[layer])
        return model

    @torch.no_grad()
    def revert(self, model: nn.Module) -> nn.Module:
        for name, original in self._originals.items():
            trained = model.get_submodule(name)
            for key, tensor in (*trained.named_parameters(recurse=False), *trained.named_buffers(recurse=False)):
                setattr(original, key, tensor)
            model.set_submodule(name, original.train(trained.training))
        self._originals = {}
        return model
