"""Any source of images or text, with those turned into columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc._types import State
from lightning_tpauc.data._copies import Contents
from lightning_tpauc.data.inputs._base import Reading
from lightning_tpauc.data.inputs._encoded import EncodedInputs
from lightning_tpauc.data.inputs._images import ImageInputs
from lightning_tpauc.data.sources._base import Catalog, Source
from lightning_tpauc.data.sources._feature_store import Machine, image_features, text_features
from lightning_tpauc.data.sources._image_table import FeaturesOfImages, ImageTable
from lightning_tpauc.data.sources._tabular import Table
from lightning_tpauc.data.tables._roles import FittedRows


def needs_encoding(source: Source) -> bool:
    """Say whether a source has text, or has images together with ordinary columns."""
    return bool(source.text if isinstance(source, Table) else isinstance(source, ImageTable) and source.features)


class EncodedSource(Source):
    """Lists what another source lists, and loads the features of ``EncodedInputs``. Only those are kept in memory.

    Attributes:
        inner: That source.
        table: The source of the ordinary columns and the text, if there are any.
        machine: What does the encoder's work.
    """

    input_reader: EncodedInputs

    def __init__(self, inner: Source, encoder_name: str | None) -> None:
        self.inner, self.imbalance_ratio = inner, inner.imbalance_ratio
        self.table: Table | None = inner if isinstance(inner, Table) else None
        if isinstance(inner, ImageTable) and inner.features:
            self.table = FeaturesOfImages(inner)
        self.input_reader = EncodedInputs(self.table.input_reader if self.table else None, encoder_name)
        self.input_reader.suit(image_size=getattr(inner, "image_size", None))
        self.machine = Machine([torch.device("cpu")], 0)
        self._forget(0)

    def __getattr__(self, name: str) -> Any:
        """Options such as ``path`` and ``fold`` are the inner source's."""
        if name == "inner" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def unshared(self) -> "EncodedSource":
        return EncodedSource(self.inner.unshared(), self.input_reader.encoder_name)

    @property
    def _has_text(self) -> bool:
        return self.table is self.inner

    def _forget(self, size: int) -> None:
        self._features, self._is_known = np.empty(0, np.float32), np.zeros(size, bool)

    def prepare(self) -> None:
        self.inner.prepare()

    def catalog(self) -> Catalog:
        catalog = self.inner.catalog()
        if self.table is not None and not self._has_text:
            self.table.catalog()
        self._forget(len(catalog.ids))
        return catalog

    def subgroups(self, by: str | int) -> np.ndarray:
        return self.inner.subgroups(by)

    def details(self, row: int) -> dict[str, str]:
        return (self.table or self.inner).details(row)

    def reading(self) -> Reading:
        return self.input_reader.with_words((self.table or self.inner).reading())

    def inspect(self, rows: FittedRows) -> None:
        (self.table or self.inner).inspect(rows)

    def copies(self) -> Contents | None:
        return self.inner.copies()

    def contents(self) -> Contents | None:
        return self.inner.contents()

    def holds_training_data(self, possible_rows: Sequence[np.ndarray]) -> bool:
        return all(source.holds_training_data(possible_rows) for source in (self.inner, self.table or self.inner))

    def fit(self, train_rows: np.ndarray) -> None:
        (self.table or self.inner).fit(train_rows)
        if self.input_reader.is_fitted:
            return
        self.inner.fit(train_rows)
        if self._has_text:
            self.input_reader.fit_texts(self._texts(train_rows))
        else:
            self.input_reader.fit_images(self.inner.input_reader, list(self.inner.input_shape()))
        encoded = self._encoded(train_rows)
        if encoded is not None:
            self.input_reader.fit_scaling(encoded)
        self._keep(train_rows, encoded)

    def _texts(self, rows: np.ndarray) -> list[str]:
        if self.table is None or not self.table.texts:
            return []
        return [self.table.texts[row] for row in rows]

    def _encoded(self, rows: np.ndarray) -> Tensor | None:
        encoder = self.input_reader.encoder
        if encoder is None:
            return None
        if self._has_text:
            return text_features(self._texts(rows), encoder, self.machine)
        return image_features(self.inner, rows, encoder, self.machine)

    def _keep(self, rows: np.ndarray, encoded: Tensor | None) -> None:
        columns = None if self.table is None else self.table.load(rows)
        features = self.input_reader.joined(columns, encoded, self._texts(rows))
        if not self._is_known.any():
            self._features = np.empty((len(self._is_known), features.shape[1]), np.float32)
        self._features[rows], self._is_known[rows] = features.numpy(), True

    def preload(self, rows: np.ndarray) -> None:
        """Find the features of many samples in one pass, and not batch by batch."""
        if len(unknown := np.unique(rows[~self._is_known[rows]])):
            self._keep(unknown, self._encoded(unknown))

    def load(self, rows: np.ndarray) -> Tensor:
        self.preload(rows)
        return torch.from_numpy(self._features[rows])

    def state_dict(self) -> State:
        state = self.inner.state_dict() | {"encoded": self.input_reader.learnt()}
        if self.table is None or self._has_text:
            return state
        return state | {"table": self.table.state_dict()}

    def load_state_dict(self, state: State) -> None:
        if "encoded" not in state or ("table" in state) != (self.table is not None and not self._has_text):
            raise ValueError(
                "The checkpoint was trained with another `encoder`, `text` or `features`. Use the config.yaml of the "
                "run that wrote it."
            )
        self.inner.load_state_dict(state)
        if self.table is not None and "table" in state:
            self.table.load_state_dict(state["table"])
        self.input_reader.adopt(state["encoded"])
        if isinstance(images := self.input_reader.images, ImageInputs):
            self.inner.input_reader.suit(image_size=images.side)
        self._forget(len(self._is_known))
