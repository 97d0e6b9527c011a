"""Long-tailed data with one label or many: one DataModule, its sources, and samplers that also work alone."""

from typing import TYPE_CHECKING

from lightning_tpauc._importing import lazy_exports

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "Arrays",
    "Catalog",
    "Digits",
    "EvaluationSampler",
    "ImageFolder",
    "ImageTable",
    "LongTailDataModule",
    "Source",
    "StratifiedSampler",
    "Table",
    "TinyImageNet",
    "TorchDataset",
]

if TYPE_CHECKING:
    from lightning_tpauc.data._datamodule import LongTailDataModule
    from lightning_tpauc.data._sampler import EvaluationSampler, StratifiedSampler
    from lightning_tpauc.data.sources._arrays import Arrays, TorchDataset
    from lightning_tpauc.data.sources._base import Catalog, Source
    from lightning_tpauc.data.sources._benchmarks import CIFAR10, CIFAR100, Digits, TinyImageNet
    from lightning_tpauc.data.sources._image_table import ImageTable
    from lightning_tpauc.data.sources._images import ImageFolder
    from lightning_tpauc.data.sources._tabular import Table
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "_datamodule": ["LongTailDataModule"],
            "_sampler": ["EvaluationSampler", "StratifiedSampler"],
            "sources._arrays": ["Arrays", "TorchDataset"],
            "sources._base": ["Catalog", "Source"],
            "sources._benchmarks": ["CIFAR10", "CIFAR100", "Digits", "TinyImageNet"],
            "sources._images": ["ImageFolder"],
            "sources._image_table": ["ImageTable"],
            "sources._tabular": ["Table"],
        },
    )
