"""The data that the objectives are tried on: tables, CIFAR, and its features under a frozen encoder."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor

from benchmarks.measure import is_tiny
from benchmarks.trials import Problem
from lightning_tpauc.data import CIFAR10, CIFAR100, LongTailDataModule

SUBSETS = {"cifar10-lt-1": 2, "cifar10-lt-2": 1, "cifar10-lt-3": 3}  # the positive class of each
ALL_SUBSETS = {name: (CIFAR10, [positive]) for name, positive in SUBSETS.items()} | {
    "cifar100-lt-1": (CIFAR100, [6, 7, 14, 18, 24]),
    "cifar100-lt-2": (CIFAR100, [0, 51, 53, 57, 83]),
    "cifar100-lt-3": (CIFAR100, [15, 19, 21, 32, 38]),
}
ENCODER, SIDE = "hf/facebook/dinov2-small", 112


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


def encoded(root: Path, subset: str, seed: int) -> LongTailDataModule:
    """The preset's long tail and split, as the features of `probe`'s encoder. They are computed once, and cached."""
    source, classes = ALL_SUBSETS[subset]
    imbalance = "none" if is_tiny() else None
    data = LongTailDataModule(source(str(root)), classes, seed=seed, imbalance=imbalance, encoder=ENCODER)
    data.source.input_reader.suit(image_size=SIDE)
    return data


def features(root: Path, subset: str, seed: int) -> Problem:
    data = encoded(root, subset, seed)
    rows, sizes = data.plan().all_rows(), [len(part) for part in data.plan().splits.values()]
    inputs, target = torch.from_numpy(data.flat_inputs(rows)), torch.from_numpy(data.plan().target(rows)) == 1
    return Problem(inputs, target, torch.arange(len(rows)).split(sizes), 0.3)
