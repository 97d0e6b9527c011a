"""Simulate the monitor beside a bound on the running mean: python -m benchmarks.monitoring."""

import argparse
import math
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.measure import print_table, seconds, sized
from lightning_tpauc import monitor, train

LIMITS = {"threshold": 0.5, "min_tpr": 0.9, "max_fpr": 0.2}
_RISK = 0.025  # the FPR's half of 5%
_GOOD, _BURST, _DAYS = 10_000, 10, 90
_RETURNING, _SORTED = "returning groups", "each day sorted by score"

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


def service(random: np.random.Generator, audit_rate: float, lag: int, kind: str) -> bool:
    """Say whether any daily look raises an alarm, with both rates exactly on their limits."""
    day = np.arange(_DAYS).repeat(sized(200, 10))
    target = random.random(len(day)) < 0.2
    flags, groups = random.random(len(day)) < np.where(target, 0.9, 0.2), None
    if kind == _RETURNING:  # two rows in each visit, which share their outcome and their flag
        target, flags, groups = target[::2].repeat(2), flags[::2].repeat(2), np.arange(len(day)) // 2 % 300
    if kind == _SORTED:
        order = np.lexsort((~flags, day))
        target, flags = target[order], flags[order]
    is_drawn = random.random(len(day)) < audit_rate

    def look(today: int, lag: int) -> bool:
        seen, known = day <= today, flags | (is_drawn & (day <= today - lag))
        options = {"audit_rate": audit_rate, "time": day[seen], "groups": None if groups is None else groups[seen]}
        return monitor(1.0 * flags[seen], np.where(known, target, np.nan)[seen], **options, **LIMITS).alarm is not None

    # No look has more evidence than one with all outcomes, so the days are tried only after that one's alarm.
    return look(_DAYS, 0) and any(look(today, lag) for today in range(_DAYS))


def service_rows(trials: int, random: np.random.Generator) -> list[list[str]]:
    cases = [(0.05, 0, ""), (0.2, 0, ""), (1, 2, ""), (1, 30, ""), (0.05, 30, ""), (0.2, 2, "")]
    cases += [(1, 0, _RETURNING), (0.2, 2, _RETURNING), (1, 0, _SORTED)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the first days are not watched yet
        shares = [np.mean([service(random, *case) for _ in range(trials)]) for case in cases]
    return [[f"{rate:.0%}", lag, kind, f"{share:.1%}"] for (rate, lag, kind), share in zip(cases, shares, strict=True)]


def audit_rows(trials: int, random: np.random.Generator) -> list[list[str]]:
    """A fifth of the cases are positive. The delay is in cases of the class whose rate changes."""
    rows, size = [], sized(12_500, 50)
    for is_positive, title in ((False, "FPR from 0.15 to 0.5"), (True, "TPR from 0.95 to 0.7")):
        rows.append([title])
        for rate in (1, 0.2, 0.05):
            delays = []
            for _ in range(trials):
                target, is_late = random.random(3 * size) < 0.2, np.arange(3 * size) >= size
                chances = np.where(
                    target, 0.95 - 0.25 * is_late * is_positive, 0.15 + 0.35 * is_late * (not is_positive)
                )
                flags = random.random(len(target)) < chances
                known = np.where(flags | (random.random(len(target)) < rate), target, np.nan)
                alarm = monitor(1.0 * flags, known, audit_rate=rate, **LIMITS).alarm
                delays.append((target[size : alarm.index + 1] == is_positive).sum() if alarm else math.inf)
            rows[-1].append(f"{np.median(delays):,.0f}")
    return rows


def drift_rows(suite: Path, random: np.random.Generator) -> list[list[str]]:
    """Train `additive` on half of each table, and draw batches of the other half."""
    rows = []
    for path in sorted(suite.glob("*.parquet")):
        table = pd.read_parquet(path).sample(frac=1, random_state=0).reset_index(drop=True)
        old, new = table[: len(table) // 2], table[len(table) // 2 :]
        with tempfile.TemporaryDirectory() as folder:
            options = {"data.source.path": old, "data.source.label": "y", "data.positive_classes": [1]}
            run = train("additive", options | {"data.test_share": 0, "trainer.default_root_dir": folder})
            sizes = np.minimum([30, 100, 300, 1000, 5000] * sized(10, 1), len(new))
            quiet = [not run.drift(new.sample(size, random_state=random)).changed.any() for size in sizes]
        rows.append([path.stem, f"{np.mean(quiet):.0%}"])
    return rows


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
    parser.add_argument("--tables", type=Path, metavar="SUITE", help="NAME.parquet for each table, for `drift`")
    args, random = parser.parse_args(), np.random.default_rng(0)
    trials = args.trials
    torch.set_num_threads(1)
    print_table("False alarms", ["watcher", "promised", "raised an alarm"], false_alarm_rows(trials, random))
    header = ["audited", "days of lag", "and", "raised an alarm, of 5% promised"]
    print_table("False alarms in 90 daily looks", header, service_rows(max(1, trials // 2), random))
    header = ["change", "all outcomes", "audits of 20%", "audits of 5%"]
    print_table("Median delay, in cases of that class", header, audit_rows(max(1, trials // 10), random))
    if args.tables:
        print_table("Unchanged batches", ["table", "`drift` is quiet"], drift_rows(args.tables, random))
    header = ["FPR against a limit of 0.2", "`monitor`", "the running mean"]
    print_table("Median delay, in negatives", header, delay_rows(max(1, trials // 4), random))
    target = random.random(sized(1_000_000)) < 0.2
    scores, start = random.normal(size=len(target)) + 3 * target, time.perf_counter()
    str(monitor(scores, target, threshold=0.5, min_tpr=0.9, max_fpr=0.2))
    print(f"\n{len(target):,} outcomes take {seconds(time.perf_counter() - start)} on one core.")


if __name__ == "__main__":
    main()
