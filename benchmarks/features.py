"""CIFAR-10 as the features of a frozen, pretrained network: a source for a linear head."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from lightning_tpauc._files import atomic_write
from lightning_tpauc.data import CIFAR10

NETWORK, SIDE = "resnet18.a1_in1k", 96


class CIFAR10Features(CIFAR10):
    """The pooled features of timm's ResNet-18, standardised on the training split.

    Args:
        root: As for ``CIFAR10``.
        cache: A .npy file that keeps the features. Computing them downloads the network's weights.
    """

    def __init__(self, root: str, cache: str) -> None:
        super().__init__(root)
        self.cache = cache
        self._features: Tensor | None = None

    def prepare(self) -> None:
        if Path(self.cache).is_file():
            return
        import timm

        network = timm.create_model(NETWORK, pretrained=True, num_classes=0).eval()
        mean, std = (torch.tensor(network.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
        rows, parts = np.arange(len(self.catalog().ids)), []
        with torch.inference_mode():
            for batch in np.array_split(rows, len(rows) // 128 + 1):
                images = interpolate(super().load(batch), SIDE, mode="bilinear")
                parts.append(network(((images - mean) / std).contiguous(memory_format=torch.channels_last)))
        with atomic_write(self.cache) as file:
            np.save(file, torch.cat(parts).numpy())

    def fit(self, train_rows: np.ndarray) -> None:
        if self._features is None:
            raw = torch.from_numpy(np.load(self.cache, allow_pickle=False))
            self._features = (raw - raw[train_rows].mean(0)) / raw[train_rows].std(0).clamp_min(1e-3)

    def open(self, device: torch.device) -> None:
        """There are no images to read."""

    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.load(np.zeros(1, dtype=np.int64)).shape[1:])

    def load(self, rows: np.ndarray) -> Tensor:
        assert self._features is not None
        return self._features[rows]
