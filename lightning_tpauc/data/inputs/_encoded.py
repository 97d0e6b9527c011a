"""Inputs in which an image or a text becomes columns, by a frozen encoder or by its words."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tpauc._privacy import hashed
from lightning_tpauc._types import State
from lightning_tpauc.data._batches import AnyBatch, split_batch
from lightning_tpauc.data.inputs._base import Form, Inputs, Reading, Tracked
from lightning_tpauc.data.inputs._images import ImageInputs, check_pixels
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.data.tables._cells import UNSPACED
from lightning_tpauc.models._encoders import FrozenEncoder
from lightning_tpauc.models._fitted import ENCODED, TERM

_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which are no \w
_WORD = re.compile(f"[{UNSPACED}]|(?:[^\\W{UNSPACED}]|[{_MARKS}])+")
_MOST_TERMS = 300_000
_BUCKETS = 1 << 24  # so few that trying every number of nine digits finds sixty for each hash
_FEWEST_SLOTS, _MOST_SLOTS = 256, 4096

_NEW_WORDS = 0.15  # the difference in their share that matters
ENCODER_BATCH = 32


def terms_of(text: str) -> list[str]:
    """Return a text's words in lower case, and each pair of neighbours. Without spaces, each character is a word."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return [*words, *map(" ".join, pairwise(words))]


def _share_of_words(texts: list[list[str]], counts: Callable[[str], bool]) -> float:
    """Return the mean, over the terms of some texts, of the share of a text's words that count."""
    shares = [fmean(counts(term) for term in terms if " " not in term) for terms in texts if terms]
    return fmean(shares or [0.0])


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that at least two training texts have. It holds their hashes, and no word.

    Attributes:
        hashes: That of each term.
        buckets: How many hashes there can be.
        rarities: The inverse document frequency of each term.
        slots: The most terms of one text that count. Of a longer text, they are those with the largest weights.
        unknown: The share of a new text's words that are expected to be no term.
        texts: How many texts it was learnt from.
    """

    hashes: Tensor
    buckets: int
    rarities: Tensor
    slots: int
    unknown: float
    texts: int

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Vocabulary":
        """Learn it from the training texts."""
        counts = Counter(term for text in texts for term in set(terms_of(text)))
        common = sorted((term for term, count in counts.items() if count > 1), key=lambda term: (-counts[term], term))
        if not common:
            raise ValueError("No word is in two training texts, so there is nothing to learn from. Check `text`.")
        common = common[:_MOST_TERMS]
        # Of two terms with one hash, the commoner says how rare both are.
        frequencies = {hashed(term, _BUCKETS): counts[term] for term in reversed(common)}
        hashes = sorted(frequencies)  # an order by the alphabet would hint at the words
        rarities = 1 + np.log((1 + len(texts)) / (1 + np.array([frequencies[each] for each in hashes])))
        known = set(common)
        sample = list(map(terms_of, texts[:: 1 + len(texts) // 5000]))
        sizes = [len(known.intersection(terms)) for terms in sample]
        # Had its own text not been among them, a word would have needed two others.
        unknown = _share_of_words(sample, lambda word: counts[word] < 3 or word not in known)
        slots = int(np.clip(1.5 * np.quantile(sizes, 0.99), _FEWEST_SLOTS, _MOST_SLOTS))
        return cls(torch.tensor(hashes), _BUCKETS, torch.from_numpy(rarities).float(), slots, unknown, len(texts))

    def state(self) -> State:
        """Return the arguments that make it again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def tracked(self, texts: Sequence[str]) -> Tracked:
        """Return the share of some texts' words that are not known."""
        sample = list(map(terms_of, texts[:: 1 + len(texts) // 1000]))
        now = _share_of_words(sample, lambda word: self.number_of(word) is None)
        return Tracked("of the words are not known", self.unknown, now, self.texts, _NEW_WORDS)

    @cached_property
    def _numbers(self) -> dict[int, int]:
        return {each: number for number, each in enumerate(self.hashes.tolist())}

    def number_of(self, term: str) -> int | None:
        """Return the place of a term among those that are known."""
        return self._numbers.get(hashed(term, self.buckets))

    def features(self, texts: Sequence[str]) -> Tensor:
        """Return the numbers of each text's terms and then their weights, whose squares add up to 1. Both end in 0s."""
        features, rarities = np.zeros((len(texts), 2, self.slots), np.float32), self.rarities.cpu().numpy()
        for row, text in zip(features, texts, strict=True):
            found = [number for number in map(self.number_of, terms_of(text)) if number is not None]
            numbers, counts = np.unique(np.array(found, np.int64), return_counts=True)
            weights = (1 + np.log(counts)) * rarities[numbers]
            kept = np.argsort(-weights, kind="stable")[: self.slots]
            row[:, : len(kept)] = numbers[kept], weights[kept] / np.linalg.norm(weights[kept])
        return torch.from_numpy(features).flatten(1)


def encoded_by(network: nn.Module, samples: Tensor | Sequence[str]) -> Tensor:
    """Return the features of a batch of images or texts, on the CPU."""
    if isinstance(samples, Tensor):
        check_pixels(samples, is_strict=True)
    device = next(network.parameters()).device
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        return network(
            samples.to(device, torch.float32, non_blocking=device.type == "cuda")
            if isinstance(samples, Tensor)
            else samples
        ).cpu()


class EncodedInputs(Inputs):
    """Gives a table's features, then an encoder's in standard deviations, and then a text's terms.

    Attributes:
        table: Reads the ordinary columns and the text, if there are any.
        encoder_name: The network that ``fit_texts`` or ``fit_images`` is to fetch.
        with_terms: Whether a member reads a text's terms.
        images: Reads the images, if there are any.
        encoder: The frozen network. A text may do without.
        scaling: The mean and the standard deviation of each of its features in training.
        vocabulary: The terms, if a member reads them.
    """

    kind = "encoded"

    def __init__(self, table: TableInputs | None, encoder_name: str | None = None) -> None:
        self.table, self.encoder_name, self.with_terms = table, encoder_name, False
        self.images: Inputs | None = None
        self._image_size: int | None = None
        self.encoder: FrozenEncoder | None = None
        self.scaling = torch.zeros(2, 0)
        self.vocabulary: Vocabulary | None = None
        self._device = torch.device("cpu")

    @property
    def is_fitted(self) -> bool:
        if self.encoder is None:
            return self.vocabulary is not None
        return self.scaling.numel() > 0

    def fit_texts(self, texts: Sequence[str]) -> None:
        """Fetch the encoder, and learn the terms of the training texts."""
        if not texts:
            raise ValueError(
                "The table has no column for the `encoder` to read. Name its text with --data.source.text, or set "
                "`data.encoder` to null. For a table that lists images, use the source ImageTable."
            )
        if self.encoder_name is None and not self.with_terms:
            raise ValueError("Nothing reads the `text`. Use the preset `text`, or add `ngrams` to the `members`.")
        if self.encoder_name is not None:
            self.encoder = FrozenEncoder.of_texts(self.encoder_name)
        if self.with_terms:
            self.vocabulary = Vocabulary.of(texts)

    def fit_images(self, images: Inputs, shape: list[int]) -> None:
        """Fetch the encoder, and have a source's ``images`` resized as its pretraining did."""
        if self.encoder_name is None:
            raise ValueError("`features` stand beside those of a frozen `encoder`. Use the preset `probe`.")
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise ValueError(
                f"The `encoder` takes images of the shape (3, H, W) or (1, H, W), and the inputs have {tuple(shape)}. "
                "If they are features already, set `data.encoder` to null."
            )
        self.encoder = FrozenEncoder.of_images(self.encoder_name, self._image_size)
        own = self.encoder.settings["format"]
        if isinstance(images, ImageInputs):
            images.suit(image_size=self._image_size or own["size"])
            images.suit_resizing(own["interpolation"], None if self._image_size else own["crop"])
            self.images = images
        elif shape[0] == 3:
            self.images = ImageInputs.of_shape(shape)
        else:
            self.images = Inputs({"": Form(shape)})

    def fit_scaling(self, encoded: Tensor) -> None:
        """Learn to standardise the encoder's features from those of the training samples."""
        deviations = encoded.std(0).nan_to_num()
        self.scaling = torch.stack([encoded.mean(0), deviations.where(deviations > 1e-6, 1)])

    def learnt(self) -> State:
        """Return what the encoding adds to the state of the table's and the images' own inputs."""
        return {
            "encoder": self.encoder and self.encoder.state(),
            "scaling": self.scaling,
            "vocabulary": self.vocabulary and self.vocabulary.state(),
            "images": self.images and self.images.state(),
        }

    def adopt(self, learnt: State) -> None:
        """Take back what ``learnt`` returned."""
        self.encoder = learnt["encoder"] and FrozenEncoder(**learnt["encoder"])
        self.vocabulary = learnt["vocabulary"] and Vocabulary(**learnt["vocabulary"])
        self.scaling = learnt["scaling"].cpu()
        vars(self).pop("network", None)
        self.images = learnt["images"] and restored_inputs(learnt["images"])

    def state(self) -> State:
        return {"kind": self.kind, "table": self.table and self.table.state()} | self.learnt()

    @classmethod
    def restored(cls, state: State) -> "EncodedInputs":
        inputs = cls(state["table"] and TableInputs.restored(state["table"]))
        inputs.adopt(state)
        return inputs

    def suit(self, image_size: int | None = None, embedded: bool = False, coded: bool = False) -> None:
        self._image_size = self._image_size or image_size
        if self.table is not None:
            self.table.suit(embedded=embedded, coded=coded)

    def columns_read(self) -> tuple[list[str], str | int | None]:
        parts = [part.columns_read() for part in (self.table, self.images) if part is not None]
        return [name for names, _ in parts for name in names], parts[-1][1]

    def kinds(self) -> list[int]:
        slots = 0 if self.vocabulary is None else 2 * self.vocabulary.slots
        return [*(self.table.kinds() if self.table else ()), *[ENCODED] * self.scaling.shape[1], *[TERM] * slots]

    @property
    def forms(self) -> dict[str, Form]:
        return {"": Form([len(self.kinds())])}

    @cached_property
    def network(self) -> nn.Module:
        """The encoder, which is built when it is first needed."""
        assert self.encoder is not None
        return self.encoder.build()

    def move_to(self, device: torch.device) -> None:
        self._device = device

    def joined(self, columns: Tensor | None, encoded: Tensor | None, texts: Sequence[str]) -> Tensor:
        """Return the features of some samples, from the table's and the encoder's."""
        parts = [] if columns is None else [columns]
        if encoded is not None:
            parts.append((encoded - self.scaling[0]) / self.scaling[1])
        if self.vocabulary is not None:
            parts.append(self.vocabulary.features(texts))
        return torch.cat(parts, 1)

    def encoded(self, samples: Tensor | Sequence[str]) -> Tensor | None:
        """Return the encoder's features, if there is one."""
        if self.encoder is None:
            return None
        return encoded_by(self.network.to(self._device), samples)

    def read(self, raw: object, batch_size: int) -> Reading:
        if self.images is None:
            return self._read_texts(raw)
        if self.table is None:
            reading = self.images.read(raw, ENCODER_BATCH)
            return reading._replace(batches=(self._of_images(batch, None) for batch in reading.batches))
        table = self.table.read_raw(raw, ENCODER_BATCH)
        reading = self.images.read_raw(raw, ENCODER_BATCH)
        return reading._replace(
            batches=map(self._of_images, reading.batches, table.batches), tracked=table.tracked, cell=table.cell
        )

    def _of_images(self, batch: AnyBatch, columns: Tensor | None) -> Tensor:
        images = split_batch(batch, labelled=False)[0]
        if not isinstance(images, Tensor) or images.ndim != 4:
            raise ValueError("This model scores images. Give files, PIL images, or a tensor of the shape (N, C, H, W).")
        return self.joined(columns, self.encoded(images), [])

    def _read_texts(self, raw: Any) -> Reading:
        assert self.table is not None
        if isinstance(raw, str) and not os.access(Path(raw).expanduser(), os.F_OK):  # `exists` fails on a long text
            raise FileNotFoundError(f"There is no table at {raw!r:.80}. To score one text, give it in a list.")
        is_list = isinstance(raw, list | tuple) or len(getattr(raw, "shape", ())) == 1
        if is_list and not self.table.rules:
            raw = self.table.frame_of_texts(raw)
        reading = self.table.read_raw(raw, ENCODER_BATCH)
        return self.with_words(reading._replace(batches=self._of_texts(reading)))

    def with_words(self, reading: Reading) -> Reading:
        """Let a table's reading track its unknown words too."""

        def tracked() -> dict[str, list[Tracked]]:
            found = reading.tracked()
            if self.vocabulary is not None:
                list(found.values())[-1].append(self.vocabulary.tracked(reading.texts()))
            return found

        return reading._replace(tracked=tracked)

    def option(self, name: str) -> Any:
        own = self.images and self.images.option(name)
        return own or (self.table and self.table.option(name))

    def _of_texts(self, reading: Reading) -> Iterator[Tensor]:
        texts = reading.texts()
        for start, columns in zip(range(0, len(texts), ENCODER_BATCH), reading.batches, strict=False):
            batch = texts[start : start + ENCODER_BATCH]
            yield self.joined(columns, self.encoded(batch), batch)


_KINDS: dict[str, type[Inputs]] = {each.kind: each for each in (Inputs, ImageInputs, TableInputs, EncodedInputs)}


def restored_inputs(state: State) -> Inputs:
    """Return the inputs whose ``state`` this is."""
    return _KINDS[state["kind"]].restored(state)
