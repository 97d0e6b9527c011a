"""DataLoaders that fetch and augment a whole batch at a time, count each sample once, and resume in mid-epoch."""

import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from lightning_tpauc._types import Options
from lightning_tpauc.data._batches import BatchWithClasses, Tensors, WeightedBatch, map_inputs
from lightning_tpauc.data._sampler import StratifiedSampler
from lightning_tpauc.data.sources._base import Source
from lightning_tpauc.functional._units import By, subgroups_from


def try_resampling(device: torch.device) -> Tensor:
    """Do on a device what augmentation needs of it."""
    image = torch.zeros(1, 1, 2, 2, device=device)
    grid = affine_grid(torch.zeros(1, 2, 3, device=device), list(image.shape), align_corners=False)
    return grid_sample(image, grid, mode="nearest", padding_mode="border", align_corners=False)


@dataclass(frozen=True)
class Augmentation:
    """A random flip, shift in pixels and rotation in degrees for each image. Edges are extended outwards."""

    flip: bool = False
    shift: int = 0
    rotation: float = 0.0

    def __post_init__(self) -> None:
        if self.shift < 0 or not 0 <= self.rotation <= 180:
            raise ValueError(
                f"`shift` cannot be negative and `rotation` is 0 to 180, got {self.shift}, {self.rotation}."
            )

    def __call__(self, images: Tensors, random: np.random.Generator) -> Tensors:
        if not (self.flip or self.shift or self.rotation):
            return images
        if not isinstance(images, Tensor):
            raise ValueError("`flip`, `shift` and `rotation` need plain images. Augment a dict's in your data set.")
        if images.ndim != 4:
            raise ValueError(
                f"`flip`, `shift` and `rotation` need images of shape (C, H, W), got {tuple(images.shape[1:])}."
            )
        count, _, height, width = images.shape
        angle = np.radians(random.uniform(-self.rotation, self.rotation, count))
        mirror = random.choice([-1, 1], count) if self.flip else 1
        right, down = random.integers(-self.shift, self.shift + 1, (2, count))
        cos, sin = np.cos(angle), np.sin(angle)
        rows = [
            [mirror * cos, -sin * height / width, 2 * right / width],
            [mirror * sin * width / height, cos, 2 * down / height],
        ]
        transforms = torch.from_numpy(np.array(rows)).permute(2, 0, 1).to(images.dtype).to(images.device)
        grid = affine_grid(transforms, list(images.shape), align_corners=False)
        mode = "bilinear" if self.rotation else "nearest"  # whole pixels are copied exactly
        return grid_sample(images, grid, mode=mode, padding_mode="border", align_corners=False)


class BatchRequest(NamedTuple):
    """The places of a batch's samples in their split, and the seed of its augmentation."""

    places: np.ndarray
    seed: tuple[int, ...] | None = None


@dataclass
class SplitDataset(Dataset[tuple[Tensor, ...]]):
    """One split of a source, indexed by whole batches. A missing label is -1, or NaN among several."""

    source: Source
    rows: np.ndarray
    ids: np.ndarray
    target: np.ndarray
    groups: np.ndarray | None
    augmentation: Augmentation
    return_indices: bool
    typed: dict[str, np.ndarray]
    weights: np.ndarray | None = None
    dependent: np.ndarray | None = None  # the groups that it is evaluated in
    classes: np.ndarray | None = None  # the original ones, if batches are to hold them
    features: Tensor | None = None  # of each sample, which then stand in for the source's inputs

    def names(self) -> dict[str, np.ndarray]:
        """Return the "id" and any "group" of each sample, as the user wrote them."""
        own = {"id": self.ids} | ({} if self.groups is None else {"group": self.groups})
        return own | {role: names[self.rows] for role, names in self.typed.items()}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, request: BatchRequest) -> tuple[Any, ...]:
        if not isinstance(request, BatchRequest):  # Lightning has replaced the sampler
            raise ValueError("`LongTailDataModule` does not support `overfit_batches`. Use `limit_train_batches`.")
        places = request.places
        inputs: Tensors
        if self.features is not None:
            inputs = self.features[places]
        elif len(places):
            inputs = self.source.load(self.rows[places])
        else:
            inputs = map_inputs(lambda part: part[:0], self.source.load(self.rows[:1]))
        if request.seed is not None:
            inputs = self.augmentation(inputs, np.random.default_rng(request.seed))
        batch = (inputs, torch.from_numpy(self.target[places]))
        if self.classes is not None:
            weights = None if self.weights is None else torch.from_numpy(self.weights[places])
            return BatchWithClasses(*batch, torch.from_numpy(places), weights, torch.from_numpy(self.classes[places]))
        if self.weights is not None:
            return WeightedBatch(*batch, torch.from_numpy(places), torch.from_numpy(self.weights[places]))
        if not self.return_indices:
            return batch
        return (*batch, torch.from_numpy(places))


class TrainingBatches(DistributedSampler[BatchRequest]):
    """The stratified batches of an epoch. Each is a function of the seed, the epoch and its number alone."""

    def __init__(self, sampler: StratifiedSampler) -> None:
        self._sampler, self.batch_size = sampler, sampler.batch_size
        self.epoch = 0
        self.resume_at = (0, 0)  # an epoch, and how many of its batches to skip

    def __len__(self) -> int:
        return len(self._sampler) // self._sampler.batch_size

    def __iter__(self) -> Iterator[BatchRequest]:
        sampler = self._sampler
        sampler.set_epoch(self.epoch)
        if self.resume_at[0] == self.epoch:
            skipped = self.resume_at[1]
        else:
            skipped = 0
        for number, places in enumerate(sampler._batches()[skipped:], skipped):
            yield BatchRequest(places, (sampler.seed, self.epoch, number + 1, sampler.rank))


class EvaluationBatches(DistributedSampler[BatchRequest]):
    """Consecutive batches, dealt to the ranks in turn. A rank that runs out gets an empty batch, never a repeat."""

    def __init__(self, size: int, batch_size: int, num_replicas: int, rank: int) -> None:
        self._size, self._batch_size = size, batch_size
        self.num_replicas, self.rank, self.shuffle = num_replicas, rank, False

    def places(self, batch_idx: int) -> np.ndarray:
        """Return the places of this rank's batch."""
        start = (batch_idx * self.num_replicas + self.rank) * self._batch_size
        return np.arange(start, min(start + self._batch_size, self._size))

    def __len__(self) -> int:
        return math.ceil(self._size / (self._batch_size * self.num_replicas))

    def __iter__(self) -> Iterator[BatchRequest]:
        return (BatchRequest(self.places(batch_idx)) for batch_idx in range(len(self)))


def batch_names(loader: Any, batch_idx: int) -> Options:
    """Return the "ids" and any "groups" of an evaluation batch, if ``loader`` is one of the DataModule's."""
    if not isinstance(getattr(loader, "sampler", None), EvaluationBatches):
        return {}
    data, places = loader.dataset, loader.sampler.places(batch_idx)
    return {"ids": data.ids[places], "groups": None if data.groups is None else data.groups[places]}


def subgroups_in(source: Source, by: By) -> np.ndarray:
    """Return each sample's subgroup, by one column or pattern or by several."""
    return subgroups_from(by, source.subgroups)  # type: ignore[return-value]


def gathered_names(
    loader: Any, size: int, by: By | None, aggregates: bool
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the groups and the subgroups of an evaluation, in the order that a metric gathers from the ranks."""
    if not isinstance(getattr(loader, "sampler", None), EvaluationBatches) or size > len(loader.dataset):
        return None, None
    data, ranks = loader.dataset, np.arange(size) // loader.sampler._batch_size % loader.sampler.num_replicas
    places = np.argsort(ranks, kind="stable")
    groups = data.groups if aggregates else data.dependent
    return None if groups is None else groups[places], None if by is None else subgroups_in(data.source, by)[
        data.rows[places]
    ]


def sample_details(loader: Any, names: list[str]) -> list[dict[str, str]]:
    """Return what the source can tell a reader of the samples with these ids."""
    if not isinstance(getattr(loader, "sampler", None), EvaluationBatches):
        return [{} for _ in names]
    data, wanted = loader.dataset, set(names)
    rows = {name: row for name, row in zip(map(str, data.ids.tolist()), data.rows, strict=True) if name in wanted}
    return [data.source.details(rows[name]) if name in rows else {} for name in names]


def _outlive_preemption(worker: int) -> None:
    """A scheduler signals every process of a job. Obey only the parent, which needs its workers until it has saved."""
    if not hasattr(signal, "sigwaitinfo") or (parent := multiprocessing.parent_process()) is None:
        return
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # SLURM's warning of the time limit
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def wait_for_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent.pid:  # not getppid(), which may be a fork server
            pass
        os._exit(0)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def loader_options(num_workers: int, seed: int, feeds_cuda: bool) -> Options:
    """Return the DataLoader options that every split shares. Each rank has a ``seed`` of its own."""
    # With a generator of its own, starting an epoch does not draw from the one that dropout uses.
    generator = torch.Generator().manual_seed(seed)
    return {
        "batch_size": None,
        "num_workers": num_workers,
        "persistent_workers": num_workers > 0,
        "pin_memory": feeds_cuda and num_workers > 0,  # without workers, the data may lie on the device
        "worker_init_fn": _outlive_preemption,
        "generator": generator,
    }


class ResumableLoader(DataLoader[tuple[Tensor, ...]]):
    """The training loader. Its position counts batches that were processed, not those that workers fetched ahead."""

    sampler: TrainingBatches
    position: Callable[[], dict[str, int]]

    def state_dict(self) -> dict[str, int]:
        return self.position()

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.sampler.set_epoch(state["epoch"])
        self.sampler.resume_at = (state["epoch"], state["batches"])
