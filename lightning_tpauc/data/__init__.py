"""Long-tailed data with one label or many: one DataModule, its sources, and samplers that also work alone."""

from typing import TYPE_CHECKING

from lightning_tpauc._lazy import lazy_exports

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
    from lightning_tpauc.data._batches import (
        LABEL_KEYS,
        Tensors,
        is_empty,
        map_inputs,
        split_batch,
        tensors_of,
        weight_of,
    )
    from lightning_tpauc.data._copies import warn_of_copies
    from lightning_tpauc.data._datamodule import LongTailDataModule
    from lightning_tpauc.data._loader import batch_ids, gathered_names, sample_details, subgroups_in
    from lightning_tpauc.data._outcomes import outcome_columns, read_outcomes
    from lightning_tpauc.data._plan import ClassCounts
    from lightning_tpauc.data._sampler import EvaluationSampler, StratifiedSampler
    from lightning_tpauc.data.inputs import (
        EncodedInputs,
        Form,
        ImageInputs,
        Inputs,
        Reading,
        TableInputs,
        check_image_size,
        forms_of,
        restored_inputs,
    )
    from lightning_tpauc.data.sources import (
        CIFAR10,
        CIFAR100,
        Arrays,
        Catalog,
        Digits,
        EncodedSource,
        ImageFolder,
        ImageTable,
        Source,
        Table,
        TinyImageNet,
        TorchDataset,
    )
    from lightning_tpauc.data.sources._listing import SPLITS
    from lightning_tpauc.data.tables._cells import MISSING
    from lightning_tpauc.data.tables._dates import read_times
    from lightning_tpauc.data.tables._encoder import (
        IN_SECONDS,
        ColumnRule,
        Columns,
        describe_rule,
        feature_kinds,
        title_of,
    )
    from lightning_tpauc.data.tables._encoder_module import EncoderModule
    from lightning_tpauc.data.tables._for_export import reading_of
    from lightning_tpauc.data.tables._labels import read_label_columns, read_positives
    from lightning_tpauc.data.tables._read import read_table
    from lightning_tpauc.data.tables._table import RawTable
    from lightning_tpauc.data.tables._typed import as_parquet
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "_datamodule": ["LongTailDataModule"],
            "_batches": ["LABEL_KEYS", "Tensors", "is_empty", "map_inputs", "split_batch", "tensors_of", "weight_of"],
            "_copies": ["warn_of_copies"],
            "_loader": ["batch_ids", "gathered_names", "sample_details", "subgroups_in"],
            "_outcomes": ["outcome_columns", "read_outcomes"],
            "_plan": ["ClassCounts"],
            "_sampler": ["EvaluationSampler", "StratifiedSampler"],
            "sources": [
                "CIFAR10",
                "CIFAR100",
                "Arrays",
                "EncodedSource",
                "Catalog",
                "Digits",
                "ImageFolder",
                "ImageTable",
                "Source",
                "Table",
                "TinyImageNet",
                "TorchDataset",
            ],
            "sources._listing": ["SPLITS"],
            "inputs": [
                "EncodedInputs",
                "Form",
                "ImageInputs",
                "Inputs",
                "Reading",
                "TableInputs",
                "check_image_size",
                "forms_of",
                "restored_inputs",
            ],
            "tables._cells": ["MISSING"],
            "tables._dates": ["read_times"],
            "tables._encoder": ["IN_SECONDS", "ColumnRule", "Columns", "describe_rule", "feature_kinds", "title_of"],
            "tables._encoder_module": ["EncoderModule"],
            "tables._for_export": ["reading_of"],
            "tables._labels": ["read_label_columns", "read_positives"],
            "tables._read": ["read_table"],
            "tables._table": ["RawTable"],
            "tables._typed": ["as_parquet"],
        },
    )
