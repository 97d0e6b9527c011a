"""Cases in service in their order of arrival: their flags, the outcomes that are known, and those that still wait."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightning_tpauc.functional._evidence import Bets, LimitName, gains_of

_CLEARLY = 4.5  # standard errors
_SETTLED = 0.75  # the share of the cases, from the first on, for which a limit must be watched
_HARMLESS_GAP = 0.1  # between a rate's best and worst case, as a share of the errors that the limit allows


def _ratio(part: Any, rest: Any) -> Any:
    with np.errstate(invalid="ignore", divide="ignore"):
        return part / (part + np.maximum(rest, 0))


def check_audits(flags: np.ndarray, is_drawn: np.ndarray, chances: np.ndarray, may_wait: bool) -> None:
    """Refuse a number of audits that contradicts their rate, by which every miss would get a wrong weight."""
    drawn, expected = is_drawn[~flags].sum(), chances[~flags].sum()
    tolerance = max(_CLEARLY * np.sqrt((chances * (1 - chances))[~flags].sum()) + 2, 0.1 * expected)
    if drawn > expected + tolerance or (drawn < expected - tolerance and not may_wait):
        raise ValueError(
            f"{drawn:,} of the {(~flags).sum():,} cases without a flag were audited, where `audit_rate` promises about "
            f"{expected:,.0f}. Correct the rate, give all cases and not only those with an outcome, and mark the "
            "random draw with `audited` if other cases got an outcome too."
        )


@dataclass(frozen=True, eq=False)
class Cases:
    """One label's cases, with an entry for each in every array.

    Attributes:
        outcomes: 1, 0, or NaN for one that is not known.
        chances: That of getting an outcome: 1 for a flagged case, and else the rate of the audit.
        drawn: Whether a case is to get an outcome, if that is known.
        times: Numbers that rise with the time.
        groups: Numbers, if there are groups.
        places: Those among all cases.
    """

    flags: np.ndarray
    outcomes: np.ndarray
    chances: np.ndarray
    drawn: np.ndarray | None
    times: np.ndarray | None
    groups: np.ndarray | None
    places: np.ndarray

    def part(self, members: Any) -> "Cases":
        """Return some of them."""
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{name: array[members] for name, array in arrays.items() if array is not None})

    @cached_property
    def _new_moments(self) -> np.ndarray:
        """Whether each case starts a moment. An unbroken run of one group's cases is a single one."""
        times = self.places if self.times is None else self.times
        starts = np.diff(times, prepend=-1) != 0
        if self.groups is None or not len(starts):
            return starts
        firsts = np.flatnonzero(starts)
        lowest, highest = np.minimum.reduceat(self.groups, firsts), np.maximum.reduceat(self.groups, firsts)
        goes_on = (lowest[1:] == highest[:-1]) & (highest[1:] == lowest[:-1])
        starts[firsts[1:][goes_on]] = False
        return starts

    @cached_property
    def _visits(self) -> np.ndarray:
        """Each case's visit: the cases of one group at one moment, which count once."""
        if self.groups is None:
            return np.arange(len(self.flags))
        return np.cumsum(self._new_moments | (np.diff(self.groups, prepend=-1) != 0)) - 1

    def _moment_places(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = np.flatnonzero(self._new_moments)
        return self.places[firsts[moments]], self.places[np.append(firsts, len(self.places))[moments + 1] - 1]

    def bets(self, limit: LimitName, allowed: float) -> tuple[Bets, np.ndarray, np.ndarray]:
        """Return those against a limit, and the places of the first and the last case of each moment with a gain."""
        gains = gains_of(limit, allowed, self.flags, self.outcomes, self.chances)
        lowest_chance = self.chances.min(initial=1)
        # A visit has the mean gain of its class. Under audits, only a count that no draw changes keeps that mean fair.
        counted = (gains != 0) | (lowest_chance < 1)
        means = np.bincount(self._visits, gains) / np.maximum(np.bincount(self._visits, counted), 1)
        if self.groups is not None and self.times is None:
            means[-1:] = 0  # it may still grow
        moments = (self._new_moments.cumsum() - 1)[np.diff(self._visits, prepend=-1) != 0]
        bets = Bets(means[means != 0], moments[means != 0], allowed * lowest_chance if limit == "tpr" else allowed)
        return bets, *self._moment_places(bets.moments[bets.firsts])

    def known(self, limit: LimitName) -> int:
        """Return the visits that have a known outcome of the limit's class."""
        return len(np.unique(self._visits[self.outcomes == (limit == "tpr")]))

    @cached_property
    def waiting(self) -> np.ndarray:
        """How many outcomes each case stands for that are still to come."""
        is_open = np.isnan(self.outcomes)
        if self.drawn is not None:
            return is_open & self.drawn
        is_audit = self.chances < 1
        # The latest stretch in which clearly too few audits have come back is still waiting.
        lacking, variances = (
            each[::-1].cumsum()[::-1]
            for each in (is_audit * (self.chances - ~is_open), self.chances * (1 - self.chances))
        )
        surprise = self._new_moments * lacking / np.sqrt(variances + 1)
        waiting = 1.0 * (is_open & ~is_audit)
        if surprise.max(initial=0) > _CLEARLY:
            start = surprise.argmax()
            shares = (is_open & is_audit)[start:] * self.chances[start:]
            waiting[start:] += shares * lacking[start] / shares.sum()
        return waiting

    def _error_range(self, limit: LimitName) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest share of errors that is possible, up to each case."""
        flags, outcomes = self.flags, self.outcomes
        missed, open_flags = ((~flags & (outcomes == 1)) / self.chances).cumsum(), (flags * self.waiting).cumsum()
        open_others = (~flags * self.waiting / self.chances).cumsum()
        if limit == "tpr":
            caught = (flags & (outcomes == 1)).cumsum()
            return _ratio(missed, caught + open_flags), _ratio(missed + open_others, caught)
        false_alarms, spared = (flags & (outcomes == 0)).cumsum(), (~flags).cumsum() - missed
        return _ratio(false_alarms, spared), _ratio(false_alarms + open_flags, spared - open_others)

    def rate_range(self, limit: LimitName) -> tuple[float, float]:
        """Return the ends of the range in which the rate lies, whatever the waiting outcomes turn out to be."""
        best, worst = (float(np.append(np.nan, end)[-1]) for end in self._error_range(limit))
        if self.waiting.any():
            best, worst = float(np.nan_to_num(best)), float(np.nan_to_num(worst, nan=1))
        if limit == "tpr":
            return 1 - worst, 1 - best
        return best, worst

    def rate(self, limit: LimitName) -> float:
        """Estimate it. The known outcomes among the flagged cases, and among the others, stand for the rest of each."""
        sizes = []
        for side in (self.flags, ~self.flags):
            weights = (side & ~np.isnan(self.outcomes)) / self.chances
            if side.any() and not weights.any():
                return np.nan
            sizes.append(weights[self.outcomes == (limit == "tpr")].sum() * side.sum() / (weights.sum() or 1))
        return float(np.clip(_ratio(*sizes), *self.rate_range(limit)))

    def may_hide_a_break(self, limit: LimitName, allowed: float, log_level: float) -> bool:
        """Say whether the waiting outcomes leave a limit unwatched. The latest few may wait, as in any service."""
        if not self.waiting.any():
            return False
        best, worst = self._error_range(limit)
        is_watched = (worst <= allowed) | (worst - best <= _HARMLESS_GAP * allowed) | (self.waiting.cumsum() == 0)
        is_watched &= np.append(self._new_moments[1:], True)
        if not is_watched[int(_SETTLED * (len(is_watched) - 1)) :].any():
            return True
        if limit == "tpr":
            return False
        # Flags are seen at once, so too many of them among the latest cases count too.
        all_false = replace(self, outcomes=np.where(self.flags & np.isnan(self.outcomes), 0, self.outcomes))
        return bool((all_false.bets(limit, allowed)[0].log_evidence() >= log_level).any())
