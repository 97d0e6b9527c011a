"""The preset `tabular` beside LightGBM, on the same splits: python -m benchmarks.tables SUITE OUT [--seeds 100 101].

SUITE holds NAME.parquet files with the label `y`, and regions.csv. Results are kept in OUT, so the command resumes,
and several processes can share the tables between them. It prints the table of docs/results.md.
"""

import argparse
import json
import logging
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from benchmarks.measure import is_tiny
from benchmarks.problems import regions
from lightning_tpauc import evaluate, train
from lightning_tpauc._files import write_text
from lightning_tpauc.data import LongTailDataModule, Table

MODELS = ("`tabular`", "LightGBM", "LightGBM, tuned")
_TUNED = {"n_estimators": 2000, "learning_rate": 0.05, "subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8}


def trees(
    inputs: pd.DataFrame, target: np.ndarray, test: pd.DataFrame, seed: int, groups: Any = None
) -> list[np.ndarray]:
    """Return the scores of the defaults, and the mean logit of three subsampled folds that stop early."""
    shared = {"verbose": -1, "n_jobs": torch.get_num_threads(), "random_state": seed}
    default, folds = lightgbm.LGBMClassifier(**shared).fit(inputs, target), []
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    for fit, val in splitter(3, shuffle=True, random_state=seed).split(inputs, target, groups):
        stopping = {
            "eval_set": [(inputs.iloc[val], target[val])],
            "callbacks": [lightgbm.early_stopping(50, verbose=False)],
        }
        folds.append(lightgbm.LGBMClassifier(**shared, **_TUNED).fit(inputs.iloc[fit], target[fit], **stopping))
    return [default.predict(test, raw_score=True), np.mean([fold.predict(test, raw_score=True) for fold in folds], 0)]


def trial(path: Path, side: float, seed: int) -> dict[str, float]:
    """Every model may use all that is not in the preset's test split."""
    frame, region = pd.read_parquet(path), {"min_tpr": round(1 - side, 6), "max_fpr": side}
    inputs = frame.drop(columns="y").apply(
        lambda column: column if column.dtype.kind in "iuf" else column.astype("category")
    )
    is_test = frame.index.isin(LongTailDataModule(Table(str(path), "y"), [1], seed=seed).ids("test"))
    options = {"data.source.path": path, "data.source.label": "y", "data.positive_classes": [1], "data.seed": seed}
    options |= {f"model.{name}": limit for name, limit in region.items()} | {"seed_everything": seed}
    options |= {"trainer.enable_progress_bar": False} | ({"trainer.max_epochs": 1, "folds": 1} if is_tiny() else {})
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = train("tabular", options | {"trainer.default_root_dir": folder})
        seconds, scores = time.perf_counter() - start, [run.predict(frame[is_test]).score]
    scores += trees(inputs[~is_test], frame.y.to_numpy()[~is_test], inputs[is_test], seed)
    values = [100 * evaluate(each, frame.y[is_test], **region).tpauc for each in scores]
    return dict(zip(MODELS, values, strict=True)) | {"seconds": seconds}


def print_results(results: pd.DataFrame, sides: pd.Series) -> None:
    print(f"| table | α = β | {' | '.join(MODELS)} |\n{'|---' * (len(MODELS) + 2)}|")
    for name, row in results.groupby("table", sort=False)[list(MODELS)].mean().iterrows():
        print(f"| {name} | {sides[name]} | {' | '.join(f'{value:.1f}' for value in row)} |")
    print(f"| mean | | {' | '.join(f'{results[model].mean():.1f}' for model in MODELS)} |\n")
    for rival in MODELS[1:]:
        gaps = (results["`tabular`"] - results[rival]).groupby(results.table)
        error = np.sqrt((gaps.sem() ** 2).sum()) / gaps.ngroups
        print(
            f"`tabular` minus {rival}: {gaps.mean().mean():+.1f} ± {2 * error:.1f} (two standard errors over the seeds)"
        )
    print(f"The longest `tabular` run took {results.seconds.max():.0f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 105)))
    parser.add_argument("--tables", nargs="+", help="by default all")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    sides, rows = regions(args.suite).strong, []
    for seed in args.seeds:
        for name in args.tables or sides.index:
            if not (kept := args.out / f"{name}-{seed}.json").is_file():
                write_text(kept, json.dumps(trial(args.suite / f"{name}.parquet", float(sides[name]), seed)))
            rows.append({"table": name} | json.loads(kept.read_text()))
    print_results(pd.DataFrame(rows), sides)


if __name__ == "__main__":
    main()
