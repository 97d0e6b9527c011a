"""Simulate the guarantee, the planning and the rates' intervals against known truth: python -m benchmarks.thresholds.

Prints the tables of docs/explanation/guarantee.md.
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import stats

from lightning_tpauc import evaluate
from lightning_tpauc.functional import certified_threshold, operating_points, required_samples

NEGATIVES = 1000


@dataclass
class Population:
    """Scores whose curve passes through a given TPR and FPR, at the threshold 0."""

    shape: str
    tpr: float
    fpr: float

    @cached_property
    def _classes(self) -> list:
        """Skewed classes have long tails toward each other, where they hurt."""
        if self.shape == "skewed":
            tail = stats.gumbel_l, stats.gumbel_r
            return [kind(-kind.isf(rate)) for kind, rate in zip(tail, (self.tpr, self.fpr), strict=True)]
        return [stats.norm(-stats.norm.isf(rate)) for rate in (self.tpr, self.fpr)]

    def draw(self, sizes: tuple[int, int], random: np.random.Generator, rows: int = 1) -> tuple:
        """Return scores, labels and groups. The ``rows`` of a group share two thirds of their variance."""
        groups = np.arange(sum(sizes)).repeat(rows)
        noise = 0.8 * random.standard_normal(sum(sizes))[groups] + 0.6 * random.standard_normal(len(groups))
        target, (positives, negatives) = groups < sizes[0], self._classes
        preds = np.where(target, positives.ppf(stats.norm.cdf(noise)), negatives.ppf(stats.norm.cdf(noise)))
        return np.floor(2 * preds) if self.shape == "tied" else preds, target, groups if rows > 1 else None

    def rates(self, threshold: float) -> list[float]:
        """Return the true TPR and FPR."""
        return [side.sf(np.ceil(threshold) / 2 if self.shape == "tied" else threshold) for side in self._classes]


def guarantee_rows(trials: int) -> Iterator[tuple]:
    cases = [
        (Population(shape, *rates), positives, (0.9, 0.2), 1)
        for shape in ("normal", "skewed", "tied")
        for rates, positives in (((0.895, 0.2), 1000), ((0.92, 0.17), 100), ((0.98, 0.1), 300))
    ]
    cases += [(Population("normal", 0.92, 0.17), 100, limits, 1) for limits in ((0.9, 1), (0, 0.2))]
    cases += [(Population("tied", 0.895, 0.205), 100, limits, 1) for limits in ((0.9, 1), (0, 0.2))]
    cases += [(Population("normal", 0.92, 0.17), 100, (0.9, 1), 4)]
    for population, positives, (min_tpr, max_fpr), rows in cases:
        random, region = np.random.default_rng(0), {"min_tpr": min_tpr, "max_fpr": max_fpr}
        counts = np.zeros((2, 2))
        for _ in range(trials):
            preds, target, groups = population.draw((positives, NEGATIVES), random, rows)
            found = (
                certified_threshold(preds, target, groups=groups, **region),
                operating_points(preds, target, **region).safest,
            )
            for count, point in zip(counts, found, strict=True):
                if point is not None:
                    tpr, fpr = population.rates(point.threshold)
                    count += 1, tpr < min_tpr or fpr > max_fpr
        scores = population.shape + f", {rows} rows a group" * (rows > 1)
        shares = (f"{count / trials:.1%}" for count in counts.flat)
        yield scores, f"{population.tpr}, {population.fpr}", f"{min_tpr}, {max_fpr}", positives, *shares


def subgroup_rows(trials: int) -> Iterator[tuple]:
    """A threshold is wrong if it misses a limit in any subgroup. The last case has the samples that `plan` asks for."""
    planned = required_samples(min_tpr=0.9, max_fpr=0.2, expected_tpr=0.95, expected_fpr=0.1, subgroups=4)
    cases = [
        ("normal", [(0.92, 0.17)] * 2, (300, 1000), (0.9, 0.2)),
        ("normal", [(0.97, 0.1)] * 3 + [(0.89, 0.2)], (300, 1000), (0.9, 0.2)),
        ("skewed", [(0.97, 0.1)] * 3 + [(0.92, 0.17)], (300, 1000), (0.9, 0.2)),
        ("normal", [(0.92, 0.17)] * 10, (100, 100), (0.9, 1)),
        ("tied", [(0.97, 0.1)] * 3 + [(0.895, 0.205)], (100, 100), (0.9, 1)),
        ("normal", [(0.97, 0.1)] * 3 + [(0.8, 0.3)], (100, 300), (0, 0.2)),
        ("two values", [(0.95, 0.1)] * 4, planned, (0.9, 0.2)),
    ]
    for shape, rates, sizes, (min_tpr, max_fpr) in cases:
        random, populations, counts = (
            np.random.default_rng(0),
            [Population(shape, *each) for each in rates],
            np.zeros((2, 2)),
        )
        by = np.arange(len(rates)).repeat(sum(sizes))
        for _ in range(trials):
            preds, target = map(
                np.concatenate, zip(*(each.draw(sizes, random)[:2] for each in populations), strict=True)
            )
            for count, subgroups in zip(counts, (by, None), strict=True):
                scores = np.where(preds >= 0, 0.0, -9.0) if shape == "two values" else preds
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    found = certified_threshold(scores, target, min_tpr=min_tpr, max_fpr=max_fpr, by=subgroups)
                if found is not None:
                    tpr, fpr = zip(*(each.rates(found.threshold) for each in populations), strict=True)
                    count += 1, min(tpr) < min_tpr or max(fpr) > max_fpr
        kinds = " and ".join(f"{rates.count(each)} at {each[0]}, {each[1]}" for each in dict.fromkeys(rates))
        shares = (f"{count / trials:.1%}" for count in counts.flat)
        yield shape, kinds, f"{min_tpr}, {max_fpr}", "{} / {}".format(*sizes), *shares


def power_rows(trials: int) -> Iterator[tuple]:
    for shape, rates, limits in (
        ("normal", (0.95, 0.1), (0.9, 0.2)),
        ("skewed", (0.95, 0.1), (0.9, 0.2)),
        ("tied", (0.95, 0.1), (0.9, 0.2)),
        ("normal", (0.85, 0.03), (0.8, 0.05)),
        ("two values", (0.95, 0.1), (0.9, 0.2)),
    ):
        random, region = np.random.default_rng(0), {"min_tpr": limits[0], "max_fpr": limits[1]}
        sizes, certified = required_samples(**region, expected_tpr=rates[0], expected_fpr=rates[1]), 0
        for _ in range(trials):
            preds, target, _ = Population(shape, *rates).draw(sizes, random)
            certified += bool(certified_threshold(preds >= 0 if shape == "two values" else preds, target, **region))
        yield (
            shape,
            "{}, {}".format(*rates),
            "{}, {}".format(*limits),
            "{} / {}".format(*sizes),
            f"{certified / trials:.1%}",
        )


def width_rows(trials: int) -> Iterator[tuple]:
    for shape, rates, limits, width, prevalence in (
        ("normal", (0.95, 0.1), (0.9, 0.2), 0.2, None),
        ("normal", (0.85, 0.15), (0.7, 0.3), 0.2, 0.1),
        ("normal", (0.85, 0.15), (0.7, 0.3), 0.1, None),
        ("skewed", (0.85, 0.15), (0.7, 0.3), 0.1, None),
    ):
        random, region = np.random.default_rng(0), {"min_tpr": limits[0], "max_fpr": limits[1]}
        sizes = required_samples(
            **region, expected_tpr=rates[0], expected_fpr=rates[1], width=width, prevalence=prevalence
        )
        results = (evaluate(*Population(shape, *rates).draw(sizes, random)[:2], **region) for _ in range(trials))
        mean = np.mean([result.high - result.low for result in results])
        yield shape, "{}, {}".format(*rates), "{}, {}".format(*limits), "{} / {}".format(*sizes), width, f"{mean:.3f}"


def coverage_rows(trials: int) -> Iterator[tuple]:
    for shape, sizes, rows in (
        ("normal", (30, 300), 1),
        ("normal", (100, 1000), 1),
        ("skewed", (100, 1000), 1),
        ("tied", (100, 1000), 1),
        ("normal", (100, 300), 4),
    ):
        random, population, covered = np.random.default_rng(0), Population(shape, 0.85, 0.15), np.zeros(5)
        truths = 0.85, 0.15, 0.0085 / (0.0085 + 0.99 * 0.15), 0.85, 0.15
        # Tied scores have no threshold with exactly these rates in a sample, so the limits leave a little room there.
        limits = (0.8, 0.2) if shape == "tied" else (0.85, 0.15)
        for _ in range(trials):
            preds, target, groups = population.draw(sizes, random, rows)
            found = evaluate(
                preds, target, min_tpr=limits[0], max_fpr=limits[1], groups=groups, threshold=0, prevalence=0.01
            )
            rates = *found.rates[1:3], found.at_prevalence.precision, found.tpr_at_fpr(), found.fpr_at_tpr()
            covered += [low <= truth <= high for truth, (_, low, high) in zip(truths, rates, strict=True)]
        scores = shape + f", {rows} rows a group" * (rows > 1)
        yield scores, "{} / {}".format(*sizes), *(f"{count / trials:.1%}" for count in covered)


def null_rows(trials: int) -> Iterator[tuple]:
    for sites, positives in ((2, 200), (4, 400)):
        random, found = np.random.default_rng(0), np.zeros(4)
        for _ in range(trials):
            preds, target, _ = Population("normal", 0.85, 0.15).draw((positives, NEGATIVES), random)
            by, options = np.arange(len(preds)) % sites, {"min_tpr": 0.7, "max_fpr": 0.3, "resamples": 500}
            subgroups = evaluate(preds, target, by=by, threshold=0, **options).subgroups
            found[:3] += [
                any(each.differences[name].p_holm < 0.05 for each in subgroups) for name in ("tpauc", "tpr", "fpr")
            ]
            found[3] += evaluate(random.permutation(preds), target, **options | {"min_tpr": 0}).p_chance < 0.05
        yield sites, f"{positives} / {NEGATIVES}", *(f"{count / trials:.1%}" for count in found)


def luck_rows(trials: int) -> Iterator[tuple]:
    """A good model has few hard samples, and a small subgroup may have none of them by luck."""
    cases = [
        (3.5, 0.15, 1, 0),
        (2.5, 0.15, 1, 0),
        (4, 0.5, 1, 0),
        (3, 0.05, 1, 0),
        (3, 0.15, 2, 0),
        (3.5, 0.15, 1, 1.5),
    ]
    for gap, share, rows, loss in cases:
        random, groups, found = np.random.default_rng(0), np.arange(1200).repeat(rows), 0
        target, by = groups % 6 == 0, groups < 1200 * share
        options = {"min_tpr": 0.7, "max_fpr": 0.3, "resamples": 400, "groups": groups if rows > 1 else None}
        for _ in range(trials):
            noise = 0.8 * random.standard_normal(1200)[groups] + 0.6 * random.standard_normal(len(groups))
            subgroups = evaluate(noise + (gap - loss * by) * target, target, by=by, **options).subgroups
            found += subgroups[0].differences["tpauc"].p_holm < 0.05
        yield gap, gap - loss, f"{share:.0%}" + f", {rows} rows a group" * (rows > 1), f"{found / trials:.1%}"


_OUTCOMES = "certified | certified and wrong | `safest` exists | `safest` wrong"
_PLAN = "scores | expected TPR, FPR | limits | planned positives / negatives"
TABLES = {  # the rows, what the trials are divided by, and the header
    "guarantee": (guarantee_rows, 1, f"scores | true TPR, FPR | limits | positives | {_OUTCOMES}"),
    "subgroups": (
        subgroup_rows,
        2,
        "scores | subgroups and their true TPR, FPR | limits | positives / negatives in each | certified with `by` | "
        "and wrong | certified without | and wrong",
    ),
    "power": (power_rows, 1, f"{_PLAN} | certified"),
    "width": (width_rows, 10, f"{_PLAN} | asked | mean width"),
    "coverage": (
        coverage_rows,
        2,
        "scores | positives / negatives | TPR | FPR | precision at 1% | best TPR | best FPR",
    ),
    "null": (null_rows, 4, "subgroups | positives / negatives | TPAUC | TPR | FPR | against chance"),
    "luck": (luck_rows, 8, "gap in the rest | gap in the subgroup | its share | said to differ"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000, help="the slower tables take a share of them")
    parser.add_argument("--only", choices=list(TABLES))
    args = parser.parse_args()
    torch.set_num_threads(1)
    for rows, divisor, header in TABLES.values() if args.only is None else [TABLES[args.only]]:
        print(f"\n| {header} |\n{'|---' * (header.count('|') + 1)}|")
        for row in rows(max(1, args.trials // divisor)):
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
