"""Table 1 of Yang et al. (ICML 2021), with linear heads on frozen features: python -m benchmarks.table1 CIFAR OUT.

CIFAR holds CIFAR-10 and CIFAR-100. The features need a download of DINOv2-small. OUT keeps each result, so the same
command resumes.
"""

import argparse
import logging
from pathlib import Path

import pandas as pd
import torch

from benchmarks import problems
from benchmarks.measure import print_table, reach, with_interval
from benchmarks.paper_heads import SETTINGS, SHARES, train_heads
from benchmarks.trials import fit_whole
from lightning_tpauc._files import write_text
from lightning_tpauc.functional import two_way_partial_auc

METHODS = ["ce-rw", "focal", "cbce", "cbfocal", "sqauc", "poly", "exp", "bce"]
WHOLE = "fitted whole"
CLAIMS = [("poly", "sqauc"), ("exp", "sqauc"), *(("sqauc", other) for other in METHODS[:4]), (WHOLE, "poly")]


def trial(root: Path, subset: str, seed: int) -> pd.DataFrame:
    """Return each method's test value in each region, at the setting and the epoch that validation chose there."""
    problem = problems.features(root, subset, seed)
    test = problem.splits[2]
    (values, scores), whole = train_heads(problem, seed), fit_whole(problem, with_band=False)(problem.inputs[test])
    rows = []
    for share, of_settings, own_scores in zip(SHARES, values, scores, strict=True):
        chosen = pd.DataFrame(SETTINGS).assign(val=of_settings.numpy()).groupby("method").val.idxmax()
        preds = {method: own_scores[place] for method, place in chosen.items()} | {WHOLE: whole[:, 0]}
        region = {"min_tpr": round(1 - share, 9), "max_fpr": share}
        found = {
            name: 100 * two_way_partial_auc(own, problem.target[test], **region).item() for name, own in preds.items()
        }
        rows.append({"subset": subset, "seed": seed, "share": share} | found)
    return pd.DataFrame(rows)


def report(results: pd.DataFrame) -> None:
    names = [*METHODS, WHOLE]
    for share, of_region in results.groupby("share"):
        rows = [
            [subset, *(f"{own[name].mean():.1f} ± {reach(own[name]):.1f}" for name in names)]
            for subset, own in of_region.groupby("subset")
        ]
        print_table(f"TPAUC({share}, {share}) × 100, with 95% t intervals over the seeds", ["subset", *names], rows)
    rows = []
    for first, second in CLAIMS:
        leads = results.assign(lead=results[first] - results[second])
        means = leads.groupby(["share", "seed"]).lead.mean().groupby("share").apply(with_interval)
        cells = leads.groupby(["share", "subset"]).lead.agg(["mean", reach])
        clear = (cells["mean"] > cells.reach).sum(), (cells["mean"] < -cells.reach).sum()
        rows.append([f"{first} over {second}", *means, *clear])
    header = ["lead", *(f"({share}, {share})" for share in SHARES), "cells clearly ahead", "cells clearly behind"]
    print_table("Paired leads, as means over the subsets", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 105)))
    parser.add_argument("--subsets", nargs="+", choices=problems.ALL_SUBSETS, default=list(problems.ALL_SUBSETS))
    args, results = parser.parse_args(), []
    logging.disable(logging.INFO)
    torch.set_flush_denormal(True)  # the weights of easy samples would otherwise slow every step
    for seed in args.seeds:
        for subset in args.subsets:
            kept = args.out / f"table1-{subset}-{seed}.csv"
            if not kept.is_file():
                write_text(kept, trial(args.cifar, subset, seed).to_csv(index=False))
            results.append(pd.read_csv(kept))
    torch.set_flush_denormal(False)
    report(pd.concat(results))


if __name__ == "__main__":
    main()
