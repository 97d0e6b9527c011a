"""The presets `probe` and `text` beside scikit-learn: python -m benchmarks.encoders --cifar DIR --reviews DIR.

The second folder holds nudging.parquet and depression.parquet, with the columns title, abstract and y. Both presets
download their encoders, and cache the features.
"""

import argparse
import logging
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from benchmarks import problems
from benchmarks.measure import REGION, is_tiny, print_table, sized
from lightning_tpauc import Run, evaluate, train

REVIEWS = {"nudging": 0.3, "depression": 0.2}  # α = β


def _trained(preset: str, options: dict[str, Any], seed: int, folder: str) -> Run:
    shared = {"data.seed": seed, "trainer.default_root_dir": folder, "trainer.enable_progress_bar": False}
    return train(preset, options | shared)


def probe_trial(root: Path, subset: str, seed: int) -> dict[str, float]:
    """The peer gets the same standardised features of the same rows, and five folds choose its penalty too."""
    problem = problems.features(root, subset, seed)  # which fills the cache, so that the time is the fit's own
    source = {"class_path": "lightning_tpauc.data.CIFAR10", "init_args": {"root": root}}
    options = {"data.source": source, "data.positive_classes": [problems.SUBSETS[subset]], "then_test": True}
    options |= {"data.encoder": problems.ENCODER, "model.image_size": problems.SIDE}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = _trained("probe", options | ({"data.imbalance": "none"} if is_tiny() else {}), seed, folder)
        seconds = time.perf_counter() - start
    pooled, test = np.concatenate(problem.splits[:2]), problem.splits[2]
    peer = LogisticRegressionCV(Cs=np.logspace(-4, -1, sized(7, 2)), scoring="neg_log_loss", max_iter=300)
    peer.fit(problem.inputs[pooled].numpy(), problem.target[pooled].numpy())
    of_peer = evaluate(peer.decision_function(problem.inputs[test].numpy()), problem.target[test], **REGION)
    values = {"`probe`": run.evaluations["test"].tpauc, "logistic regression, tuned": of_peer.tpauc}
    return {name: 100 * value for name, value in values.items()} | {"seconds of `fit` and `test`": seconds}


def tuned_tfidf(texts: pd.Series, target: pd.Series, folds: pd.Series) -> np.ndarray:
    """Return the out-of-fold scores at the penalty with the lowest out-of-fold loss, by which ours is chosen too."""
    features = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit_transform(texts)
    candidates = [
        cross_val_predict(model, features, target, cv=PredefinedSplit(folds), method="predict_proba")[:, 1]
        for model in (LogisticRegression(C=c, max_iter=300) for c in np.logspace(0, 3, sized(7, 2)))
    ]
    return min(candidates, key=lambda chances: log_loss(target, chances))


def text_trial(root: Path, review: str, seed: int) -> dict[str, float]:
    frame = pd.read_parquet(root / f"{review}.parquet", columns=["title", "abstract", "y"])
    region = {"min_tpr": round(1 - REVIEWS[review], 9), "max_fpr": REVIEWS[review]}
    options = {"data.source.path": frame, "data.source.label": "y", "data.source.text": ["title", "abstract"]}
    options |= {"data.positive_classes": [1], "data.test_share": 0} | {f"model.{key}": at for key, at in region.items()}
    with tempfile.TemporaryDirectory() as folder:
        run = _trained("text", options | ({"data.encoder": None} if is_tiny() else {}), seed, folder)
        members, held_out = run.members.tpauc, pd.read_csv(run.folder / "oof.csv")
    folds, scores = held_out.fold, held_out.score
    peer = tuned_tfidf(frame.title.fillna("") + " " + frame.abstract.fillna(""), frame.y, folds)
    values = {"`text`": run.evaluations["oof"].tpauc, "TF-IDF, tuned": evaluate(peer, frame.y, **region).tpauc}
    values |= {f"its member `{kind}`": value for kind, value in members.items()}
    unread = 1 - (scores >= evaluate(scores, frame.y, min_tpr=0.95, max_fpr=1).certified.threshold).mean()
    values["reading saved at a recall of 95%, with a margin"] = unread
    return {name: 100 * value for name, value in values.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cifar", type=Path, metavar="DIR")
    parser.add_argument("--reviews", type=Path, metavar="DIR")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    parts = [("Test", args.cifar, probe_trial, problems.SUBSETS), ("Out-of-fold", args.reviews, text_trial, REVIEWS)]
    for title, root, trial, names in (part for part in parts if part[1]):
        means = {name: pd.DataFrame([trial(root, name, seed) for seed in args.seeds]).mean() for name in names}
        table = pd.DataFrame(means).map("{:.1f}".format)
        print_table(f"{title} TPAUC × 100, as means over the seeds", ["", *table.columns], table.itertuples())


if __name__ == "__main__":
    main()
