"""The words and the pairs of words of some texts, weighed by TF-IDF."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc._privacy import hashed
from lightning_tpauc.data.tables._cells import UNSPACED

_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which are no \w
_WORD = re.compile(f"[{UNSPACED}]|(?:[^\\W{UNSPACED}]|[{_MARKS}])+")
_MOST_TERMS = 300_000
_BUCKETS = 1 << 24  # so few that trying every number of nine digits finds sixty for each hash
_FEWEST_SLOTS, _MOST_SLOTS = 256, 4096


def terms_of(text: str) -> list[str]:
    """Return a text's words in lower case, and each pair of neighbours. Without spaces, each character is a word."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return [*words, *map(" ".join, pairwise(words))]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that at least two training texts have. It holds their hashes, and no word.

    Attributes:
        hashes: That of each term.
        buckets: How many hashes there can be.
        rarities: The inverse document frequency of each term.
        slots: The most terms of one text that count. Of a longer text, they are those with the largest weights.
    """

    hashes: Tensor
    buckets: int
    rarities: Tensor
    slots: int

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
        sizes = [len(known.intersection(terms_of(text))) for text in texts[:: 1 + len(texts) // 5000]]
        slots = int(np.clip(1.5 * np.quantile(sizes, 0.99), _FEWEST_SLOTS, _MOST_SLOTS))
        return cls(torch.tensor(hashes), _BUCKETS, torch.from_numpy(rarities).float(), slots)

    def state(self) -> dict[str, Any]:
        """Return the arguments that make it again."""
        return {"hashes": self.hashes, "buckets": self.buckets, "rarities": self.rarities, "slots": self.slots}

    @cached_property
    def _numbers(self) -> dict[int, int]:
        return {each: number for number, each in enumerate(self.hashes.tolist())}

    def features(self, texts: Sequence[str]) -> Tensor:
        """Return the numbers of each text's terms and then their weights, whose squares add up to 1. Both end in 0s."""
        features, rarities = np.zeros((len(texts), 2, self.slots), np.float32), self.rarities.cpu().numpy()
        for row, text in zip(features, texts, strict=True):
            hashes = (hashed(term, self.buckets) for term in terms_of(text))
            found = [self._numbers[each] for each in hashes if each in self._numbers]
            numbers, counts = np.unique(np.array(found, np.int64), return_counts=True)
            weights = (1 + np.log(counts)) * rarities[numbers]
            kept = np.argsort(-weights, kind="stable")[: self.slots]
            row[:, : len(kept)] = numbers[kept], weights[kept] / np.linalg.norm(weights[kept])
        return torch.from_numpy(features).flatten(1)
