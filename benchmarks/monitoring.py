"""Simulate the monitor beside a bound on the running mean: python -m benchmarks.monitoring."""

import argparse
import math
import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.measure import print_table, seconds, sized
from lightning_tpauc import monitor

LIMITS = {"threshold": 0.5, "min_tpr": 0.9, "max_fpr": 0.2}
_RISK = 0.025  # the FPR's half of 5%
_GOOD, _BURST = 10_000, 10

Detector = Callable[[np.ndarray], int | None]


def ours(flags: np.ndarray) -> int | None:
    """Return the negative at which the monitor raises its alarm."""
    alarm = monitor(flags.astype(np.float32), np.zeros(len(flags), bool), **LIMITS).alarm
    return alarm and alarm.index


def running_mean(flags: np.ndarray) -> int | None:
    """The same bets, all made at the start, which is a bound on the running mean that holds for ever too."""
    limit, errors, seen = LIMITS["max_fpr"], flags.cumsum(), np.arange(1, len(flags) + 1)
    rates = limit + (1 - limit) / 2.0 ** np.arange(1, 7)[:, None]
    gains = errors * np.log(rates / limit) + (seen - errors) * np.log((1 - rates) / (1 - limit))
    reached = np.flatnonzero(np.logaddexp.reduce(gains) - math.log(len(rates)) >= -math.log(_RISK))
    return int(reached[0]) if len(reached) else None


def false_alarm_rows(trials: int, random: np.random.Generator) -> list[list[str]]:
    """Both rates lie exactly on their limits, and a fifth of the samples are positive."""
    size, counts = sized(20_000), np.zeros(5)
    for _ in range(trials):
        target = random.random(size) < 0.2
        flags = random.random(size) < np.where(target, 0.9, 0.2)
        alarms = monitor(flags.astype(np.float32), target, **LIMITS).alarms
        counts[:3] += (
            bool(alarms),
            any(each.limit == "fpr" for each in alarms),
            running_mean(flags[~target]) is not None,
        )
        bursts = flags[: size // _BURST].repeat(_BURST).astype(np.float32), target[: size // _BURST].repeat(_BURST)
        groups = np.arange(size) // _BURST
        counts[3:] += [monitor(*bursts, groups=given, **LIMITS).alarm is not None for given in (groups, None)]
    cases = [
        ("`monitor`, either limit", "5%"),
        ("`monitor`, the FPR alone", "2.5%"),
        ("the running mean, the FPR alone", "2.5%"),
        (f"`monitor` with `groups`, where each error repeats {_BURST} times", "5%"),
        ("the same without `groups`", "none"),
    ]
    return [[*case, f"{count / trials:.1%}"] for case, count in zip(cases, counts, strict=True)]


def delay_rows(trials: int, random: np.random.Generator) -> list[list[str]]:
    rows = []
    for good, later in ((0, 0.3), (sized(_GOOD), 0.3), (sized(_GOOD), 0.5)):
        delays: dict[Detector, list[float]] = {ours: [], running_mean: []}
        for _ in range(trials):
            flags = random.random(good + sized(20_000)) < np.repeat([0.15, later], [good, sized(20_000)])
            for detector, found in delays.items():
                found.append(math.inf if (index := detector(flags)) is None else index + 1 - good)
        case = f"{good:,} at 0.15, then {later}" if good else f"{later} from the start"
        rows.append([case, *(f"{np.median(found):,.0f}" for found in delays.values())])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="the delays take a quarter of them")
    trials, random = parser.parse_args().trials, np.random.default_rng(0)
    torch.set_num_threads(1)
    print_table("False alarms", ["watcher", "promised", "raised an alarm"], false_alarm_rows(trials, random))
    header = ["FPR against a limit of 0.2", "`monitor`", "the running mean"]
    print_table("Median delay, in negatives", header, delay_rows(max(1, trials // 4), random))
    target = random.random(sized(1_000_000)) < 0.2
    scores, start = random.normal(size=len(target)) + 3 * target, time.perf_counter()
    str(monitor(scores, target, threshold=0.5, min_tpr=0.9, max_fpr=0.2))
    print(f"\n{len(target):,} outcomes take {seconds(time.perf_counter() - start)} on one core.")


if __name__ == "__main__":
    main()
