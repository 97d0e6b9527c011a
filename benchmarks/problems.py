"""The data that the objectives are tried on: tables, CIFAR-10-LT, and its features under a frozen network."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks.measure import is_tiny
from benchmarks.trials import Problem
from lightning_tpauc._files import atomic_write
from lightning_tpauc.data import CIFAR10, LongTailDataModule

SUBSETS = {"cifar10-lt-1": 2, "cifar10-lt-2": 1, "cifar10-lt-3": 3}  # the positive class of each
NETWORK, SIDE = "resnet18.a1_in1k", 96


def _standardised(inputs: Tensor, train: Tensor) -> Tensor:
    deviations = inputs[train].std(0)
    return (inputs - inputs[train].mean(0)) / torch.where(deviations > 1e-6, deviations, 1)


def regions(suite: Path) -> pd.DataFrame:
    return pd.read_csv(suite / "regions.csv", index_col="table")


def table(suite: Path, name: str, kind: str, seed: int) -> Problem:
    """Half of the rows train, a fifth validate, and the rest test. ``kind`` is a column of regions.csv."""
    frame = pd.read_parquet(suite / f"{name}.parquet")
    target = frame.pop("y").to_numpy() == 1
    train, rest = train_test_split(np.arange(len(frame)), train_size=0.5, stratify=target, random_state=seed)
    splits = [train, *train_test_split(rest, train_size=0.4, stratify=target[rest], random_state=seed)]
    inputs, splits = torch.tensor(pd.get_dummies(frame).to_numpy(np.float32)), list(map(torch.from_numpy, splits))
    return Problem(_standardised(inputs, splits[0]), torch.tensor(target), splits, float(regions(suite)[kind][name]))


@cache
def _cifar(root: Path) -> tuple[CIFAR10, Tensor]:
    source = CIFAR10(str(root))
    return source, source.load(np.arange(len(source.catalog().ids)))


def images(root: Path, subset: str, seed: int) -> Problem:
    """The preset's long tail and split."""
    source, pixels = _cifar(root)
    data = LongTailDataModule(
        source, [SUBSETS[subset]], seed=seed, batch_size=8, imbalance="none" if is_tiny() else None
    )
    parts = [loader.dataset for loader in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader())]
    target = torch.zeros(len(pixels), dtype=torch.bool)
    for part in parts:
        target[part.rows] = torch.from_numpy(part.target) == 1
    return Problem(4 * pixels - 2, target, [torch.from_numpy(part.rows) for part in parts], 0.3)


def compute_features(root: Path, path: Path) -> None:
    """Keep the pooled features of timm's ResNet-18 in a file. That downloads its weights."""
    import timm

    network = timm.create_model(NETWORK, pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    with torch.inference_mode():
        parts = [
            network((interpolate(batch, SIDE, mode="bilinear") - mean) / std) for batch in _cifar(root)[1].split(128)
        ]
    with atomic_write(path) as file:
        np.save(file, torch.cat(parts).numpy())


def features(root: Path, path: Path, subset: str, seed: int) -> Problem:
    problem = images(root, subset, seed)
    inputs = torch.from_numpy(np.load(path, allow_pickle=False))
    return replace(problem, inputs=_standardised(inputs, problem.splits[0]))
