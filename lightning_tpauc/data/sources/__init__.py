"""Interchangeable sources of samples. Import them from :mod:`lightning_tpauc.data`."""

from lightning_tpauc.data.sources._arrays import Arrays
from lightning_tpauc.data.sources._base import Source
from lightning_tpauc.data.sources._benchmarks import CIFAR10, CIFAR100, Digits, TinyImageNet
from lightning_tpauc.data.sources._dataset import TorchDataset
from lightning_tpauc.data.sources._encoded import EncodedSource, needs_encoding
from lightning_tpauc.data.sources._folder import ImageFolder
from lightning_tpauc.data.sources._image_table import ImageTable
from lightning_tpauc.data.sources._listing import Catalog
from lightning_tpauc.data.sources._tabular import Table

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "Arrays",
    "Catalog",
    "Digits",
    "ImageFolder",
    "ImageTable",
    "Source",
    "Table",
    "TinyImageNet",
    "TorchDataset",
]
