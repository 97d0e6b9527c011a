"""Each subgroup's value and rates at one threshold, and how they differ from those of all other samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.evaluation._scores import Rates, Scores
from lightning_tpauc.functional._bootstrap import values_without
from lightning_tpauc.functional._rates import (
    Difference,
    Rate,
    Share,
    exchange_test,
    holm,
    resampled_test,
    shares_at,
    unpaired_shares,
)
from lightning_tpauc.functional._units import members_of

_SMALL_SHARE = 0.15  # of each class
_WORTH_A_SECOND_TEST = 0.2
QUANTITIES = ("tpauc", "tpr", "fpr")


class Subgroup(NamedTuple):
    """One subgroup. ``differences`` holds its "tpauc", "tpr" and "fpr" minus those of all other samples.

    What it is too small for is NaN, and ``cautions`` says so.
    """

    name: str
    positives: float
    negatives: float
    tpauc: Rate
    rates: Rates | None
    differences: dict[str, Difference]
    cautions: list[str]


def _is_too_small(part: Scores) -> bool:
    return part.region.shortage(*part.counts) is not None


class _Side(NamedTuple):
    """What a comparison needs of a subgroup, or of all other samples. With too few of them it has no draws."""

    value: float
    draws: Tensor | None
    shares: Sequence[Share]


def _side(scores: Scores, threshold: float | None) -> _Side:
    shares = () if threshold is None else shares_at(scores.counted, scores.units, threshold)[:2]
    if _is_too_small(scores):
        return _Side(math.nan, None, shares)
    return _Side(scores.value, scores.estimate.draws, shares)


def _rest_of_small(whole: _Side, own: _Side, taken: np.ndarray, value: float) -> _Side:
    """All but a small subgroup vary as the whole does, so they need no resamples of their own."""
    shares = []
    for every, its, share in zip(whole.shares, own.shares, taken, strict=False):
        if share:
            rate = (every.value - share * its.value) / (1 - share)
        else:
            rate = every.value
        shares.append(Share(float(np.clip(rate, 0, 1)), every.size * (1 - share)))
    spread = 1 / math.sqrt(1 - taken.max())
    return _Side(value, None if whole.draws is None else value + spread * (whole.draws - whole.value), shares)


def _value_difference(own: _Side, rest: _Side, whole: Scores, members: np.ndarray) -> Difference:
    """The bootstrap alone finds too much: a subgroup that has no hard sample by luck shows no variance."""
    if own.draws is None or rest.draws is None:
        return Difference()
    difference, (_, confidence, resamples, seed) = own.value - rest.value, whole.resampling
    differences = own.draws[: len(rest.draws)] - rest.draws[: len(own.draws)]
    low, high, p_value = map(float, resampled_test(differences, confidence))
    if p_value < _WORTH_A_SECOND_TEST:
        inside = torch.zeros_like(whole.positive_units).index_fill_(0, whole.units[members], True)
        worse, better = exchange_test(whole.unit_influence, whole.positive_units, inside, resamples, seed)
        p_value = min(1.0, max(p_value, 2 * (better if difference > 0 else worse)))
    if p_value > 1 - confidence:
        low, high = min(low, 0.0), max(high, 0.0)
    return Difference(difference, low, high, p_value)


def _subgroup(
    name: str, part: Scores, threshold: float | None, shares_groups: bool, found: dict[str, Difference]
) -> Subgroup:
    if shortage := part.region.shortage(*part.counts):
        value, cautions = Rate(math.nan, math.nan, math.nan), [f"It is too small for a TPAUC: {shortage}."]
    else:
        value, cautions = Rate(*map(float, part.estimate.interval)), list(part.cautions)
    if shares_groups:
        cautions.append("Some of its groups are also in another subgroup, which the unpaired tests do not allow for.")
    rates = None if threshold is None else part.rates_at(threshold)
    return Subgroup(name, *part.counts, value, rates, found, cautions)


def _rests(
    whole: Scores, members: list[np.ndarray], parts: list[Scores], sides: list[_Side], threshold: float | None
) -> list[_Side]:
    """Return, for each subgroup, all other samples."""
    if len(parts) == 2:
        return sides[::-1]
    every, rests = _side(whole, threshold), []
    if every.draws is None:
        values = [math.nan] * len(parts)
    else:
        values = values_without(whole.counted, members, whole.region)
    for places, part, own, value in zip(members, parts, sides, values, strict=True):
        taken = np.array(part.counts) / np.maximum(whole.counts, 1e-300)
        if taken.max() <= _SMALL_SHARE and not math.isnan(value):
            rests.append(_rest_of_small(every, own, taken, value))
        else:
            others = np.delete(np.arange(len(whole.units)), places)
            rests.append(_side(whole.part(others, whole.resampling.seed), threshold))
    return rests


def subgroups_of(scores: Scores, by: np.ndarray, threshold: float | None) -> list[Subgroup]:
    """Return the subgroups in the order of their names, with p-values that are corrected for each quantity."""
    counted, seed = scores.given.counts_mask().numpy(), scores.resampling.seed
    whole, members = scores if counted.all() else scores.part(counted, seed), members_of(by[counted])
    parts = [whole.part(places, seed + 1 + number) for number, places in enumerate(members.values())]
    sides, unit_sizes = [_side(part, threshold) for part in parts], torch.bincount(whole.units)
    rests, found = _rests(whole, list(members.values()), parts, sides, threshold), []
    for (name, places), part, own, rest in zip(members.items(), parts, sides, rests, strict=True):
        differences = dict.fromkeys(QUANTITIES, Difference()) | {"tpauc": _value_difference(own, rest, whole, places)}
        for quantity, ours, theirs in zip(QUANTITIES[1:], own.shares, rest.shares, strict=False):
            differences[quantity] = unpaired_shares(ours, theirs, whole.resampling.confidence)
        shares_groups = int(unit_sizes[whole.units[places].unique()].sum()) > len(places)
        found.append(_subgroup(name, part, threshold, shares_groups, differences))
    for quantity in QUANTITIES:
        tests = [subgroup.differences[quantity] for subgroup in found]
        corrected = holm([test.p_value for test in tests], 1 if len(found) == 2 else None)  # two make one test
        for subgroup, test, p_holm in zip(found, tests, corrected, strict=True):
            subgroup.differences[quantity] = test._replace(p_holm=p_holm)
    return found
