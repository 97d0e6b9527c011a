"""Why a row was flagged: the columns that raise its score most, each with its cell and its part."""

from collections import Counter
from typing import Any

import numpy as np
from torch import Tensor

from lightning_tpauc.data.inputs._base import Reading
from lightning_tpauc.data.inputs._encoded import EncodedInputs, Vocabulary, terms_of
from lightning_tpauc.data.tables._cells import is_missing
from lightning_tpauc.functional._labels import column_name
from lightning_tpauc.models._fitted import Terms
from lightning_tpauc.serving._explaining import UserColumns, features_of, parts_of, scores_by_label
from lightning_tpauc.serving._predictor import Predictor

_REASONS, _WORDS = 3, 5
_LEAST_PART = 1e-4  # below which a part is rounding
_MOST_LEFT_OUT = 64  # words of a text, each of which takes a pass of the encoder
_EMPTY = "(empty)"


def _parts_of_terms(predictor: Predictor, vocabulary: Vocabulary, text: str, label: int) -> dict[str, float]:
    """The members hold only hashes, so the text's own terms are looked up. A pair shares its part between its words."""
    terms = {vocabulary.number_of(term): term for term in terms_of(text)}
    numbers, weights = vocabulary.features([text])[0].chunk(2)
    parts: Counter[str] = Counter()
    for _, module, shares, _ in predictor.model.entries:
        if isinstance(module, Terms):
            added = weights * module.coefficients[numbers.long(), label].cpu() * shares[label % len(shares)]
            for number, part in zip(numbers[weights > 0].tolist(), added[weights > 0].tolist(), strict=True):
                words = terms[int(number)].split(" ")
                for word in words:
                    parts[word] += part / len(words)
    return dict(parts)


def _parts_of_words(
    predictor: Predictor, inputs: EncodedInputs, row: Tensor, text: str, label: int
) -> dict[str, float]:
    """Return how much the score falls without each of a text's first words."""
    words = text.split()
    tried = list(dict.fromkeys(words))[:_MOST_LEFT_OUT]
    texts = [text, *(" ".join(word for word in words if word != absent) for absent in tried)]
    of_texts = inputs.joined(None, inputs.encoded(texts), texts)
    features = row.repeat(len(texts), 1)
    features[:, -of_texts.shape[1] :] = of_texts
    scores = scores_by_label(predictor, features)[:, label]
    return dict(zip(tried, (scores[0] - scores[1:]).tolist(), strict=True))


def _telling_words(predictor: Predictor, inputs: EncodedInputs, row: Tensor, text: str, label: int) -> str:
    if not text:
        return _EMPTY
    if inputs.vocabulary and any(isinstance(member, Terms) for member in predictor.model.members):
        parts = _parts_of_terms(predictor, inputs.vocabulary, text, label)
    else:
        parts = _parts_of_words(predictor, inputs, row, text, label)
    best = sorted(parts, key=parts.__getitem__, reverse=True)[:_WORDS]
    return ", ".join(word for word in best if parts[word] > _LEAST_PART)


def reasons(predictor: Predictor, flags: np.ndarray, reading: Reading) -> dict[str, np.ndarray]:
    """Return the columns of the table that ``predict`` gives."""
    columns, rows = UserColumns.of(predictor), np.flatnonzero(flags.any(1))
    features, inputs, texts = features_of(reading.batches, columns)[rows], predictor.inputs, reading.texts()
    parts = parts_of(predictor, columns, features)

    def value_of(place: int, column: int, label: int) -> str:
        if isinstance(inputs, EncodedInputs) and column == len(columns.names) - 1:
            return _telling_words(predictor, inputs, features[place], texts[rows[place]], label) if texts else ""
        cell = reading.cell(columns.names[column], int(rows[place]))
        return _EMPTY if is_missing(cell) and cell != "-" else cell

    found: dict[str, Any] = {}
    for label, name in enumerate(predictor.decisions):
        ranked = np.argsort(-parts[:, label], 1, kind="stable")
        for rank in range(_REASONS):
            names, values = np.full((2, len(flags)), "", object)
            sizes = np.full(len(flags), np.nan)
            for place, column in enumerate(ranked[:, rank : rank + 1].ravel().tolist()):
                row, part = rows[place], parts[place, label, column]
                if flags[row, label] and part > _LEAST_PART:
                    names[row], values[row], sizes[row] = columns.names[column], value_of(place, column, label), part
            for ending, cells in (("", names), ("_value", values), ("_part", sizes)):
                found[column_name(f"reason_{rank + 1}{ending}", name)] = cells
    return found
