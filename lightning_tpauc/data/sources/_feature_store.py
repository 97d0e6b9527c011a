"""An encoder's features on the disk, by the content of each sample."""

import hashlib
import os
import sys
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

import numpy as np
import torch
from filelock import FileLock
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn
from tqdm import tqdm

from lightning_tpauc._files import atomic_write, check_writable
from lightning_tpauc._importing import needs_extra
from lightning_tpauc._terminal import PROGRAM, can_redraw
from lightning_tpauc.data.inputs._encoded import ENCODER_BATCH, encoded_by
from lightning_tpauc.data.sources._base import Source
from lightning_tpauc.data.sources._images import ImageFileSource
from lightning_tpauc.data.tables._inspection import text_digest

CACHE_VARIABLE = "LIGHTNING_TPAUC_CACHE"
_SAMPLES_OF_A_FILE = 4 * ENCODER_BATCH  # which is the most that an interruption loses on each device
_SECONDS_BETWEEN_LINES = 30  # of progress, where a bar cannot be redrawn

Load = Callable[[np.ndarray], Tensor | Sequence[str]]


class Encoder(Protocol):
    """A network that never trains: a frozen encoder, or the frozen body of a backbone."""

    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str: ...

    def build(self) -> nn.Module: ...


def _features_in(path: Path, wanted: set[bytes]) -> dict[bytes, np.ndarray]:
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
        self._encoder = encoder
        self._folder = root / "features" / hashlib.sha256(f"{encoder.digest}{reading}".encode()).hexdigest()[:24]

    def features(self, keys: Sequence[bytes], load: Load, devices: Sequence[torch.device]) -> Tensor:
        """Return a row for each key. Those that are missing are computed, from what ``load`` gives for their places."""
        found = self._stored(set(keys))
        if not found.keys() >= set(keys):
            lock = self._folder / f"{hashlib.sha256(b''.join(keys)).hexdigest()[:24]}.lock"
            self._check_writable(lock)
            with FileLock(lock):  # the other processes of a run wait here, and then find everything
                found |= self._stored(set(keys) - found.keys())
                missing = {key: place for place, key in enumerate(keys) if key not in found}
                found |= self._computed(missing, load, devices) if missing else {}
        return torch.from_numpy(np.stack([found[key] for key in keys]))

    def _check_writable(self, path: Path) -> None:
        try:
            check_writable(path)
        except OSError as error:
            raise OSError(f"{error} The variable {CACHE_VARIABLE} says where features are kept.") from None

    def _stored(self, wanted: set[bytes]) -> dict[bytes, np.ndarray]:
        found: dict[bytes, np.ndarray] = {}
        for path in sorted(self._folder.glob("*.npz")):
            try:
                found |= _features_in(path, wanted)
            except Exception:  # whatever is damaged is computed again
                with suppress(OSError):
                    path.unlink()
        return found

    def _keep(self, keys: list[bytes], features: np.ndarray) -> None:
        with atomic_write(self._folder / f"{uuid.uuid4().hex}.npz") as file:
            np.savez(file, keys=np.array([list(key) for key in keys], np.uint8), features=features)

    def _computed(
        self, missing: dict[bytes, int], load: Load, devices: Sequence[torch.device]
    ) -> dict[bytes, np.ndarray]:
        """Give each device a thread, which takes the next few samples whenever it is free."""
        rank_zero_info(f"Computing the features of {len(missing):,} samples with {self._encoder.name}, once.")
        keys = list(missing)
        parts = [keys[start : start + _SAMPLES_OF_A_FILE] for start in range(0, len(keys), _SAMPLES_OF_A_FILE)]
        idle: SimpleQueue[nn.Module] = SimpleQueue()
        for device in devices[: len(parts)]:
            idle.put(self._encoder.build().to(device))

        def compute(part: list[bytes]) -> dict[bytes, np.ndarray]:
            network, places = idle.get(), np.array([missing[key] for key in part])
            try:
                features = torch.cat([encoded_by(network, load(batch)) for batch in in_batches(places)]).numpy()
            finally:
                idle.put(network)
            self._keep(part, features)
            return dict(zip(part, features, strict=True))

        found: dict[bytes, np.ndarray] = {}
        pause = 0.1 if can_redraw(sys.stderr) else _SECONDS_BETWEEN_LINES
        with ThreadPoolExecutor(idle.qsize()) as pool, tqdm(total=len(keys), mininterval=pause, delay=pause) as bar:
            for computed in pool.map(compute, parts):  # which cancels the rest if it is left early
                found |= computed
                bar.update(len(computed))
        return found


def image_features(source: Source, rows: np.ndarray, encoder: Encoder, devices: Sequence[torch.device]) -> Tensor:
    """Return the features of some of a source's images. Files are known by their bytes, and need no decoding."""
    load: Any = source.load
    if isinstance(source, ImageFileSource):
        keys, reading = source.file_digests(rows), str(source.input_reader.sizing)
    else:
        images = (image for batch in in_batches(rows) for image in load(batch))
        keys = [hashlib.sha256(image.cpu().float().numpy().tobytes()).digest() for image in images]
        reading = str(source.input_shape())
    return FeatureStore(encoder, reading).features(keys, lambda places: load(rows[places]), devices)


def text_features(texts: Sequence[str], encoder: Encoder, devices: Sequence[torch.device]) -> Tensor:
    """Return the features of some texts."""
    order = np.argsort([len(text) for text in texts], kind="stable")  # a batch is as slow as its longest text
    texts = [texts[place] for place in order]
    keys = list(map(text_digest, texts))
    features = FeatureStore(encoder, "").features(keys, lambda places: [texts[place] for place in places], devices)
    return features[order.argsort()]


def in_batches(rows: np.ndarray) -> list[np.ndarray]:
    """Cut rows into the batches of an encoder."""
    return np.split(rows, range(ENCODER_BATCH, len(rows), ENCODER_BATCH))
