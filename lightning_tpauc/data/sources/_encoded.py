"""Any source of images or text, with those turned into columns."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.data.inputs._base import Form, Inputs
from lightning_tpauc.data.inputs._encoded import ENCODER_BATCH, EncodedInputs
from lightning_tpauc.data.inputs._images import ImageInputs
from lightning_tpauc.data.inputs._vocabulary import Vocabulary
from lightning_tpauc.data.sources._base import Source
from lightning_tpauc.data.sources._feature_store import FeatureStore
from lightning_tpauc.data.sources._image_table import FeaturesOfImages, ImageTable
from lightning_tpauc.data.sources._images import ImageFileSource
from lightning_tpauc.data.sources._listing import Catalog
from lightning_tpauc.data.sources._tabular import Table
from lightning_tpauc.data.tables._digests import text_digest
from lightning_tpauc.models._encoders import FrozenEncoder


def needs_encoding(source: Source) -> bool:
    """Say whether a source has text, or has images together with ordinary columns."""
    return bool(source.text if isinstance(source, Table) else isinstance(source, ImageTable) and source.features)


def _tensor_digests(source: Source, rows: np.ndarray) -> list[bytes]:
    batches: Any = map(source.load, np.split(rows, range(ENCODER_BATCH, len(rows), ENCODER_BATCH)))
    return [hashlib.sha256(image.cpu().float().numpy().tobytes()).digest() for batch in batches for image in batch]


class EncodedSource(Source):
    """Lists what another source lists, and loads the features of ``EncodedInputs``. Only those are kept in memory.

    Attributes:
        inner: That source.
        encoder_name: The frozen network's, if there is one.
        table: The source of the ordinary columns and the text, if there are any.
        with_terms: Whether a member reads a text's terms.
        devices: Those that share the encoder's work.
    """

    input_reader: EncodedInputs

    def __init__(self, inner: Source, encoder_name: str | None) -> None:
        self.inner, self.encoder_name, self.imbalance_ratio = inner, encoder_name, inner.imbalance_ratio
        self.table: Table | None = inner if isinstance(inner, Table) else None
        if isinstance(inner, ImageTable) and inner.features:
            self.table = FeaturesOfImages(inner)
        self.input_reader = EncodedInputs(self.table.input_reader if self.table else None, None)
        self.with_terms, self.devices = False, [torch.device("cpu")]
        self._image_size: int | None = getattr(inner, "image_size", None)
        self._forget(0)

    def __getattr__(self, name: str) -> Any:
        """Options such as ``path`` and ``fold`` are the inner source's."""
        if name == "inner" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def unshared(self) -> "EncodedSource":
        return EncodedSource(self.inner.unshared(), self.encoder_name)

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

    def inspect(self, rows: np.ndarray, target: np.ndarray) -> None:
        (self.table or self.inner).inspect(rows, target)

    def originals(self) -> np.ndarray | None:
        return self.inner.originals()

    def holds_training_data(self, possible_rows: Sequence[np.ndarray]) -> bool:
        return all(source.holds_training_data(possible_rows) for source in (self.inner, self.table or self.inner))

    def suggest_image_size(self, size: int) -> None:
        self._image_size = self._image_size or size

    def _fit_texts(self, table: Table, rows: np.ndarray) -> None:
        if not table.text:
            raise ValueError(
                "The table has no column for the `encoder` to read. Name its text with --data.source.text, or set "
                "`data.encoder` to null. For a table that lists images, use the source ImageTable."
            )
        if self.encoder_name is None and not self.with_terms:
            raise ValueError("Nothing reads the `text`. Use the preset `text`, or add `ngrams` to the `members`.")
        if self.encoder_name is not None:
            self.input_reader.encoder = FrozenEncoder.of_texts(self.encoder_name)
        if self.with_terms:
            self.input_reader.vocabulary = Vocabulary.of([table.texts[row] for row in rows])

    def _fit_images(self) -> None:
        if self.encoder_name is None:
            raise ValueError("`features` stand beside those of a frozen `encoder`. Use the preset `probe`.")
        shape, reader = list(self.inner.input_shape()), self.inner.input_reader
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise ValueError(
                f"The `encoder` takes images of the shape (3, H, W) or (1, H, W), and the inputs have {tuple(shape)}. "
                "If they are features already, set `data.encoder` to null."
            )
        encoder = self.input_reader.encoder = FrozenEncoder.of_images(self.encoder_name, self._image_size)
        own = encoder.settings["format"]
        if isinstance(reader, ImageInputs):
            reader.suit(image_size=self._image_size or own["size"])
            reader.suit_resizing(own["interpolation"], None if self._image_size else own["crop"])
        elif shape[0] == 3:
            reader = ImageInputs.of_shape(shape)
        else:
            reader = Inputs({"": Form(shape)})
        self.input_reader.images = reader

    def fit(self, train_rows: np.ndarray) -> None:
        (self.table or self.inner).fit(train_rows)
        if self.input_reader.is_fitted:
            return
        if self.table is not None and self._has_text:
            self._fit_texts(self.table, train_rows)
        else:
            self._fit_images()
        encoded = self._encoded(train_rows)
        if encoded is not None:
            deviations = encoded.std(0).nan_to_num()
            self.input_reader.scaling = torch.stack([encoded.mean(0), deviations.where(deviations > 1e-6, 1)])
        self._keep(train_rows, encoded)

    def _texts(self, rows: np.ndarray) -> list[str]:
        return [self.table.texts[row] for row in rows] if self.table is not None and self._has_text else []

    def _encoded(self, rows: np.ndarray) -> Tensor | None:
        encoder, images = self.input_reader.encoder, self.input_reader.images
        if encoder is None:
            return None
        if images is None:
            texts = self._texts(rows)
            order = np.argsort([len(text) for text in texts], kind="stable")  # a batch is as slow as its longest text
            texts = [texts[place] for place in order]
            keys = list(map(text_digest, texts))
            found = FeatureStore(encoder, "").features(keys, lambda places: [texts[at] for at in places], self.devices)
            return found[order.argsort()]
        if isinstance(self.inner, ImageFileSource):
            keys, reading = self.inner.file_digests(rows), str(self.inner.input_reader.sizing)
        else:
            keys, reading = _tensor_digests(self.inner, rows), str(images.forms[""].shape)
        load: Any = self.inner.load
        return FeatureStore(encoder, reading).features(keys, lambda places: load(rows[places]), self.devices)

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

    def state_dict(self) -> dict[str, Any]:
        state = self.inner.state_dict() | {"encoded": self.input_reader.learnt()}
        return state if self.table is None or self._has_text else state | {"table": self.table.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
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
            self.inner.suggest_image_size(images.side)
        self._forget(len(self._is_known))
