"""The one DataModule: a source, its long tail, its split and its sampling."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Literal

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from torch.utils.data import DataLoader, Dataset

from lightning_tpauc._ranks import data_group, rank, world_size
from lightning_tpauc.data._augment import Augmentation, try_resampling
from lightning_tpauc.data._features import FeatureCache
from lightning_tpauc.data._inputs import map_inputs
from lightning_tpauc.data._loader import (
    EvaluationBatches,
    ResumableLoader,
    SplitDataset,
    TrainingBatches,
    loader_options,
)
from lightning_tpauc.data._long_tail import Imbalance, positive_class_mask, reaches, thin
from lightning_tpauc.data._plan import ClassCounts, Plan, fingerprint
from lightning_tpauc.data._sampler import StratifiedSampler
from lightning_tpauc.data._split import fold_rows, named_folds, shuffled_rows, split_rows
from lightning_tpauc.data.sources import Catalog, Source, TorchDataset
from lightning_tpauc.data.tables._labels import stray_spellings
from lightning_tpauc.functional import Region, check_choice, check_share, float64_device, typed_decimal, works_on

_SMALLEST_BATCH, _LARGEST_BATCH = 128, 1024  # for `batch_size=None`


def _mention_labels(catalog: Catalog, positive: np.ndarray) -> None:
    positives, negatives = (list(compress(catalog.class_names, side)) for side in (positive, ~positive))
    if len(negatives) > 1 and not catalog.indexed:
        listed = ", ".join(map(repr, negatives[:20])) + " and more" * (len(negatives) > 20)
        rank_zero_info(f"These labels count as negative: {listed}.")
    for label in [] if catalog.indexed else stray_spellings(positives, negatives):
        rows = np.count_nonzero(catalog.classes == catalog.class_names.index(label))
        rank_zero_warn(
            f"The label {label!r} counts as negative in {rows:,} rows, but looks like a spelling of "
            f"{' or '.join(map(repr, positives[:3]))}. Case does not count. Correct it, or add it to the positives."
        )


class LongTailDataModule(LightningDataModule):
    """Turns any source into a binary problem, with a seeded split and both classes in every training batch.

    Args:
        source: Where the samples come from. A torch ``Dataset`` is wrapped in ``TorchDataset``.
        positive_classes: The positive classes of an image set, by name or index; or a table's positive labels.
        positive_threshold: Instead, the lowest numeric label that is positive.
        imbalance: How to thin the classes. By default the benchmarks and digits are exponential, and your own data
            is not thinned.
        imbalance_ratio: The size of the last class over that of the first. By default 0.01, or 0.1 for digits.
        val_share: The share of each class that is held out for validation.
        test_share: The share of each class that is held out for the test.
        seed: Decides the long tail, the split, the batches and the augmentation.
        batch_size: The samples in one process's batch. None (null) takes a sixteenth of the training split,
            from 128 to 1,024, but at most a quarter of it.
        positives_per_batch: The positives among them. By default a quarter, or their natural share if that is more.
        flip: Mirror half of the training images.
        shift: Move training images by up to this many pixels.
        rotation: Turn training images by up to this many degrees.
        num_workers: Processes that load batches. Only sources that read image files gain from them.
        return_indices: Give batches of (x, y, index), for objectives that keep a state for each sample.
        fold: One fold of a cross-validation, as its number from 0 and the number of folds. `--folds` sets it.

    Examples:
        >>> from lightning_tpauc.data import Digits
        >>> LongTailDataModule(Digits(), positive_classes=[3, 8, 9]).class_counts
        ClassCounts(positives=83, negatives=417)
    """

    def __init__(
        self,
        source: Source,
        positive_classes: Sequence[bool | int | float | str] = (),
        *,
        positive_threshold: float | None = None,
        imbalance: Imbalance | None = None,
        imbalance_ratio: float | None = None,
        val_share: float = 0.15,
        test_share: float = 0.15,
        seed: int = 0,
        batch_size: int | None = 128,
        positives_per_batch: int | None = None,
        flip: bool = False,
        shift: int = 0,
        rotation: float = 0.0,
        num_workers: int = 0,
        return_indices: bool = False,
        fold: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        self.source = TorchDataset(source) if isinstance(source, Dataset) else source
        if not isinstance(self.source, Source):
            raise TypeError(f"`source` must be a source such as `Digits()`, or a torch Dataset, got {source!r}.")
        self._positive_classes: list[Any] = (
            [positive_classes] if np.isscalar(positive_classes) else list(positive_classes)
        )
        self._positive_threshold = positive_threshold
        if bool(self._positive_classes) == (positive_threshold is not None):
            raise ValueError(
                "Say which samples are positive with exactly one of `positive_classes` and `positive_threshold`."
            )
        self._ratio = imbalance_ratio if imbalance_ratio is not None else self.source.imbalance_ratio
        self._imbalance: Imbalance = imbalance or ("none" if self._ratio is None else "exponential")
        check_choice("imbalance", self._imbalance, Imbalance)
        for name, share in (
            ("val_share", val_share),
            ("test_share", test_share),
            ("imbalance_ratio", imbalance_ratio or 0),
        ):
            check_share(name, share)
        held_out = [typed_decimal(val_share), typed_decimal(test_share)]
        self._shares = [1 - held_out[0] - held_out[1], *held_out]
        if self._shares[0] < 0:
            raise ValueError(f"`val_share` and `test_share` cannot add up to over 1, got {val_share} and {test_share}.")
        if self._ratio == 0:
            raise ValueError("`imbalance_ratio` must be above 0. For no long tail, set `imbalance` to none.")
        if seed < 0:
            raise ValueError(f"`seed` cannot be negative, got {seed}.")
        self.seed, self.batch_size, self.positives_per_batch = seed, batch_size, positives_per_batch
        self.num_workers, self.return_indices = num_workers, return_indices
        self.fold = fold
        self._augmentation = Augmentation(flip, shift, rotation)
        self._augments, self._features = bool(flip or shift or rotation), FeatureCache()
        self._made_plan: Plan | None = None
        self._train_batches: TrainingBatches | None = None
        self._restored: dict[str, Any] = {}

    def plan(self, catalog: Catalog | None = None) -> Plan:
        """Return the positive classes and the splits, which are decided once."""
        if self._made_plan is None:
            catalog = catalog or self.source.catalog()
            if catalog.classes is None:
                raise ValueError(
                    "The data has no labels, so it can only be given to `predict`. Check its path and layout."
                )
            mask = positive_class_mask(catalog, self._positive_classes, self._positive_threshold)
            rows = thin(catalog, shuffled_rows(catalog, self.seed), self._imbalance, self._ratio or 0.01)
            positive = mask[catalog.classes]
            # A label that is cut by a threshold may have as many values as samples.
            strata = catalog.classes if self._positive_threshold is None else positive.astype(np.int64)
            splits = split_rows(catalog, rows, strata, positive, self._shares, self.seed)
            self._made_plan = Plan(catalog, catalog.classes, mask, splits)
            if self._positive_threshold is None:
                _mention_labels(catalog, mask)
            if self.fold is not None:
                self.hold_out_fold(*self.fold)
        return self._made_plan

    @property
    def class_counts(self) -> ClassCounts:
        """The positives and the negatives of the training split."""
        return self.plan().counts("train")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        self._fit_source()
        return self.source.input_shape()

    def _fit_source(self) -> None:
        # The folds of an ensemble share one preprocessing, which sees no label.
        splits = self.plan().splits
        self.source.fit(rows := splits["train"] if self.fold is None else np.sort(self._pooled_rows()))
        self.source.inspect(rows, self.plan().target(rows))

    @property
    def input_kinds(self) -> list[int] | None:
        """What each feature of a table is: 0 for a number, 1 for a flag, or else how many codes it has."""
        self._fit_source()
        return self.source.input_kinds()

    def suit(self, model: Any) -> None:
        """Tell the source what a model takes, before it prepares any input."""
        if size := getattr(model, "image_size", None):
            self.source.suggest_image_size(size)
        if getattr(model, "embeds_inputs", False):
            self.source.suggest_embeddings()

    def for_fold(self, fold: int, folds: int) -> "LongTailDataModule":
        """Return the DataModule of one fold, which shares this one's source and so reads nothing again."""
        (folded := copy.copy(self)).hold_out_fold(fold, folds)
        folded.fold = fold, folds
        return folded

    @property
    def positive_names(self) -> list[str]:
        return list(compress(self.plan().catalog.class_names, self.plan().positive_classes))

    def ids(self, split: str) -> list[Any]:
        """Return the ids of the samples of "train", "val" or "test", in the order that their indices follow."""
        return self.plan().catalog.ids[self.plan().splits[split]].tolist()

    def describe(self) -> dict[str, Any]:
        """Return the positives and negatives of each split, and under "classes" each class's size in each."""
        return self.plan().describe()

    def hold_out_fold(self, fold: int, folds: int) -> None:
        """Validate on one fold of the training and validation samples, and train on the others."""
        plan, rows = self.plan(), self._pooled_rows()
        if not 0 <= fold < folds:
            raise ValueError(f"`fold` is a fold's number from 0 and then the number of folds, got {[fold, folds]}.")
        train, val = fold_rows(plan.catalog, rows, plan.target(rows), fold, folds, self.seed)
        self._made_plan = replace(plan, splits=plan.splits | {"train": train, "val": val})

    def fold_names(self, folds: int) -> list[Any]:
        """Return each fold's value in the source's column of folds, or else its number."""
        return named_folds(self.plan().catalog, self._pooled_rows()) or list(range(folds))

    def checked_folds(self, folds: int | None, region: Region) -> int:
        """Return the number of folds, once each is known to be large enough for the region."""
        if named := named_folds(self.plan().catalog, self._pooled_rows()):
            if folds not in (None, len(named)) or len(named) < 2:
                raise ValueError(
                    f"The column of folds has {len(named)} values. It needs two or more, and --folds must be as many."
                )
            folds = len(named)
        if folds is None or not 2 <= folds <= self.class_counts.positives:
            raise ValueError(f"--folds must be at least 1 and no more than the training positives, got {folds}.")
        for fold in range(folds):
            if shortage := region.shortage(*self.for_fold(fold, folds).plan().counts("val")):
                raise ValueError(f"One of {folds} folds is too small for the region: {shortage}. Lower --folds.")
        return folds

    def _pooled_rows(self) -> np.ndarray:
        return np.concatenate([self.plan().splits["train"], self.plan().splits["val"]])

    @property
    def _group(self) -> Any:
        return data_group(self.trainer)

    def _loader_options(self) -> dict[str, Any]:
        return loader_options(self.num_workers, self.seed + rank(self._group))

    def _batch_size(self) -> int:
        if self.batch_size is not None:
            return self.batch_size
        if self._made_plan is None:  # new data, for `predict`
            return _LARGEST_BATCH
        share = len(self._made_plan.splits["train"]) // world_size(self._group)
        return min(max(share // 16, min(share // 4, _SMALLEST_BATCH), 2), _LARGEST_BATCH)

    def check_splits(self, region: Region, stage: str | None) -> None:
        """Refuse splits that are too small for a stage of the Trainer. ``fit`` may do without a test split."""
        untested = stage == "fit" and not self._shares[2] and not len(self.plan().splits["test"])
        for split in ["test"] if stage == "test" else ["val"] if stage == "validate" or untested else ["val", "test"]:
            if shortage := region.shortage(*self.plan().counts(split)):
                raise ValueError(
                    f"The {split} split is too small for the region: {shortage}. Hold out more with `{split}_share`, "
                    "widen the region, or add data."
                )

    def prepare_data(self) -> None:
        self.source.prepare()

    def setup(self, stage: str | None = None) -> None:
        module = self.trainer and self.trainer.lightning_module
        self.suit(module)
        if stage == "predict":  # the data may be new, and reading it needs the checkpoint, which is restored later
            return
        self.plan()
        if region := getattr(getattr(module, "tpauc_state", None), "region", None):
            self.check_splits(region, stage)

    def _dataset(self, catalog: Catalog, rows: np.ndarray, target: np.ndarray) -> SplitDataset:
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        holds_data = not self.num_workers and float64_device(device) == device and works_on(device, try_resampling)
        self.source.open(device if holds_data else torch.device("cpu"))
        groups = None if catalog.groups is None else catalog.groups[rows]
        return SplitDataset(
            self.source, rows, catalog.ids[rows], target, groups, self._augmentation, self.return_indices, catalog.typed
        )

    def _split_dataset(self, split: str) -> SplitDataset:
        plan = self.plan()
        self._fit_source()
        if self._restored and (difference := self._difference_from_checkpoint(plan)):
            rank_zero_warn(difference)
        dataset = self._dataset(plan.catalog, plan.splits[split], plan.target(plan.splits[split]))
        module = self.trainer.lightning_module if self.trainer and self.trainer.state.fn == "fit" else None
        if (
            split == "test"
            or (split == "train" and self._augments)
            or not (body := getattr(module, "frozen_body", None))
        ):
            return dataset
        return self._features.of(dataset, len(plan.catalog.ids), body, self._loader_options(), self._group)

    @property
    def relation_to_checkpoint(self) -> Literal["same", "other split", "other data", "unknown"]:
        """How the samples stand to those that the model was trained with."""
        if not self._restored:
            return "same" if self._train_batches is not None and self.trainer is not None else "unknown"
        plan = self.plan()
        if self._restored["data"] != plan.data_fingerprint:
            return "other data"
        same_split = self._restored["split"] == plan.split_fingerprint
        rows = [plan.splits["train"], self._pooled_rows()] if same_split else []
        return "other data" if not self.source.holds_training_data(rows) else "same" if same_split else "other split"

    def _difference_from_checkpoint(self, plan: Plan) -> str | None:
        if self.relation_to_checkpoint == "other data":
            if self._shares[0] == 0:
                return None
            return (
                "This is not the data that the checkpoint was trained with, and it is split anew. If it holds the old "
                "samples, results are too good. If it is all new, test all of it with `test_share=1` and `val_share=0`."
            )
        if self.relation_to_checkpoint == "other split":
            return (
                "This is not the split that the checkpoint was trained with, so training samples are now held out and "
                "results are too good. Restore `seed` and the shares."
            )
        if self._restored["class_targets"] != self._class_targets(plan):
            return "The positive classes are not those that the checkpoint was trained for."
        return None

    def _class_targets(self, plan: Plan) -> dict[str, int]:
        if self._positive_threshold is not None:  # whose labels may be as many as the samples
            return {}
        return dict(zip(plan.catalog.class_names, map(int, plan.positive_classes), strict=True))

    def _evaluation_loader(self, dataset: SplitDataset) -> DataLoader[Any]:
        batches = EvaluationBatches(len(dataset), self._batch_size(), world_size(self._group), rank(self._group))
        return DataLoader(dataset, sampler=batches, **self._loader_options())

    def train_dataloader(self) -> DataLoader[Any]:
        dataset = self._split_dataset("train")
        sampler = StratifiedSampler(dataset.target, self._batch_size(), self.positives_per_batch, seed=self.seed)
        self._train_batches = TrainingBatches(sampler)
        loader = ResumableLoader(dataset, sampler=self._train_batches, **self._loader_options())
        loader.position = self._position
        # Lightning may ask for this loader before it has restored its own progress.
        loader.load_state_dict(self._restored.get("position", {"epoch": 0, "batches": 0}))
        if self.trainer and self.trainer.current_epoch > self._train_batches.epoch:
            self._train_batches.set_epoch(self.trainer.current_epoch)
        return loader

    def val_dataloader(self) -> DataLoader[Any]:
        return self._evaluation_loader(self._split_dataset("val"))

    def test_dataloader(self) -> DataLoader[Any]:
        return self._evaluation_loader(self._split_dataset("test"))

    def predict_dataloader(self) -> DataLoader[Any]:
        """Load the test split of the data that was trained on, or every sample of any other data."""
        catalog = self._made_plan.catalog if self._made_plan else self.source.catalog()
        rows = np.arange(len(catalog.ids))
        same_names = catalog.classes is not None and self._restored.get("data") in (None, fingerprint(catalog))
        if same_names and self.plan(catalog) and self.relation_to_checkpoint != "other data":
            rank_zero_info("This is the data that was trained on, so its test split is scored.")
            return self.test_dataloader()
        rank_zero_info("This is not the data that was trained on, so every sample is scored.")
        target = np.full(len(rows), -1)
        if catalog.classes is not None and self._positive_threshold is not None:
            target = reaches(catalog.class_names, self._positive_threshold).astype(np.int64)[catalog.classes]
        elif catalog.classes is not None:
            known = self._restored["class_targets"]
            target = np.array([known.get(name, -1) for name in catalog.class_names])[catalog.classes]
        return self._evaluation_loader(self._dataset(catalog, rows, target))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if float64_device(device) != device:
            batch = (map_inputs(lambda x: x.float() if x.dtype == torch.float64 else x, batch[0]), *batch[1:])
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def _position(self) -> dict[str, int]:
        if self.trainer is None or self._train_batches is None:
            return {"epoch": 0, "batches": 0}
        progress: Any = self.trainer.fit_loop.epoch_loop.batch_progress.current
        epoch, done = self._train_batches.epoch, progress.processed
        finished = done >= self.trainer.num_training_batches or self.trainer.current_epoch > epoch
        return {"epoch": epoch + 1, "batches": 0} if finished else {"epoch": epoch, "batches": done}

    def state_dict(self) -> dict[str, Any]:
        plan = self.plan()
        return {
            "source": self.source.state_dict(),
            "position": self._position(),
            "class_targets": self._class_targets(plan),
            "data": plan.data_fingerprint,
            "split": plan.split_fingerprint,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict
        self.source.load_state_dict(state_dict["source"])
