"""Simulate the intervals and the paired test against known truth: python benchmarks/interval_coverage.py [--trials N].

Negatives are N(0, 1) and positives N(shift, 1), so the true value is an integral. Prints the tables of
docs/explanation/intervals.md.
"""

import argparse
import warnings

import numpy as np
import torch
from scipy import integrate, stats

from lightning_tpauc import evaluate
from lightning_tpauc.functional import compare_two_way_partial_auc, two_way_partial_auc_interval

# positives, negatives, shift, min_tpr, max_fpr, samples in a group
INTERVAL_CASES = [
    (100, 1000, 2.0, 0.7, 0.3, 1),
    (100, 100, 2.0, 0.7, 0.3, 1),
    (100, 1000, 1.2, 0.5, 0.5, 1),
    (100, 1000, 2.5, 0.8, 0.2, 1),
    (100, 1000, 2.8, 0.9, 0.2, 1),
    (100, 1000, 3.3, 0.9, 0.2, 1),
    (100, 1000, 2.6, 0.7, 0.3, 1),
    (300, 3000, 1.6, 0.7, 0.3, 1),
    (1000, 5000, 2.0, 0.7, 0.3, 1),
    (300, 900, 2.0, 0.7, 0.3, 3),
    (100, 1000, 1.3, 0.7, 0.3, 1),
    (100, 1000, 1.15, 0.7, 0.3, 1),
    (100, 1000, 3.2, 0.7, 0.3, 1),
    (100, 1000, 3.8, 0.7, 0.3, 1),
    (100, 1000, 3.2, 0.95, 0.2, 1),
    (30, 300, 2.0, 0.7, 0.3, 1),
    (10, 100, 2.0, 0.7, 0.3, 1),
    (20, 93, 3.6, 0.7, 0.3, 1),
]
# positives, negatives, shift, correlation of the two models' noise
PAIRED_CASES = [(100, 1000, 2.0, 0.0), (100, 1000, 2.0, 0.5), (100, 1000, 2.0, 0.9), (300, 1000, 2.0, 0.5)]
PAIRED_CASES += [(100, 1000, 2.8, 0.5), (100, 1000, 1.5, 0.5), (100, 1000, 1.15, 0.5), (30, 300, 2.0, 0.5)]
# labels, rows, the share of positives, the correlation of the labels' noise, rows in a group
MEAN_CASES = [(12, 1000, 0.05, 0.0, 1), (12, 1000, 0.05, 0.5, 1), (3, 1000, 0.1, 0.9, 1), (5, 1500, 0.1, 0.5, 3)]
MEAN_CASES += [(40, 750, 0.05, 0.0, 1)]


def true_value(shift: float, min_tpr: float, max_fpr: float) -> float:
    def height(fpr: float) -> float:
        return max(stats.norm.cdf(shift + stats.norm.ppf(fpr)) - min_tpr, 0)

    entry = min(stats.norm.cdf(stats.norm.ppf(min_tpr) - shift), max_fpr)
    return integrate.quad(height, entry, max_fpr)[0] / ((1 - min_tpr) * max_fpr)


def coverage_row(case: tuple, trials: int, resamples: int) -> str:
    positives, negatives, shift, min_tpr, max_fpr, group_size = case
    random = np.random.default_rng(0)
    truth = true_value(shift, min_tpr, max_fpr)
    target = np.arange(positives + negatives) < positives
    groups = np.arange(len(target)) // group_size
    options = {"min_tpr": min_tpr, "max_fpr": max_fpr, "groups": groups if group_size > 1 else None}
    covered = {"bootstrap": 0, "analytic": 0}
    for trial in range(trials):
        shared, own = random.standard_normal((2, len(target)))
        preds = 0.8 * shared[groups] + 0.6 * own + shift * target
        for method in covered:
            _, low, high = two_way_partial_auc_interval(
                preds, target, method=method, resamples=resamples, seed=trial, **options
            )
            covered[method] += bool(low <= truth <= high)
    grouped = f", in groups of {group_size}" if group_size > 1 else ""
    shares = " | ".join(f"{count / trials:.1%}" for count in covered.values())
    return f"| {positives} / {negatives}{grouped} | {min_tpr}, {max_fpr} | {truth:.2f} | {shares} |"


def rejection_row(case: tuple, trials: int, resamples: int) -> str:
    positives, negatives, shift, correlation = case
    random = np.random.default_rng(0)
    target = np.arange(positives + negatives) < positives
    rejected = 0
    for trial in range(trials):
        shared, *own = random.standard_normal((3, len(target)))
        a, b = (correlation**0.5 * shared + (1 - correlation) ** 0.5 * noise + shift * target for noise in own)
        result = compare_two_way_partial_auc(a, b, target, min_tpr=0.7, max_fpr=0.3, resamples=resamples, seed=trial)
        rejected += bool(result.p_value < 0.05)
    truth = true_value(shift, 0.7, 0.3)
    return f"| {positives} / {negatives} | {truth:.2f} | {correlation} | {rejected / trials:.1%} |"


def mean_row(case: tuple, trials: int, resamples: int) -> str:
    labels, rows, share, correlation, group_size = case
    random, shifts, groups = np.random.default_rng(0), np.linspace(1.6, 2.6, labels), np.arange(rows) // group_size
    truth, covered = np.mean([true_value(shift, 0.7, 0.3) for shift in shifts]), 0

    def noise(count: int) -> np.ndarray:
        shared, own = random.standard_normal((count, 1)), random.standard_normal((count, labels))
        return correlation**0.5 * shared + (1 - correlation) ** 0.5 * own

    for trial in range(trials):
        positive = noise(rows)[groups] > stats.norm.isf(share)
        preds = 0.8 * noise(rows)[groups] + 0.6 * noise(rows) + shifts * positive
        target = np.where(random.random(positive.shape) < 0.2, np.nan, positive)
        options = {"groups": groups if group_size > 1 else None, "resamples": resamples, "seed": trial}
        found = evaluate(preds, target, task="multilabel", min_tpr=0.7, max_fpr=0.3, **options)
        covered += found.low <= truth <= found.high
    grouped = f", in groups of {group_size}" if group_size > 1 else ""
    return f"| {labels} | {rows}{grouped} | {0.8 * share * rows:.0f} | {correlation} | {covered / trials:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--resamples", type=int, default=1000)
    parser.add_argument("--only", choices=["intervals", "paired", "means"])
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if args.only in (None, "intervals"):
        print("| positives / negatives | min_tpr, max_fpr | true value | bootstrap | analytic |\n" + "|---" * 5 + "|")
        for case in INTERVAL_CASES:
            print(coverage_row(case, args.trials, args.resamples), flush=True)
    if args.only in (None, "paired"):
        print("\n| positives / negatives | true value | correlation | rejected at 5% |\n" + "|---" * 4 + "|")
        for case in PAIRED_CASES:
            print(rejection_row(case, args.trials, args.resamples), flush=True)
    if args.only in (None, "means"):
        print("\n| labels | rows | positives of a label | correlation | covered |\n" + "|---" * 5 + "|")
        for case in MEAN_CASES:
            print(mean_row(case, args.trials, args.resamples), flush=True)


if __name__ == "__main__":
    main()
