"""An encoder's features on the disk, by the content of each sample."""

import hashlib
import math
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import Any, NamedTuple, Protocol

import joblib
import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from lightning_tpauc._files import atomic_write, check_writable
from lightning_tpauc._importing import needs_extra
from lightning_tpauc._ranks import rank, world_size
from lightning_tpauc._terminal import PROGRAM, can_redraw
from lightning_tpauc._types import Options
from lightning_tpauc.data.inputs._encoded import ENCODER_BATCH, encoded_by
from lightning_tpauc.data.sources._base import Source
from lightning_tpauc.data.sources._images import ImageFileSource
from lightning_tpauc.data.tables._inspection import text_digest

CACHE_VARIABLE = "LIGHTNING_TPAUC_CACHE"
_MOST_WORKERS = 16
_BATCHES_OF_A_FILE = 4  # which is the most that an interruption loses on each device
_SECONDS_BETWEEN_LINES = 30  # of progress, where a bar cannot be redrawn

Load = Callable[[np.ndarray], Tensor | Sequence[str]]


class Machine(NamedTuple):
    """The ``devices`` that share an encoder's pass, and the ``workers`` that decode for them."""

    devices: Sequence[torch.device]
    workers: int


class Encoder(Protocol):
    """A network that never trains: a frozen encoder, or the frozen body of a backbone."""

    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str: ...

    def build(self) -> nn.Module: ...


def _features_in(path: Path, wanted: Set[bytes]) -> dict[bytes, np.ndarray]:
    """NumPy holds each array that it reads to the archive's checksum."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        keys = list(map(bytes, arrays["keys"]))
        if wanted.isdisjoint(keys):
            return {}
        return {key: row for key, row in zip(keys, arrays["features"], strict=True) if key in wanted}


class FeatureStore:
    """The features that one encoder has given. Each file is written once, so runs can share the folder.

    Args:
        encoder: The encoder.
        reading: Anything else that decides the features, such as how images are resized.
    """

    def __init__(self, encoder: Encoder, reading: str) -> None:
        with needs_extra("images", "The cache of features"):
            from platformdirs import user_cache_path

        root = Path(os.environ.get(CACHE_VARIABLE) or user_cache_path(PROGRAM)).expanduser()
        self._encoder, self._found, self._files_read = encoder, dict[bytes, np.ndarray](), set[Path]()
        self._folder = root / "features" / hashlib.sha256(f"{encoder.digest}{reading}".encode()).hexdigest()[:24]

    def features(self, keys: Sequence[bytes], load: Load, machine: Machine) -> Tensor:
        """Return a row for each key. Those that are missing are computed, from what ``load`` gives for their places."""
        places = {key: place for place, key in enumerate(keys)}
        self._read(places.keys())
        missing = [key for key in places if key not in self._found]
        if missing:
            self._check_writable(self._folder / "any")
            rank_zero_info(f"Computing the features of {len(missing):,} samples with {self._encoder.name}, once.")
            self._compute(self._share_of(missing), _Samples(places, load), machine, len(missing))
        return torch.from_numpy(np.stack([self._found[key] for key in keys]))

    def _share_of(self, missing: list[bytes]) -> Iterator[list[bytes]]:
        """Yield this rank's batches, and then from the end those that the others have not stored yet. None waits."""
        batches = [missing[start : start + ENCODER_BATCH] for start in range(0, len(missing), ENCODER_BATCH)]
        own = range(rank(None), len(batches), world_size(None))
        yield from (batches[number] for number in own)
        wanted = set(missing)
        for number in sorted(set(range(len(batches))) - set(own), reverse=True):
            self._read(wanted)
            if not all(key in self._found for key in batches[number]):
                yield batches[number]

    def _check_writable(self, path: Path) -> None:
        try:
            check_writable(path)
        except OSError as error:
            raise OSError(f"{error} The variable {CACHE_VARIABLE} says where features are kept.") from None

    def _read(self, wanted: Set[bytes]) -> None:
        """Look into the files that are new since the last call."""
        for path in sorted(set(self._folder.glob("*.npz")) - self._files_read):
            self._files_read.add(path)
            try:
                self._found.update(_features_in(path, wanted))
            except Exception:  # whatever is damaged is computed again
                with suppress(OSError):
                    path.unlink()

    def _keep(self, features: dict[bytes, np.ndarray]) -> None:
        path = self._folder / f"{uuid.uuid4().hex}.npz"
        with atomic_write(path) as file:
            np.savez(
                file,
                keys=np.array([list(key) for key in features], np.uint8),
                features=np.stack(list(features.values())),
            )

    def _compute(self, batches: Iterator[list[bytes]], samples: "_Samples", machine: Machine, total: int) -> None:
        """Workers decode the batches, and each device has a thread that takes the next one whenever it is free."""
        options: Options = {
            "num_workers": machine.workers,
            "pin_memory": machine.workers > 0 and machine.devices[0].type == "cuda",
        }
        loaded = iter(
            DataLoader(samples, None, sampler=batches, collate_fn=_as_given, generator=torch.Generator(), **options)
        )
        lock, has_ended, pause = Lock(), Event(), 0.1 if can_redraw(sys.stderr) else _SECONDS_BETWEEN_LINES

        def feed(network: nn.Module) -> None:
            while not has_ended.is_set():
                done: dict[bytes, np.ndarray] = {}
                for _ in range(_BATCHES_OF_A_FILE):
                    with lock:
                        keys, batch = next(loaded, ((), ()))
                    if keys:
                        done.update(zip(keys, encoded_by(network, batch).numpy(), strict=True))
                if not done:
                    return
                self._keep(done)
                with lock:
                    self._found.update(done)
                    bar.update(len(done))

        networks = [self._encoder.build().to(device) for device in machine.devices[: math.ceil(total / ENCODER_BATCH)]]
        with ThreadPoolExecutor(len(networks)) as pool, tqdm(total=total, mininterval=pause, delay=pause) as bar:
            try:
                others = pool.map(feed, networks[1:])
                feed(networks[0])
                list(others)
            finally:
                has_ended.set()


def _as_given(batch: object) -> object:
    return batch


@dataclass
class _Samples(Dataset[tuple[list[bytes], Any]]):
    """Gives a batch for some keys."""

    places: dict[bytes, int]
    load: Load

    def __getitem__(self, keys: list[bytes]) -> tuple[list[bytes], Any]:
        return keys, self.load(np.array([self.places[key] for key in keys]))


def _load_rows(source: Source, rows: np.ndarray, places: np.ndarray) -> Any:
    return source.load(rows[places])


def image_features(source: Source, rows: np.ndarray, encoder: Encoder, machine: Machine) -> Tensor:
    """Return the features of some of a source's images. Files are known by their bytes, and need no decoding."""
    load: Any = source.load
    if isinstance(source, ImageFileSource):
        keys, reading = source.file_digests(rows), str(source.input_reader.sizing)
        if not machine.workers and machine.devices[0].type != "cpu":  # whose cores would otherwise be idle
            machine = machine._replace(
                workers=min(_MOST_WORKERS, joblib.cpu_count() // world_size(None), len(rows) // 500)
            )
    else:
        images = (image for batch in in_batches(rows) for image in load(batch))
        keys = [hashlib.sha256(image.cpu().float().numpy().tobytes()).digest() for image in images]
        reading, machine = str(source.input_shape()), machine._replace(workers=0)
    return FeatureStore(encoder, reading).features(keys, partial(_load_rows, source, rows), machine)


def text_features(texts: Sequence[str], encoder: Encoder, machine: Machine) -> Tensor:
    """Return the features of some texts."""
    order = np.argsort([len(text) for text in texts], kind="stable")  # a batch is as slow as its longest text
    texts = [texts[place] for place in order]
    keys, machine = list(map(text_digest, texts)), machine._replace(workers=0)
    features = FeatureStore(encoder, "").features(keys, lambda places: [texts[place] for place in places], machine)
    return features[order.argsort()]


def in_batches(rows: np.ndarray) -> list[np.ndarray]:
    """Cut rows into the batches of an encoder."""
    return np.split(rows, range(ENCODER_BATCH, len(rows), ENCODER_BATCH))
