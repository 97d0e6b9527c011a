"""The one DataModule: a source, its long tail, its split and its sampling."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from lightning_utilities import apply_to_collection
from torch.utils.data import DataLoader, Dataset

from lightning_tpauc._ranks import data_group, rank, world_size
from lightning_tpauc._types import Options, State
from lightning_tpauc.data._batches import AnyBatch
from lightning_tpauc.data._copies import Identity, Seen
from lightning_tpauc.data._loader import (
    Augmentation,
    EvaluationBatches,
    ResumableLoader,
    SplitDataset,
    TrainingBatches,
    loader_options,
    try_resampling,
)
from lightning_tpauc.data._plan import Plan, Planner, fingerprint
from lightning_tpauc.data._provenance import (
    Relation,
    check_periods,
    difference,
    identity,
    label_reading,
    provenance,
    relation,
    target_of_new,
)
from lightning_tpauc.data._sampler import StratifiedSampler
from lightning_tpauc.data._split import Imbalance, named_folds
from lightning_tpauc.data._targets import Labelling
from lightning_tpauc.data.inputs._images import ImageInputs, check_pixels
from lightning_tpauc.data.sources._arrays import Arrays, TorchDataset
from lightning_tpauc.data.sources._base import Catalog, Source
from lightning_tpauc.data.sources._encoded import EncodedSource, needs_encoding
from lightning_tpauc.data.sources._feature_store import Machine, image_features
from lightning_tpauc.data.sources._tabular import Table
from lightning_tpauc.data.tables._roles import FittedRows
from lightning_tpauc.functional._devices import float64_device, works_on
from lightning_tpauc.functional._labels import UNNAMED, Regions
from lightning_tpauc.migrations._inputs import DATA_FORMAT, migrated_data

_SMALLEST_BATCH, _LARGEST_BATCH = 128, 1024  # for `batch_size=None`
_MOST_FITTED_WHOLE = 2_000_000_000
_CHECKED_IMAGES = 8
_MOST_FROZEN = 1_000_000  # images, whose features are held in memory


class Tested(NamedTuple):
    """The ``rows`` of a test, how many it left out as ``seen``, and whether any of them ``shaped`` the model."""

    rows: np.ndarray
    seen: int
    shaped: bool | None


def _as_list(classes: Any) -> list[Any]:
    if np.isscalar(classes):
        return [classes]
    return list(classes)


class LongTailDataModule(LightningDataModule):
    """A LightningDataModule that labels and splits a data source, and puts positives into every training batch.

    The split is decided by ``seed``. The data can have one binary label or several. With several, a batch's target is a
    float tensor with a column for each label, and NaN where a label was not measured. With sample weights, a batch is
    (inputs, target, index, weight).

    Args:
        source: Where the samples come from. A torch ``Dataset`` is wrapped in ``TorchDataset``.
        positive_classes: The positive classes of an image set, by name or index; or a table's positive labels. With
            `one_vs_rest` or with tags, this selects the classes that become labels. By default all of them do.
        positive_threshold: Numeric labels at or above this value are positive. Use it instead of `positive_classes`.
        negative_classes: The labels that are negative, if that is not obvious from the data. "" stands for an empty
            cell.
        unmeasured_classes: The labels that count as neither positive nor negative, such as a code for "uncertain".
        one_vs_rest: Make each class a label of its own, against all the other classes.
        imbalance: How to drop samples so that the classes become imbalanced. The default is exponential for the
            benchmarks and digits. Your own data keeps all its samples by default.
        imbalance_ratio: The size of the last class divided by the size of the first, after samples are dropped. By
            default 0.01, or 0.1 for digits.
        val_share: The share of each class that is held out for validation.
        test_share: The share of each class that is held out for the test.
        seed: Decides which samples are dropped for the imbalance, the split, the batches and the augmentation.
        batch_size: The number of samples in a batch, for each process. None (null) takes a sixteenth of the training
            split, from 128 to 1,024, but at most a quarter of it.
        positives_per_batch: The number of positives in each training batch. The default is a quarter of the batch, or
            the positives' share of the data if that is larger. Several labels share this number equally.
        flip: Mirror half of the training images.
        shift: Move training images by up to this many pixels.
        rotation: Turn training images by up to this many degrees.
        num_workers: The number of worker processes that load batches. Only sources that read image files gain from
            them.
        return_indices: Give batches of (x, y, index), for objectives that keep a state for each sample.
        return_classes: Give batches that also have each sample's original class, from 0 to below `num_classes`, as
            `batch.classes` beside `batch.inputs` and `batch.target`.
        fold: Selects one fold of a cross-validation, as the pair (fold number from 0, number of folds). `--folds` sets
            it.
        encoder: A pretrained network that turns each image or text into feature columns, which are computed once:
            hf/NAME, timm/NAME or torchvision/NAME. It is downloaded on first use, and never trained.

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
        negative_classes: Sequence[bool | int | float | str] = (),
        unmeasured_classes: Sequence[bool | int | float | str] = (),
        one_vs_rest: bool = False,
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
        return_classes: bool = False,
        fold: tuple[int, int] | None = None,
        encoder: str | None = None,
    ) -> None:
        super().__init__()
        self.source = TorchDataset(source) if isinstance(source, Dataset) else source
        if not isinstance(self.source, Source):
            raise TypeError(
                f"`source` must be a source such as `Digits()`, or a torch Dataset, got a {type(source).__name__}."
            )
        ratio = self.source.imbalance_ratio if imbalance_ratio is None else imbalance_ratio
        positives, negatives, unmeasured = map(_as_list, (positive_classes, negative_classes, unmeasured_classes))
        labelling = Labelling(positives, positive_threshold, negatives, unmeasured, one_vs_rest)
        labelling.check(has_tags=getattr(self.source, "tag_separator", None) is not None)
        self._planner = Planner(
            labelling,
            imbalance or ("none" if ratio is None else "exponential"),
            ratio,
            val_share,
            test_share,
            seed,
        )
        self.seed, self.batch_size, self.positives_per_batch = seed, batch_size, positives_per_batch
        self.num_workers, self.return_indices, self.return_classes = num_workers, return_indices, return_classes
        self.fold = fold
        self._augmentation = Augmentation(flip, shift, rotation)
        self._augments = bool(flip or shift or rotation)
        self._made_plan: Plan | None = None
        self._train_batches: TrainingBatches | None = None
        self._restored: State = {}
        self._known: dict[str, Any] = {}  # of the fitted source's samples. The folds of a run share it.
        self.encoder = encoder

    @property
    def encoder(self) -> str | None:
        """The name of the frozen encoder, if there is one."""
        return self.source.input_reader.encoder_name if isinstance(self.source, EncodedSource) else None

    @encoder.setter
    def encoder(self, name: str | None) -> None:
        if name is not None and self._augments:
            raise ValueError(
                "An `encoder` sees each image once, so there is no augmentation. Set `flip` to false, and `shift` and "
                "`rotation` to 0."
            )
        source = self.source.inner if isinstance(self.source, EncodedSource) else self.source
        if name is not None or needs_encoding(source):
            source, self._made_plan = EncodedSource(source, name), None
        self.source = source

    def plan(self, catalog: Catalog | None = None) -> Plan:
        """Return the positive classes and the splits. They are decided on the first call and then reused."""
        if self._made_plan is None:
            plan = self._planner.plan(catalog or self.source.catalog(), self.source.copies)
            if self.fold is None:
                self._made_plan = plan
            else:
                self._made_plan = self._planner.fold(plan, *self.fold)
        return self._made_plan

    @property
    def labels(self) -> list[str] | None:
        """The names of the labels, in the order of the target's columns. None for a binary problem."""
        return self.plan().targets.names

    def expect_labels(self, labels: list[str] | None) -> None:
        """Give the columns of a model's labels, also where the data has other classes or tags than its training had."""
        if labels is None or labels == self._planner.labelling.expected:
            return
        self._planner = replace(self._planner, labelling=replace(self._planner.labelling, expected=list(labels)))
        if self._made_plan is not None and self._made_plan.targets.names != labels:
            self._plan_again()

    @property
    def class_counts(self) -> Any:
        """The numbers of positives and negatives in the training split. With several labels, a dict by label."""
        counts = self.plan().counts("train")
        return counts.get(UNNAMED, counts)

    @property
    def num_classes(self) -> int:
        """The number of the data's original classes, or 0 if it has numbers, tags or several columns of labels."""
        catalog = self.plan().catalog
        if catalog.label_names or catalog.tag_separator or self._planner.labelling.positive_threshold is not None:
            return 0
        return len(catalog.class_names)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        self._fit_source()
        return self.source.input_shape()

    def _fit_source(self, source: Source | None = None) -> None:
        # The folds of an ensemble share one preprocessing, which sees no label.
        plan, source = self.plan(), source or self.source
        if self.fold is None:
            rows = plan.splits["train"]
        else:
            rows = np.sort(plan.pooled_rows())
        source.fit(rows)
        units = rows if plan.units is None else plan.units[rows]
        source.inspect(FittedRows(rows, plan.target(rows), units, plan.catalog.times is not None))

    def settle(self) -> None:
        """Work out all that the folds share, so that a copy in another process need not."""
        self._fit_source()
        self.seen()
        if isinstance(self.source, EncodedSource):
            self.source.preload(self.plan().pooled_rows())

    def fitted_table(self) -> Table | None:
        """Return the source of the ordinary columns with its rules, if there is one. No encoder is run."""
        table = self.source.table if isinstance(self.source, EncodedSource) else self.source
        if not isinstance(table, Table):
            return None
        self._fit_source(table)
        return table

    def _identity(self, rows: np.ndarray) -> Identity:
        if "contents" not in self._known:
            self._fit_source()
            self._known["contents"] = self.source.contents()
        return identity(self.plan(), self._known["contents"], rows)

    def seen(self) -> Seen | None:
        """Return the digests of the samples that shaped the model, also in any run that this one continues."""
        earlier = Seen.from_state(self._restored.get("seen"))
        relation = self.relation_to_checkpoint
        if self._restored and (self._train_batches is None or (earlier is None) != (relation == "same")):
            return earlier
        if "seen" not in self._known:
            self._known["seen"] = Seen.of(self._identity(self.plan().pooled_rows()), earlier)
        return self._known["seen"]

    def tested(self) -> Tested:
        """Return the samples of a test: those of its split, or of all other data, that did not shape the model."""
        plan, relation = self.plan(), self.relation_to_checkpoint
        rows, seen = plan.splits["test"], self.seen() if relation != "unknown" else None
        if seen is None:
            return Tested(rows, 0, {"same": False, "other split": True}.get(relation))
        if relation != "same" and not plan.has_ready_made_test:
            rows = plan.eligible
        is_seen, is_checked = seen.among(self._identity(rows))
        if relation != "same" and not is_checked:
            return Tested(plan.splits["test"], 0, True if relation == "other split" else None)
        if relation != "same" and plan.catalog.times is not None and is_seen.any():
            is_seen |= plan.catalog.times[rows] <= plan.catalog.times[rows[is_seen]].max()
        return Tested(rows[~is_seen], int(is_seen.sum()), False)

    def split_strictly(self, is_strict: bool) -> None:
        """Split as a stored run did."""
        if is_strict != self._planner.is_strict:
            self._planner = replace(self._planner, is_strict=is_strict)
            self._plan_again()

    @property
    def is_split_strictly(self) -> bool:
        return self._planner.is_strict

    def _plan_again(self) -> None:
        if self._made_plan is not None:
            catalog, self._made_plan = self._made_plan.catalog, None
            self.plan(catalog)

    @property
    def input_kinds(self) -> list[int] | None:
        """The kind of each feature of a table: 0 for a number, 1 for a flag, or else the number of category codes.

        An encoder's features are -1, and a text's terms are -2.
        """
        self._fit_source()
        return self.source.input_reader.kinds()

    def suit(self, model: Any) -> None:
        """Tell the source what a model takes, before it prepares any input."""
        inputs = self.source.input_reader
        if size := getattr(model, "asked_image_size" if self.encoder else "image_size", None):
            inputs.suit(image_size=size)
        if isinstance(inputs, ImageInputs) and getattr(model, "resizing", None):
            inputs.suit_resizing(*model.resizing)
        if isinstance(inputs, ImageInputs) and getattr(model, "keeps_small_images", False):
            inputs.keeps_small = True
        if getattr(model, "embeds_inputs", False):
            inputs.suit(embedded=True)
        if hasattr(model, "tpauc_state"):
            self.expect_labels(model.tpauc_state.labels)

    def for_fold(self, fold: int, folds: int) -> "LongTailDataModule":
        """Return the DataModule of one fold, which shares this one's source and so reads nothing again."""
        folded = copy.copy(self)
        folded.hold_out_fold(fold, folds)
        folded.fold = fold, folds
        return folded

    @property
    def positive_names(self) -> list[str]:
        plan = self.plan()
        if self.labels:
            return []
        return list(compress(plan.catalog.class_names, plan.targets.meanings == 1))

    def ids(self, split: str) -> list[Any]:
        """Return the ids of the samples of "train", "val" or "test", in the order of their indices in that split."""
        return self.plan().catalog.ids[self.plan().splits[split]].tolist()

    def describe(self) -> dict[str, Any]:
        """Return a dict with the numbers of positives and negatives in each split.

        The key "classes" holds the size of each class in each split. With several labels, the key "labels" holds the
        numbers of positives and negatives of each label.
        """
        return self.plan().describe()

    def hold_out_fold(self, fold: int, folds: int) -> None:
        """Validate on one fold of the training and validation samples, and train on the others."""
        self._made_plan = self._planner.fold(self.plan(), fold, folds)

    def fold_names(self, folds: int) -> list[Any]:
        """Return each fold's value in the source's column of folds, or else its number."""
        return named_folds(self.plan().catalog, self.plan().pooled_rows()) or list(range(folds))

    def checked_folds(self, folds: int | None, regions: Regions, *, each_alone: bool = True) -> int:
        """Return the number of folds, once each, or else all together, are known to be large enough for the region."""
        return self._planner.checked_folds(self.plan(), folds, regions, each_alone)

    def flat_inputs(self, rows: np.ndarray) -> np.ndarray:
        """Return the inputs of some rows as one matrix, for a model that is fitted whole."""
        if (numbers := len(rows) * math.prod(self.input_shape)) > _MOST_FITTED_WHOLE:
            raise ValueError(
                f"The inputs are {numbers:,} numbers, and a member that is fitted whole takes up to "
                f"{_MOST_FITTED_WHOLE:,}. Use `--members [network]`."
            )
        self.source.open(torch.device("cpu"))
        inputs: Any = self.source.load(rows)
        return inputs.flatten(1).float().numpy()

    @property
    def _group(self) -> Any:
        return data_group(self.trainer)

    def _loader_options(self) -> Options:
        feeds_cuda = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return loader_options(self.num_workers, self.seed + rank(self._group), feeds_cuda)

    def _batch_size(self) -> int:
        if self.batch_size is not None:
            return self.batch_size
        if self._made_plan is None:  # new data, for `predict`
            return _LARGEST_BATCH
        share = len(self._made_plan.splits["train"]) // world_size(self._group)
        return min(max(share // 16, min(share // 4, _SMALLEST_BATCH), 2), _LARGEST_BATCH)

    def check_splits(self, regions: Regions, stage: str | None) -> None:
        """Refuse splits that are too small for a stage of the Trainer. ``fit`` may do without a test split."""
        plan = self.plan()
        if stage == "test" and self._restored:
            plan = replace(plan, splits=plan.splits | {"test": self.tested().rows})
        self._planner.check_splits(plan, regions, stage)

    def prepare_data(self) -> None:
        self.source.prepare()

    def setup(self, stage: str | None = None) -> None:
        module = self.trainer and self.trainer.lightning_module
        self.suit(module)
        if isinstance(self.source, EncodedSource) and self.trainer:
            self.source.machine = Machine([self.trainer.strategy.root_device], self.num_workers)
        if stage == "predict":  # the data may be new, and reading it needs the checkpoint, which is restored later
            return
        self.plan()
        state = getattr(module, "tpauc_state", None)
        # Outside `fit`, a checkpoint that is restored later may yet name the labels.
        if state is not None and (stage == "fit" or state.labels or not self.labels):
            self.check_splits(state.regions_for(self.labels), stage)
        may_hold_pixels = not self.encoder and isinstance(self.source, Arrays | TorchDataset)
        if may_hold_pixels and getattr(module, "image_size", None):
            images = self.source.load(self.plan().all_rows()[:_CHECKED_IMAGES])
            if isinstance(images, torch.Tensor) and images.ndim == 4:
                check_pixels(images, is_strict=bool(module.hparams.get("pretrained")))  # type: ignore[union-attr]

    def _dataset(self, catalog: Catalog, rows: np.ndarray, target: np.ndarray) -> SplitDataset:
        if self.trainer:
            device = self.trainer.strategy.root_device
        else:
            device = torch.device("cpu")
        holds_data = not self.num_workers and float64_device(device) == device and works_on(device, try_resampling)
        self.source.open(device if holds_data else torch.device("cpu"))
        if isinstance(self.source, EncodedSource):
            self.source.preload(rows)
        groups = None if catalog.groups is None else catalog.groups[rows]
        weights = None if catalog.weights is None else catalog.weights[rows]
        loading = self._augmentation, self.return_indices
        return SplitDataset(self.source, rows, catalog.ids[rows], target, groups, *loading, catalog.typed, weights)

    def _split_dataset(self, split: str) -> SplitDataset:
        plan = self.plan()
        self._fit_source()
        if self._restored and bool(self._restored.get("labels")) != bool(self.labels):
            raise ValueError(
                "Only one of the checkpoint and the data has several labels. Use the config.yaml of the run that "
                "wrote the checkpoint."
            )
        rows = self.tested().rows if split == "test" else plan.splits[split]
        is_checked = split == "test" and self.relation_to_checkpoint != "same" and self.tested().shaped is False
        if (
            self._restored
            and not is_checked
            and (doubt := difference(self._restored, plan, self.source, self._planner))
        ):
            if split == "test" and self.relation_to_checkpoint != "other data":
                raise ValueError(doubt)
            rank_zero_warn(doubt)
        dataset = replace(self._dataset(plan.catalog, rows, plan.target(rows)), dependent=plan.dependent(rows))
        if self.return_classes:
            if not self.num_classes:
                raise ValueError("`return_classes` needs data in which each sample is of one class. Set it to false.")
            dataset = replace(dataset, classes=plan.targets.classes[rows].astype(np.int64))
        if split == "test" or (split == "train" and self._augments):
            return dataset
        return self._with_frozen_features(dataset)

    def _with_frozen_features(self, dataset: SplitDataset) -> SplitDataset:
        """While a frozen body trains its head, the features of each image are computed only once."""
        if self.trainer is None or self.trainer.state.fn != "fit" or not 0 < len(dataset) <= _MOST_FROZEN:
            return dataset
        body = getattr(self.trainer.lightning_module, "frozen_body", None)
        if body is None or body(self.source.load(dataset.rows[:1])) is None:
            return dataset
        machine = Machine([self.trainer.strategy.root_device], self.num_workers)
        return replace(dataset, features=image_features(self.source, dataset.rows, body, machine))

    @property
    def relation_to_checkpoint(self) -> Relation:
        """How the samples stand to those that the model was trained with."""
        if not self._restored:
            if self._train_batches is not None and self.trainer is not None:
                return "same"
            return "unknown"
        return relation(self._restored, self.plan(), self.source)

    def _evaluation_loader(self, dataset: SplitDataset) -> DataLoader[Any]:
        batches = EvaluationBatches(len(dataset), self._batch_size(), world_size(self._group), rank(self._group))
        return DataLoader(dataset, sampler=batches, **self._loader_options())

    def train_dataloader(self) -> DataLoader[Any]:
        dataset = self._split_dataset("train")
        if self._planner.is_strict and self.fold is None:
            check_periods(self.plan())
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

    def _held_out_loader(self) -> DataLoader[Any]:
        plan, dataset = self.plan(), self._split_dataset("test")
        unlabelled = plan.unlabelled_rows()
        others = f", with the {len(unlabelled):,} rows that have no label" if len(unlabelled) else ""
        rank_zero_info(f"This is the data that was trained on, so its test split is scored{others}.")
        if len(unlabelled):
            rows = np.union1d(dataset.rows, unlabelled)
            dataset = self._dataset(plan.catalog, rows, plan.target(rows))
        return self._evaluation_loader(dataset)

    def predict_dataloader(self) -> DataLoader[Any]:
        """Load the test split of the data that was trained on, or every sample of any other data."""
        if self._made_plan:
            catalog = self._made_plan.catalog
        else:
            catalog = self.source.catalog()
        rows = np.arange(len(catalog.ids))
        same_names = catalog.classes is not None and self._restored.get("data") in (None, fingerprint(catalog))
        if same_names and self.plan(catalog) and self.relation_to_checkpoint != "other data":
            return self._held_out_loader()
        rank_zero_info("This is not the data that was trained on, so every sample is scored.")
        target = target_of_new(self._restored, catalog, self._planner)
        return self._evaluation_loader(self._dataset(catalog, rows, target))

    def transfer_batch_to_device(self, batch: AnyBatch, device: torch.device, dataloader_idx: int) -> Any:
        if float64_device(device) != device:
            batch = apply_to_collection(batch, torch.Tensor, lambda x: x.float() if x.dtype == torch.float64 else x)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def _position(self) -> dict[str, int]:
        if self.trainer is None or self._train_batches is None:
            return {"epoch": 0, "batches": 0}
        progress: Any = self.trainer.fit_loop.epoch_loop.batch_progress.current
        epoch, done = self._train_batches.epoch, progress.processed
        finished = done >= self.trainer.num_training_batches or self.trainer.current_epoch > epoch
        if finished:
            return {"epoch": epoch + 1, "batches": 0}
        return {"epoch": epoch, "batches": done}

    def state_dict(self) -> State:
        trained = provenance(self.plan(), self._planner) | label_reading(self.source, self._planner.labelling)
        seen = self.seen()
        trained |= {"seen": seen and seen.state(), "is_strict_split": self._planner.is_strict}
        return {"format": DATA_FORMAT, "source": self.source.state_dict(), "position": self._position(), **trained}

    def load_state_dict(self, state_dict: State) -> None:
        self._restored = migrated_data(state_dict)
        self.source.load_state_dict(self._restored["source"])
        self.expect_labels(self._restored["labels"])
        self.split_strictly(self._restored["is_strict_split"])
        depends_on_rules = "rules" in self._restored["source"]
        self._known = {name: self._known[name] for name in self._known.keys() & {"contents"} if not depends_on_rules}
