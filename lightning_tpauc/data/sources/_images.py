"""The base of the sources that read image files a batch at a time."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from lightning_tpauc.data.inputs import ImageInputs
from lightning_tpauc.data.sources._base import DigestedSource

_DIGESTED_FILES = 256


class ImageFileSource(DigestedSource):
    """Images that are read when a batch needs them, so only their paths are kept."""

    input_reader: ImageInputs
    _folder: Path
    _paths: np.ndarray
    _trained = False  # after which the data may be new, and lack labels

    def __init__(self, input_reader: ImageInputs) -> None:
        self.input_reader, self.image_size = input_reader, input_reader.image_size

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._trained = True

    def _digest(self) -> str:
        """Of a few hundred files, since reading them all would take as long as an epoch."""
        paths, digest = np.sort(self._paths), hashlib.sha256()
        for path in paths[:: max(1, len(paths) // _DIGESTED_FILES)]:
            with (self._folder / path).open("rb") as file:
                digest.update(file.read(1 << 16))
        return digest.hexdigest()

    def load(self, rows: np.ndarray) -> Tensor:
        return self.input_reader.decode([self._folder / path for path in self._paths[rows]])
