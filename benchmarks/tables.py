"""The presets `blend` and `tabular` beside LightGBM, on the same splits: python -m benchmarks.tables SUITE OUT.

SUITE holds NAME.parquet files with the label `y`, and regions.csv. Results are kept in OUT, so the command resumes,
and several processes can share the tables between them. It prints the table of docs/explanation/results.md.
"""

import argparse
import json
import logging
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from benchmarks.measure import is_tiny, print_table
from benchmarks.problems import regions
from lightning_tpauc import Run, evaluate, train
from lightning_tpauc._files import write_text
from lightning_tpauc.data import LongTailDataModule, Table

MODELS = ("`blend`", "`tabular`", "LightGBM", "LightGBM, tuned")
Trial = Callable[[Path, float, int], dict[str, float]]
_LOG_LOSS = "log loss over that of calibrated LightGBM"
_TUNED = {"n_estimators": 2000, "learning_rate": 0.05, "subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8}


def trees(
    inputs: pd.DataFrame, target: np.ndarray, test: pd.DataFrame, seed: int, groups: Any = None
) -> list[np.ndarray]:
    """Return the scores of the defaults, and the calibrated mean logit of three subsampled folds that stop early."""
    shared = {"verbose": -1, "n_jobs": torch.get_num_threads(), "random_state": seed}
    default, folds = lightgbm.LGBMClassifier(**shared).fit(inputs, target), []
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    held_out = np.zeros((len(target), 1))
    for fit, val in splitter(3, shuffle=True, random_state=seed).split(inputs, target, groups):
        stopping = {
            "eval_set": [(inputs.iloc[val], target[val])],
            "callbacks": [lightgbm.early_stopping(50, verbose=False)],
        }
        folds.append(lightgbm.LGBMClassifier(**shared, **_TUNED).fit(inputs.iloc[fit], target[fit], **stopping))
        held_out[val, 0] = folds[-1].predict(inputs.iloc[val], raw_score=True)
    mean = np.mean([fold.predict(test, raw_score=True) for fold in folds], 0)
    calibration = LogisticRegression(C=1e6).fit(held_out, target)
    return [default.predict(test, raw_score=True), calibration.decision_function(mean[:, None])]


def split(path: Path, side: float, seed: int) -> tuple[pd.DataFrame, np.ndarray, dict[str, float]]:
    """Return a table, which of its rows a preset keeps for the test, and its region."""
    frame = pd.read_parquet(path)
    is_test = frame.index.isin(LongTailDataModule(Table(str(path), "y"), [1], seed=seed).ids("test"))
    return frame, is_test, {"min_tpr": round(1 - side, 6), "max_fpr": side}


def trial(path: Path, side: float, seed: int) -> dict[str, float]:
    """Every model may use all that is not in the preset's test split."""
    frame, is_test, region = split(path, side, seed)
    inputs = frame.drop(columns="y").apply(
        lambda column: column if column.dtype.kind in "iuf" else column.astype("category")
    )
    options = {"data.source.path": path, "data.source.label": "y", "data.positive_classes": [1], "data.seed": seed}
    options |= {f"model.{name}": limit for name, limit in region.items()} | {"seed_everything": seed}
    options |= {"trainer.enable_progress_bar": False} | ({"trainer.max_epochs": 1, "folds": 2} if is_tiny() else {})
    with tempfile.TemporaryDirectory() as folder:
        run = train("blend", options | {"trainer.default_root_dir": folder})
        # The blend's networks are those that `tabular` would train.
        networks = [Run.load(fold).predict(frame[is_test]).score for fold in run.folder.glob("fold-*")]
        predicted = run.predict(frame[is_test], probability=True)
        scores, chances = [predicted.score, sum(networks)], predicted.probability
    scores += trees(inputs[~is_test], frame.y.to_numpy()[~is_test], inputs[is_test], seed)
    values = [100 * evaluate(own, frame.y[is_test], **region).tpauc for own in scores]
    ratio = log_loss(frame.y[is_test], chances) / log_loss(frame.y[is_test], expit(scores[-1]))
    return dict(zip(MODELS, values, strict=True)) | {_LOG_LOSS: ratio}


def print_results(results: pd.DataFrame, sides: pd.Series, pairs: list[tuple[str, str]]) -> None:
    """Print each table's means, and the lead of the first model of each pair over the second."""
    losses = results.pop(_LOG_LOSS).groupby(results.table).mean() if _LOG_LOSS in results else None
    means = results.groupby("table", sort=False).mean()
    rows = [[name, sides[name], *(f"{value:.1f}" for value in row)] for name, row in means.iterrows()]
    rows.append(["mean", "", *(f"{value:.1f}" for value in means.mean())])
    print_table("Test TPAUC × 100", ["table", "α = β", *means.columns], rows)
    leads = []
    for ours, rival in pairs:
        gaps = (results[ours] - results[rival]).groupby(results.table)
        error = np.sqrt((gaps.sem() ** 2).sum()) / gaps.ngroups
        worst = f"{gaps.mean().min():+.1f} ({gaps.mean().idxmin()})"
        leads.append([f"{ours} over {rival}", f"{gaps.mean().mean():+.1f} ± {2 * error:.1f}", worst])
    print_table("Leads, with two standard errors over the seeds", ["models", "mean", "worst table"], leads)
    if losses is not None:
        print(f"\nThe blend's {_LOG_LOSS}: {losses.mean():.3f}, and at most {losses.max():.3f} ({losses.idxmax()}).")


def compare(description: str, trial: Trial, column: str, pairs: list[tuple[str, str]]) -> None:
    """Carry out a command that tries models on each table and seed, in the regions of a ``column`` of regions.csv."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("suite", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 105)))
    parser.add_argument("--tables", nargs="+", help="by default all")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    sides, rows = regions(args.suite)[column], []
    for seed in args.seeds:
        for name in args.tables or sides.index:
            kept = args.out / f"{column}-{name}-{seed}.json"
            if not kept.is_file():
                write_text(kept, json.dumps(trial(args.suite / f"{name}.parquet", float(sides[name]), seed)))
            rows.append({"table": name} | json.loads(kept.read_text()))
    print_results(pd.DataFrame(rows), sides, pairs)


if __name__ == "__main__":
    compare(__doc__, trial, "strong", [*((MODELS[0], rival) for rival in MODELS[1:]), (MODELS[1], MODELS[3])])
