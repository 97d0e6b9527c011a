"""Each subgroup's value and rates at one threshold, and how they differ from those of all other samples."""

import math
from typing import NamedTuple

import numpy as np

from lightning_tpauc.evaluation._scores import Rates, Scores
from lightning_tpauc.functional import Difference, Rate, holm, missing_names, resampled_test, shares_at, unpaired_shares

MOST_SUBGROUPS = 100
_UNNAMED = "(missing)"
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


def subgroup_names(by: np.ndarray) -> np.ndarray:
    """Return each sample's subgroup as text. Samples that name none form one too."""
    names = np.where(missing_names(by) | (by.astype(str) == ""), _UNNAMED, by.astype(str))
    if (count := len(np.unique(names))) > MOST_SUBGROUPS:
        raise ValueError(
            f"`by` has {count:,} different values, over the limit of {MOST_SUBGROUPS}. Cut a number such as the age "
            "into bands, and give patients as groups."
        )
    return names


def _is_too_small(part: Scores) -> bool:
    return part.region.shortage(*part.counts) is not None


def _differences(part: Scores, rest: Scores, threshold: float | None) -> dict[str, Difference]:
    found, confidence = dict.fromkeys(QUANTITIES, Difference()), part.resampling.confidence
    if not _is_too_small(part) and not _is_too_small(rest):
        ours, theirs = part.estimate.draws, rest.estimate.draws
        test = resampled_test(ours[: len(theirs)] - theirs[: len(ours)], confidence)
        found["tpauc"] = Difference(part.value - rest.value, *map(float, test))
    if threshold is not None:
        own, others = (shares_at(side.counted, side.units, threshold) for side in (part, rest))
        found["tpr"], found["fpr"] = (unpaired_shares(own[at], others[at], confidence) for at in (0, 1))
    return found


def _subgroup(name: str, part: Scores, rest: Scores, threshold: float | None) -> Subgroup:
    if shortage := part.region.shortage(*part.counts):
        value, cautions = Rate(math.nan, math.nan, math.nan), [f"It is too small for a TPAUC: {shortage}."]
    else:
        value, cautions = Rate(*map(float, part.estimate.interval)), list(part.cautions)
    if part.groups is not None and not set(part.groups.tolist()).isdisjoint(rest.groups.tolist()):  # type: ignore[union-attr]
        cautions.append("Some of its groups are also in another subgroup, which the unpaired tests do not allow for.")
    rates = None if threshold is None else part.rates_at(threshold)
    return Subgroup(name, *part.counts, value, rates, _differences(part, rest, threshold), cautions)


def subgroups_of(scores: Scores, by: np.ndarray, threshold: float | None) -> list[Subgroup]:
    """Return the subgroups in the order of their names, with p-values that are corrected for each quantity."""
    names, seed = np.unique(by[scores.given.counts_mask().numpy()]).tolist(), scores.resampling.seed
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    parts = [scores.part(by == name, seed + 1 + place) for place, name in enumerate(names)]
    rests = parts[::-1] if len(names) == 2 else (scores.part(by != name, seed) for name in names)
    found = [_subgroup(name, part, rest, threshold) for name, part, rest in zip(names, parts, rests, strict=True)]
    for quantity in QUANTITIES:
        tests = [subgroup.differences[quantity] for subgroup in found]
        corrected = holm([test.p_value for test in tests], 1 if len(names) == 2 else None)  # two make one test
        for subgroup, test, p_holm in zip(found, tests, corrected, strict=True):
            subgroup.differences[quantity] = test._replace(p_holm=p_holm)
    return found
