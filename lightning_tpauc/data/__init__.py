"""Long-tailed binary data: one DataModule, its sources, and samplers that also work alone."""

from typing import TYPE_CHECKING

from lightning_tpauc._lazy import lazy_exports

__all__ = [
    "CIFAR10",
    "CIFAR100",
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
    from lightning_tpauc.data.sources import (
        CIFAR10,
        CIFAR100,
        Catalog,
        Digits,
        ImageFolder,
        ImageTable,
        Source,
        Table,
        TinyImageNet,
        TorchDataset,
    )
else:
    # A later entry wins, so the sources are whatever the other two modules do not hold.
    __getattr__ = lazy_exports(
        __name__,
        {
            "sources": __all__,
            "_datamodule": ["LongTailDataModule"],
            "_sampler": ["EvaluationSampler", "StratifiedSampler"],
        },
    )
