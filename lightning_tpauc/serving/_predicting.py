"""The table that ``predict`` gives: scores and flags, and on request probabilities and reasons."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from lightning_tpauc.data.inputs._base import Reading
from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.functional._checks import check_open_share
from lightning_tpauc.functional._labels import Limit, column_name, for_each_label
from lightning_tpauc.functional._operating_point import flagged
from lightning_tpauc.serving._drift import FEWEST_INPUTS, drift, drift_sentences
from lightning_tpauc.serving._explaining import UserColumns
from lightning_tpauc.serving._predictor import Predictor, without_nan
from lightning_tpauc.serving._reasons import reasons


def _prevalences(predictor: Predictor, given: Limit | None) -> dict[str, float | None]:
    """Return each label's prevalence as it is ``given``, or else as the run was told, if it was."""
    if given is None:
        given = predictor.evaluation.prevalence
    chosen = for_each_label("prevalence", given, list(predictor.decisions))
    for prevalence in chosen:
        if prevalence is not None:
            check_open_share("prevalence", prevalence, 0.01)
    return dict(zip(predictor.decisions, chosen, strict=True))


def calibrations_at(predictor: Predictor, prevalence: Limit | None) -> dict[str, Calibration]:
    """Return each label's calibration. One that had too few samples for any gives NaN."""
    if not any(decision.calibration for decision in predictor.decisions.values()):
        raise ValueError(
            "The checkpoint holds no calibration, which is fitted by the validation of the weights that are saved. "
            "Use the run's best.ckpt, or train it anew."
        )
    unknown = Calibration(math.nan, math.nan, math.nan)
    return {
        label: (predictor.decisions[label].calibration or unknown).at_prevalence(own)
        for label, own in _prevalences(predictor, prevalence).items()
    }


class Extras(NamedTuple):
    """The options of ``Run.predict``."""

    probability: bool = False
    prevalence: Limit | None = None
    reasons: bool = False

    def check(self, predictor: Predictor) -> None:
        """Refuse, before anything is scored, what this run cannot give."""
        _prevalences(predictor, self.prevalence)
        if self.probability:
            calibrations_at(predictor, self.prevalence)
        if self.reasons:
            UserColumns.of(predictor)


def drift_of(
    predictor: Predictor, reading: Reading, scores: np.ndarray, prevalence: Limit | None = None
) -> pd.DataFrame:
    """Compare scored inputs with training, at the run's prevalence unless another is given."""
    return drift(predictor, reading, scores, _prevalences(predictor, prevalence))


def predict(
    predictor: Predictor,
    reading: Reading,
    extras: Extras,
    *,
    index: pd.Index | None = None,
    scores: np.ndarray | None = None,
) -> pd.DataFrame:
    """Do what ``Run.predict`` describes. Give the ``scores`` if several processes have shared the batches."""
    if extras.reasons:
        reading = reading._replace(batches=list(reading.batches))
    if scores is None:
        scores = predictor.scores_of(reading)
    else:
        scores = without_nan(scores)
    by_label = dict(zip(predictor.decisions, np.ascontiguousarray(scores.T, np.float64), strict=True))
    flags = np.zeros(scores.shape, bool)
    columns = {"id": np.arange(len(scores)) if reading.ids is None else reading.ids}
    for place, (label, own) in enumerate(by_label.items()):
        threshold, flag = predictor.decisions[label].threshold, column_name("flagged", label)
        columns[column_name("score", label)] = own
        if threshold is None:
            columns[flag] = pd.array([None] * len(own), "boolean")
        else:
            columns[flag] = flags[:, place] = flagged(torch.from_numpy(own), threshold).numpy()
    if len(scores) >= FEWEST_INPUTS and (
        changes := drift_sentences(drift_of(predictor, reading, scores, extras.prevalence))
    ):
        warnings.warn(
            f"These inputs are unlike those of training, so the limits may no longer hold. {' '.join(changes)} Check "
            "the columns, and the outcomes with `monitor`.",
            stacklevel=3,
        )
    if extras.probability:
        for label, calibration in calibrations_at(predictor, extras.prevalence).items():
            columns[column_name("probability", label)] = calibration.probabilities(by_label[label])
    if extras.reasons:
        columns |= reasons(predictor, flags, reading)
    return pd.DataFrame(columns, index=index)
