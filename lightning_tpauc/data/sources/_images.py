"""The base of the sources that read image files a batch at a time."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from lightning_tpauc.data._copies import originals_of
from lightning_tpauc.data.inputs._images import ImageInputs
from lightning_tpauc.data.sources._base import DigestedSource
from lightning_tpauc.functional._units import coded_names

_DIGESTED_FILES = 256


def _digest_of_middle(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(path.stat().st_size // 2)
        return hashlib.sha256(file.read(4096)).hexdigest()


class ImageFileSource(DigestedSource):
    """Images that are read when a batch needs them, so only their paths are kept."""

    input_reader: ImageInputs
    _folder: Path
    _paths: np.ndarray
    _trained = False  # after which the data may be new, and lack labels

    def __init__(self, input_reader: ImageInputs) -> None:
        self.input_reader, self.image_size = input_reader, input_reader.image_size

    def originals(self) -> np.ndarray:
        """Only files that share their size and their middle with another are read in full."""
        files = [self._folder / path for path in self._paths]
        keys = [str(file.stat().st_size) for file in files]
        for digest in (_digest_of_middle, lambda file: hashlib.sha256(file.read_bytes()).hexdigest()):
            counts = Counter(keys)
            keys = [key + digest(file) if counts[key] > 1 else key for key, file in zip(keys, files, strict=True)]
        return originals_of(coded_names(np.array(keys, dtype=object))[1])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"method": self.input_reader.method}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.input_reader.adopt_method(state["method"])
        self._trained = True

    def _digest(self) -> str:
        """Of a few hundred files, since reading them all would take as long as an epoch."""
        paths, digest = np.sort(self._paths), hashlib.sha256()
        for path in paths[:: max(1, len(paths) // _DIGESTED_FILES)]:
            with (self._folder / path).open("rb") as file:
                digest.update(file.read(1 << 16))
        return digest.hexdigest()

    def file_digests(self, rows: np.ndarray) -> list[bytes]:
        """Return what the images are known by, without decoding them."""
        return [hashlib.sha256((self._folder / path).read_bytes()).digest() for path in self._paths[rows]]

    def load(self, rows: np.ndarray) -> Tensor:
        return self.input_reader.decode([self._folder / path for path in self._paths[rows]])
