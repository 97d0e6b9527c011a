"""Fitting, scoring and evaluating the models of tables, beside LightGBM and scikit-learn."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.large_tables import write_table
from benchmarks.measure import COMPARISON, REGION, compared, in_turn, is_tiny, print_table, seconds, sized
from lightning_tpauc import evaluate, train

MODELS = {
    "`blend`": ("blend", {}),
    "`blend` with `--members [trees]`": ("blend", {"members": ["trees"]}),
    "`additive`": ("additive", {}),
    "`tabular`": ("tabular", {}),
}
Scorer = Callable[[pd.DataFrame], object]


def _ours(preset: str, options: dict[str, object], table: pd.DataFrame) -> Scorer:
    options = options | {"data.source.path": table, "data.source.label": "y", "data.positive_classes": [1]}
    options |= {"trainer.enable_progress_bar": False, "trainer.accelerator": "cpu"}
    if is_tiny():
        options |= {"trainer.max_epochs": 1, "folds": 2, "model.hidden_sizes": [8]}
    with tempfile.TemporaryDirectory() as folder:
        run = train(preset, options | {"trainer.default_root_dir": folder})
        run.predict(table[:1])  # which reads the checkpoint
    return run.predict


def _lightgbm(table: pd.DataFrame) -> Scorer:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(verbose=-1).fit(table.drop(columns="y"), table.y).predict_proba


def model_rows() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "table.csv"), 400 if is_tiny() else 40_000, 30)
        table = pd.read_csv(Path(folder, "table.csv"), dtype={"shop": "category"})
    many = table.drop(columns="y").sample(sized(100_000), replace=True, random_state=0)
    fits = {name: partial(_ours, *model) for name, model in MODELS.items()} | {"LightGBM, untuned": _lightgbm}
    for name, fit in fits.items():
        start = time.perf_counter()
        score = fit(table)
        fitting = time.perf_counter() - start
        (of_many,) = in_turn(partial(score, many), rounds=3, warm_up=False)
        (of_one,) = in_turn(partial(score, many[:1]))
        yield [name, *map(seconds, (fitting, of_many, of_one))]


def evaluation_rows() -> Iterator[list[str]]:
    random, size = np.random.default_rng(0), sized(1_000_000)
    target = random.random(size) < 0.01
    scores = random.normal(size=size) + 2 * target

    def whole(groups: np.ndarray | None) -> object:
        found = evaluate(scores, target, groups=groups, **REGION)
        return found.low, found.guarantee

    works = partial(whole, None), partial(whole, np.arange(size) // 3), partial(roc_auc_score, target, scores)
    *ours, peer = in_turn(*works, rounds=3, warm_up=False)
    for name, spent in zip(("without groups", "in groups of three"), ours, strict=True):
        yield compared(f"`evaluate`, {name}", spent, "scikit-learn's AUC, with no interval", peer)


def report() -> None:
    logging.disable(logging.INFO)
    try:
        print_table("Models of tables", ("model", "`fit`", "scoring 100,000 rows", "one row"), model_rows())
        print_table("Evaluating 10⁶ rows", COMPARISON, evaluation_rows())
    finally:
        logging.disable(logging.NOTSET)
