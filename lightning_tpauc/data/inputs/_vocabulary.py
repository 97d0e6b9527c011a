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

from lightning_tpauc.data.tables._cells import UNSPACED

_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which are no \w
_WORD = re.compile(f"[{UNSPACED}]|(?:[^\\W{UNSPACED}]|[{_MARKS}])+")
_MOST_TERMS = 300_000
_FEWEST_SLOTS, _MOST_SLOTS = 256, 4096


def terms_of(text: str) -> list[str]:
    """Return a text's words in lower case, and each pair of neighbours. Without spaces, each character is a word."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return [*words, *map(" ".join, pairwise(words))]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that at least two training texts have.

    Attributes:
        terms: One in each line.
        rarities: The inverse document frequency of each.
        slots: The most terms of one text that count. Of a longer text, they are those with the largest weights.
    """

    terms: str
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
        rarities = 1 + np.log((1 + len(texts)) / (1 + np.array([counts[term] for term in common])))
        known = set(common)
        sizes = [len(known.intersection(terms_of(text))) for text in texts[:: 1 + len(texts) // 5000]]
        slots = int(np.clip(1.5 * np.quantile(sizes, 0.99), _FEWEST_SLOTS, _MOST_SLOTS))
        return cls("\n".join(common), torch.from_numpy(rarities).float(), slots)

    def state(self) -> dict[str, Any]:
        """Return the arguments that make it again."""
        return {"terms": self.terms, "rarities": self.rarities, "slots": self.slots}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {term: number for number, term in enumerate(self.terms.split("\n"))}

    def features(self, texts: Sequence[str]) -> Tensor:
        """Return the numbers of each text's terms and then their weights, whose squares add up to 1. Both end in 0s."""
        features, rarities = np.zeros((len(texts), 2, self.slots), np.float32), self.rarities.cpu().numpy()
        for row, text in zip(features, texts, strict=True):
            found = [self._numbers[term] for term in terms_of(text) if term in self._numbers]
            numbers, counts = np.unique(np.array(found, np.int64), return_counts=True)
            weights = (1 + np.log(counts)) * rarities[numbers]
            kept = np.argsort(-weights, kind="stable")[: self.slots]
            row[:, : len(kept)] = numbers[kept], weights[kept] / np.linalg.norm(weights[kept])
        return torch.from_numpy(features).flatten(1)
