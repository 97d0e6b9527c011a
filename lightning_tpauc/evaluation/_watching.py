"""Following the errors of one threshold, in their order of arrival."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tpauc.functional._evidence import likeliest_start, log_evidence
from lightning_tpauc.functional._inputs import IGNORED
from lightning_tpauc.functional._region import Region

LimitName = Literal["tpr", "fpr"]

_SIGNIFICANT, _UNEQUAL = 4.0, 0.9  # in standard errors, and as the ratio of two shares of known outcomes
_LEAST_USED, _MANY_ROWS = 0.1, 200  # the share of so many rows that groups should leave


class Alarm(NamedTuple):
    """A limit that has been broken.

    Attributes:
        limit: "tpr" or "fpr".
        index: The place, counted from 0, of the sample with which that was shown.
        since: The place of the sample from which on it was probably broken.
        label: Among many labels, the one that it is for.
    """

    limit: LimitName
    index: int  # type: ignore[assignment]
    since: int
    label: str | None = None


@dataclass(frozen=True, eq=False)
class Watch:
    """The observations of one limit. An observation is one outcome of its class, or one group's.

    Attributes:
        allowed: The share of errors that the limit allows.
        errors: Each observation's share of errors.
        firsts: The place of each one's first sample.
        lasts: That of its last.
        risk: The chance of a false alarm that this limit may take.
    """

    limit: LimitName
    label: str | None
    allowed: float
    errors: Tensor
    firsts: Tensor
    lasts: Tensor
    risk: float

    @cached_property
    def log_evidence(self) -> Tensor:
        return log_evidence(self.errors, self.allowed)

    @cached_property
    def alarm(self) -> Alarm | None:
        reached = (self.log_evidence >= -math.log(self.risk)).nonzero()
        if not len(reached):
            return None
        place = int(reached[0])
        start = likeliest_start(self.errors[: place + 1], self.allowed)
        return Alarm(self.limit, int(self.lasts[place]), int(self.firsts[start]), self.label)

    def rate(self, since: int = 0) -> float:
        """Return the TPR or the FPR of the samples from a place on."""
        share = self.errors[self.firsts >= since].mean().item()
        return 1 - share if self.limit == "tpr" else share

    @property
    def bound(self) -> float:
        """The limit, as a TPR or an FPR."""
        return 1 - self.allowed if self.limit == "tpr" else self.allowed


def _first_runs(errors: Tensor, places: Tensor, units: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the first place and the last of each group's first unbroken run.

    Rows that come later cannot change these, so every later look sees the same past. The last run may still grow.
    """
    of_runs, sizes = units.unique_consecutive(return_counts=True)
    ends = sizes.cumsum(0)
    kept = torch.from_numpy(np.sort(np.unique(of_runs[:-1].numpy(), return_index=True)[1]))
    totals = torch.nn.functional.pad(errors.cumsum(0), (1, 0))
    means = (totals[ends] - totals[ends - sizes]) / sizes
    return means[kept], places[(ends - sizes)[kept]], places[ends[kept] - 1]


def _leaves_most_out(places: Tensor, firsts: Tensor, lasts: Tensor) -> bool:
    used = (torch.searchsorted(places, lasts) - torch.searchsorted(places, firsts) + 1).sum()
    return len(places) >= _MANY_ROWS and bool(used < _LEAST_USED * len(places))


def watches_of(
    called: Tensor, labels: Tensor, places: Tensor, units: Tensor | None, region: Region, risk: float, label: str | None
) -> list[Watch]:
    """Return a watch for each real limit, which share the ``risk``. The samples stand at ``places``."""
    sides: list[tuple[LimitName, Tensor, Tensor, float]] = [
        ("tpr", labels == 1, ~called, float(region.alpha)),
        ("fpr", labels < 1, called, float(region.beta)),
    ]
    watches = []
    for (limit, members, is_error, allowed), binds in zip(sides, region.binds, strict=True):
        errors, own = is_error[members].double(), places[members]
        observed = (errors, own, own) if units is None else _first_runs(errors, own, units[members])
        if units is not None and _leaves_most_out(own, *observed[1:]):
            warnings.warn(
                "Most rows are left out, because their groups are interleaved and a group counts only by its first "
                "unbroken run of rows. Name as groups only what comes in one burst, such as a visit or a day.",
                stacklevel=3,
            )
        if binds:
            watches.append(Watch(limit, label, allowed, *observed, risk / sum(region.binds)))
    return watches


def bias_of_outcomes(called: Tensor, labels: Tensor) -> str | None:
    """Say why no rate can be estimated, if there is no outcome or having one depends on having been flagged."""
    known = labels != IGNORED
    if not known.any():
        return "No case has an outcome yet, so neither the TPR nor the FPR can be estimated."
    # The latest cases are still waiting for theirs. After a drift more of them are flagged, which is no bias.
    settled = int(known.nonzero()[-1]) + 1
    known, called = known[:settled], called[:settled]
    cure = "Follow up a random sample of all cases, whether flagged or not, and give only those."
    if called[known].all():
        if called.all() and known.all() and settled == len(labels):
            cure += " If these are all the cases, the threshold flags every one."
        return f"Only flagged cases have an outcome, so neither the TPR nor the FPR can be estimated. {cure}"
    if called.all() or not called.any():
        return None
    share = known.double().mean().item()
    of_flagged, of_others = (known[side].double().mean().item() for side in (called, ~called))
    error = math.sqrt(share * (1 - share) * (1 / int(called.sum()) + 1 / int((~called).sum())))
    low, high = sorted((of_flagged, of_others))
    if high - low <= _SIGNIFICANT * error or low >= _UNEQUAL * high:
        return None
    return (
        f"{of_flagged:.0%} of the flagged cases have an outcome and {of_others:.0%} of the others, so neither the TPR "
        f"nor the FPR can be estimated. {cure}"
    )
