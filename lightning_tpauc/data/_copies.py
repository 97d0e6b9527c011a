"""Which samples are the same: copies within some data, and those that a model has seen before."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from lightning_tpauc._types import State
from lightning_tpauc.data.tables._cells import label_key
from lightning_tpauc.functional._units import coded_names

_TOLERATED_SHARE = 0.01
_MOST_BY_CHANCE = 0.05  # rows that are expected to agree with a given one, if the columns were independent
_MOST_NUMBERS_BY_CHANCE = 1024  # of one sample
_FEWEST_SINGLES, _BEYOND_CHANCE = 0.1, 1e-3
_FEWEST_MIXED = 3
_FEWEST_DISTINCT = 10  # samples, by which it can be told how much of a model's data has come again


def digests_of(things: Iterable[bytes], salt: bytes = b"") -> np.ndarray:
    """Return a number of 64 bits for each thing."""
    digests = (hashlib.blake2b(thing, digest_size=8, key=salt).digest() for thing in things)
    return np.frombuffer(b"".join(digests), "<i8").copy()


def array_digests(samples: Iterable[np.ndarray]) -> np.ndarray:
    """Return those of arrays, in any type that keeps float32's digits."""
    return digests_of((sample.astype("<f4") + 0).tobytes() for sample in samples)


def bare_text(text: str) -> str:
    """Return a text without its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


class Contents(NamedTuple):
    """A digest of each sample's input, and whether that is so distinct that no other sample has it by chance."""

    digests: np.ndarray
    is_distinct: np.ndarray

    @classmethod
    def of(cls, digests: np.ndarray, columns: Iterable[np.ndarray] | None = None) -> "Contents":
        """With ``columns``, a row of common values is not distinct."""
        if columns is None:
            return cls(digests, np.ones(len(digests), bool))
        from scipy.special import pdtrc

        _, first, places, sizes = np.unique(digests, return_index=True, return_inverse=True, return_counts=True)
        by_chance = _expected_agreements(columns, first, sizes)
        is_distinct = by_chance < _MOST_BY_CHANCE
        if (sizes == 1).mean() < _FEWEST_SINGLES:  # the whole table seems repeated, so each set's size is evidence too
            is_distinct |= (sizes > 1) & (pdtrc(sizes - 2, by_chance) < _BEYOND_CHANCE)
        return cls(digests, is_distinct[places])

    def judged(self, positive: np.ndarray) -> "Contents":
        """Columns that follow from each other make chance look unlikely, but rows that agree by it differ in label."""
        _, places, sizes = np.unique(self.digests, return_inverse=True, return_counts=True)
        is_repeated = positive & self.is_distinct & (sizes > 1)[places]
        mixed = (is_repeated & (np.bincount(places, positive) < sizes)[places]).sum()
        if mixed >= _FEWEST_MIXED and 2 * mixed > is_repeated.sum():
            return self._replace(is_distinct=np.zeros(len(places), bool))
        return self

    def originals(self, positive: np.ndarray) -> np.ndarray:
        """Return, for each sample, the first one of which it is a copy, or else itself."""
        _, first, places = np.unique(self.digests, return_index=True, return_inverse=True)
        return np.where(self.judged(positive).is_distinct, first[places], np.arange(len(places)))


def array_contents(samples: np.ndarray) -> Contents:
    """Return those of arrays. Bytes stand for pixels from 0 to 1, and a large sample does not repeat by chance."""
    are_pixels = samples.dtype == np.uint8 and samples.ndim == 4
    digests = array_digests(sample / np.float32(255) if are_pixels else sample for sample in samples)
    if samples[:1].size > _MOST_NUMBERS_BY_CHANCE or not len(samples):
        return Contents.of(digests)
    return Contents.of(digests, (column.astype(np.float64) for column in samples.reshape(len(samples), -1).T))


def _expected_agreements(columns: Iterable[np.ndarray], first: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return, for each distinct row, how many others would agree with it if the columns were independent."""
    rows, seen = sizes.sum(), set()
    expected = np.full(len(first), float(rows))
    for column in columns:
        if not expected.any():
            break
        cells = column[first]
        ranks = np.unique(cells, return_inverse=True)[1]
        order = hash(ranks.tobytes())
        if order not in seen:  # else it is an earlier column in another unit
            others = np.bincount(ranks, sizes) - 1
            if (others == 0).any():  # a value that stands once is as likely to come again as others were (Good, 1953)
                others[others == 0] = min(1, 2 * (others == 1).sum() / (others == 0).sum())
            expected *= np.where(np.isnan(cells), 1, others[ranks] / rows)
        seen.add(order)
    return expected


def any_positive(target: np.ndarray) -> np.ndarray:
    """Return a mask of the samples that are positive for any label."""
    return (target == 1).any(tuple(range(1, target.ndim)))


def units_of(groups: np.ndarray | None, originals: np.ndarray | None) -> np.ndarray | None:
    """Number the sets of samples that a group or a copy joins. None says that each stands alone."""
    if originals is None or (originals == np.arange(len(originals))).all():
        return None if groups is None else coded_names(groups)[1]
    if groups is None:
        return originals
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    codes = coded_names(groups)[1]
    links = coo_array((np.ones(len(codes)), (codes, codes[originals])), (codes.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][codes]


def with_copies(groups: np.ndarray | None, originals: np.ndarray | None, positive: np.ndarray) -> np.ndarray | None:
    """Return the groups of an evaluation. Copies count as one group, if they are enough to matter."""
    if originals is None or not len(originals):
        return groups
    codes = np.arange(len(originals)) if groups is None else coded_names(groups)[1]
    is_copy = codes != codes[originals]
    if max(is_copy.mean(), ((is_copy & positive).sum() - 1) / max(positive.sum(), 1)) <= _TOLERATED_SHARE:
        return groups
    return units_of(groups, originals)


class Identity(NamedTuple):
    """All that some samples can be known again by. What is not known is None."""

    size: int
    contents: Contents | None = None
    positive: np.ndarray | None = None
    ids: np.ndarray | None = None
    groups: np.ndarray | None = None


def _salted(digests: np.ndarray, salt: bytes) -> np.ndarray:
    return digests_of(map(bytes, np.ascontiguousarray(digests, "<i8").view("V8")), salt)


def _salted_names(names: np.ndarray, salt: bytes) -> np.ndarray:
    distinct, places = coded_names(np.asarray(names))
    return digests_of((label_key(name).encode(errors="backslashreplace") for name in distinct), salt)[places]


def _keys(samples: Identity, salt: bytes) -> dict[str, np.ndarray]:
    """Return each sample's digest of every kind that it has."""
    keys = {}
    if samples.groups is not None:
        keys["groups"] = _salted_names(samples.groups, salt)
    if samples.ids is not None:
        keys["ids"] = _salted_names(samples.ids, salt)
    if samples.contents is None:
        return keys
    keys["distinct"] = _salted(samples.contents.digests, salt)
    keys["common"] = keys["distinct"] ^ np.asarray(samples.positive)
    if samples.ids is not None:  # by itself an id says little, since another file may number its rows from 1 again
        keys["named"] = keys["distinct"] ^ keys["ids"]
    return keys


@dataclass(frozen=True, eq=False)
class Seen:
    """Salted digests of the samples and the groups that shaped a model.

    Attributes:
        digests: By their kind: "groups", the inputs that are "distinct", the "common" ones with their labels, those
            again as they are "named" by an id, and the "ids" of samples whose inputs are not known.
        is_partial: Whether some of the samples are missing, such as those of training.
    """

    salt: bytes
    digests: dict[str, np.ndarray]
    is_partial: bool = False

    @classmethod
    def of(cls, samples: Identity, earlier: "Seen | None" = None) -> "Seen":
        """Return those of some samples, and of any that shaped the model before."""
        earlier = earlier or cls(os.urandom(16), {})
        digests = dict(earlier.digests)
        contents = samples.contents and samples.contents.judged(np.asarray(samples.positive))
        for kind, keys in _keys(samples, earlier.salt).items():
            if contents is not None and kind == "ids":
                continue
            if contents is not None and kind != "groups":
                keys = keys[contents.is_distinct == (kind == "distinct")]
            before = digests.get(kind, keys[:0])
            keys = np.concatenate([before[~np.isin(before, keys)], keys])
            digests[kind] = np.sort(keys) if kind == "common" else np.unique(keys)
        return cls(earlier.salt, digests, earlier.is_partial)

    def state(self) -> State:
        """Return all that ``from_state`` needs."""
        digests = {kind: torch.from_numpy(each) for kind, each in self.digests.items()}
        return {"salt": self.salt.hex(), "digests": digests, "is_partial": self.is_partial}

    @classmethod
    def from_state(cls, state: State | None) -> "Seen | None":
        if state is None:
            return None
        digests = {kind: each.cpu().numpy() for kind, each in state["digests"].items()}
        return cls(bytes.fromhex(state["salt"]), digests, state["is_partial"])

    def among(self, samples: Identity) -> tuple[np.ndarray, bool]:
        """Return a mask of the samples that shaped the model, and whether that could be checked."""
        keys = {kind: own for kind, own in _keys(samples, self.salt).items() if len(self.digests.get(kind, ()))}
        is_seen = np.zeros(samples.size, bool)
        for kind in keys.keys() - {"common"}:
            is_seen |= np.isin(keys[kind], self.digests[kind])
        share = self._share_come_again(keys)
        if share and "common" in keys:
            is_seen |= self._common_ones(keys["common"], is_seen, share)
        if self.is_partial:
            return is_seen, False
        if "groups" in self.digests:
            return is_seen, "groups" in keys
        return is_seen, share is not None or not keys.keys().isdisjoint({"named", "ids"})

    def _share_come_again(self, keys: dict[str, np.ndarray]) -> float | None:
        """Return the share of the model's samples that are among some others, if their inputs can tell."""
        if "distinct" in keys and len(self.digests["distinct"]) >= _FEWEST_DISTINCT:
            return np.isin(self.digests["distinct"], keys["distinct"]).mean()
        if "common" not in keys:
            return None
        rows, sizes = np.unique(self.digests["common"], return_counts=True)
        singles = rows[sizes == 1]
        if len(singles) < max(_FEWEST_DISTINCT, 2 * (sizes == 2).sum(), sizes.sum() / 4):
            return None
        by_chance = 1 - np.exp(-2 * (sizes == 2).sum() / len(singles) * len(keys["common"]) / sizes.sum())
        excess = np.isin(singles, keys["common"]).mean() - by_chance
        if excess <= 4 * np.sqrt(by_chance / len(singles)):
            return 0.0
        return excess / (1 - by_chance)

    def _common_ones(self, keys: np.ndarray, is_seen: np.ndarray, share: float) -> np.ndarray:
        """Rows that agree by chance stay. But where a share of the model's rows has come again, so has one of these."""
        stored = self.digests["common"]
        order = np.lexsort((~is_seen, keys))
        ordered = keys[order]
        expected = share * (stored.searchsorted(ordered, "right") - stored.searchsorted(ordered))
        if "distinct" in self.digests and len(self.digests["distinct"]) >= _FEWEST_DISTINCT:
            counts = np.round(expected)
        else:  # the singles, by which the share was found, all go
            counts = np.ceil(expected)
        return (np.arange(len(keys)) - ordered.searchsorted(ordered) < counts)[order.argsort()]
