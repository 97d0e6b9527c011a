"""The table that ``predict`` gives, with the columns that it adds on request."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_tpauc.functional import column_name, index_of
from lightning_tpauc.serving._explaining import UserColumns, features_of, parts_of
from lightning_tpauc.serving._predictor import Predictor

_REASONS = 3
_LEAST_PART = 1e-4  # below which a part is rounding


class Extras(NamedTuple):
    """The options of ``Run.predict``."""

    probability: bool = False
    prevalence: Any = None
    reasons: bool = False

    def check(self, predictor: Predictor) -> None:
        """Refuse, before anything is scored, what this run cannot give."""
        predictor.prevalences(self.prevalence)
        if self.probability:
            predictor.calibrations_at(self.prevalence)
        if self.reasons:
            UserColumns.of(predictor)


def _reasons(predictor: Predictor, table: pd.DataFrame, load: Callable[[np.ndarray], Tensor]) -> dict[str, np.ndarray]:
    """Name the columns that raise a flagged row's score most."""
    columns = UserColumns.of(predictor)
    found: dict[str, np.ndarray] = {}
    flags = table[[column_name("flagged", label) for label in predictor.guarantees]].fillna(False).to_numpy(bool)
    rows = np.flatnonzero(flags.any(1))
    parts = parts_of(predictor, columns, features_of([load(rows)] if len(rows) else [], columns))
    for place, label in enumerate(predictor.guarantees):
        largest = np.argsort(-parts[:, place], 1, kind="stable")[:, :_REASONS]
        counts = (np.take_along_axis(parts[:, place], largest, 1) > _LEAST_PART) & flags[rows, place, None]
        names = np.full((len(table), _REASONS), "", object)
        names[rows, : largest.shape[1]] = np.where(counts, np.array(columns.names, object)[largest], "")
        found |= {column_name(f"reason_{rank}", label): own for rank, own in enumerate(names.T, 1)}
    return found


def with_extras(
    predictor: Predictor, table: pd.DataFrame, extras: Extras, load: Callable[[np.ndarray], Tensor]
) -> pd.DataFrame:
    """Add to a predictor's decisions. ``load`` gives the inputs of some of their rows."""
    added = {}
    if extras.probability:
        for label, calibration in predictor.calibrations_at(extras.prevalence).items():
            scores = table[column_name("score", label)].to_numpy()
            added[column_name("probability", label)] = calibration.probabilities(scores)
    if extras.reasons:
        added |= _reasons(predictor, table, load)
    return table.assign(**added) if added else table


def predict(predictor: Predictor, raw: Any, extras: Extras) -> pd.DataFrame:
    """Do what ``Run.predict`` describes."""
    extras.check(predictor)
    reading = predictor.read(raw)
    if extras.reasons:
        reading = reading._replace(batches=list(reading.batches))
    table = predictor.decide(predictor.scores_of(reading), reading.ids, index_of(raw))
    predictor.warn_of_many_flags(table, extras.prevalence, reading.groups)
    return with_extras(
        predictor, table, extras, lambda rows: features_of(reading.batches, UserColumns.of(predictor))[rows]
    )
