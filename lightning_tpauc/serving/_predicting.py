"""The table that ``predict`` gives: scores and flags, and on request probabilities and reasons."""

import math
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from lightning_tpauc.data.inputs._base import Reading
from lightning_tpauc.evaluation._calibration import Calibration
from lightning_tpauc.functional._checks import check_open_share
from lightning_tpauc.functional._labels import Limit, column_name, for_each_label
from lightning_tpauc.functional._operating_point import flagged
from lightning_tpauc.functional._rates import exact_bounds
from lightning_tpauc.serving._decision import Decision
from lightning_tpauc.serving._explaining import UserColumns, features_of, parts_of
from lightning_tpauc.serving._predictor import Predictor, without_nan

_REASONS = 3
_LEAST_PART = 1e-4  # below which a part is rounding
_ROWS_OF_A_GROUP = 20  # that are assumed where new rows do not name theirs
_FEWEST_SAMPLES = 50  # independent ones, whose flags are worth counting
_RISK = 1e-4  # of each bound on the share of flags, since a service predicts very often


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


def too_many_flags(flags: np.ndarray, independent: int, decision: Decision, least_prevalence: float) -> str | None:
    """Return a warning if the flags clearly exceed every positive plus ``max_fpr`` of the negatives.

    Args:
        flags: Those of a batch.
        independent: How many independent samples the batch is worth.
        decision: That of the label, which also says how many samples chose it.
        least_prevalence: The share of positives that is expected, unless training had a larger one.
    """
    guarantee, max_fpr = decision.guarantee, decision.region.max_fpr
    if guarantee.threshold is None or 0 in guarantee.counts:
        return None
    prevalence = guarantee.counts[0] / sum(guarantee.counts)
    if decision.calibration is not None:
        prevalence = decision.calibration.prevalence
    prevalence = max(prevalence, least_prevalence)
    share, expected = flags.mean(), prevalence + (1 - prevalence) * max_fpr
    if share <= expected:
        return None
    positives, fpr = exact_bounds(prevalence, sum(guarantee.counts), _RISK)[1], max_fpr
    if not guarantee.certified:
        fpr = exact_bounds(max_fpr, guarantee.counts[1], _RISK)[1]
    if exact_bounds(share, independent, _RISK)[0] <= positives + (1 - positives) * fpr:
        return None
    return (
        f"{share:.1%} of these {len(flags):,} samples are flagged. At a prevalence of {100 * prevalence:.3g}%, "
        f"a threshold that keeps FPR <= {max_fpr:g} flags at most {expected:.1%}. Either the population or "
        "the prevalence has changed, so the limits may no longer hold. Check the outcomes with `monitor`."
    )


def _warn_of_many_flags(predictor: Predictor, flags: np.ndarray, prevalence: Limit | None, reading: Reading) -> None:
    independent = len(flags)
    if independent < _FEWEST_SAMPLES or predictor.evaluation.aggregate == "mean":  # whose threshold is not for rows
        return
    if predictor.grouped:
        independent //= _ROWS_OF_A_GROUP
        with suppress(ValueError):  # new rows need not name their groups
            groups = reading.groups()
            if groups is not None:
                independent = len(set(groups))
    if independent < _FEWEST_SAMPLES:
        return
    for own, (label, named) in zip(flags.T, _prevalences(predictor, prevalence).items(), strict=True):
        doubt = too_many_flags(own, independent, predictor.decisions[label], named or 0)
        if doubt:
            warnings.warn(f"{label}: {doubt}".removeprefix(": "), stacklevel=4)


def _reasons(predictor: Predictor, flags: np.ndarray, reading: Reading) -> dict[str, np.ndarray]:
    """Name the columns that raise a flagged row's score most."""
    columns, rows = UserColumns.of(predictor), np.flatnonzero(flags.any(1))
    parts = parts_of(predictor, columns, features_of(reading.batches, columns)[rows])
    reasons = {}
    for place, label in enumerate(predictor.decisions):
        largest = np.argsort(-parts[:, place], 1, kind="stable")[:, :_REASONS]
        counts = (np.take_along_axis(parts[:, place], largest, 1) > _LEAST_PART) & flags[rows, place, None]
        names = np.full((len(flags), _REASONS), "", object)
        names[rows, : largest.shape[1]] = np.where(counts, np.array(columns.names, object)[largest], "")
        for rank, own in enumerate(names.T, 1):
            reasons[column_name(f"reason_{rank}", label)] = own
    return reasons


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
    _warn_of_many_flags(predictor, flags, extras.prevalence, reading)
    if extras.probability:
        for label, calibration in calibrations_at(predictor, extras.prevalence).items():
            columns[column_name("probability", label)] = calibration.probabilities(by_label[label])
    if extras.reasons:
        columns |= _reasons(predictor, flags, reading)
    return pd.DataFrame(columns, index=index)
