"""One network for all twelve assays beside LightGBM for each: python -m benchmarks.tox21 FILE OUT [--seeds 100 101].

FILE is a Parquet table with `mol_id`, the features x0, x1 and so on, and a column for each assay. Results are kept in
OUT, so the command resumes. It prints the tables of docs/explanation/results.md.
"""

import argparse
import json
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import is_tiny, print_table
from benchmarks.tables import trees
from lightning_tpauc import evaluate, train
from lightning_tpauc._files import write_text
from lightning_tpauc.data import LongTailDataModule, Table

REGION = {"min_tpr": 0.6, "max_fpr": 0.4}
OURS = {"`tabular`": {}, "`tabular` with `band`": {"model.objective": "band", "model.warmup_share": 0.1}}
RIVALS = ("LightGBM", "LightGBM, tuned")


def _summary(found: Any) -> dict[str, Any]:
    certified = [name for name, each in found.labels.items() if each.guarantee.certified]
    return {"mean": 100 * found.tpauc, "certified": len(certified)}


def trial(frame: pd.DataFrame, seed: int) -> dict[str, dict[str, Any]]:
    """Every model may use all that is not in the test split. Molecules with equal features stay in one split."""
    features = [name for name in frame if name.startswith("x")]
    labels = [name for name in frame if name not in (*features, "mol_id")]
    frame = frame.assign(twins=frame.groupby(features).ngroup())
    source = {"path": frame, "label": labels, "id": "mol_id", "group": "twins"}
    is_test = frame.mol_id.isin(LongTailDataModule(Table(**source), [1], seed=seed).ids("test"))
    test, results = frame[is_test], {}

    def results_of(scores: Any) -> dict[str, Any]:
        """Every model may certify a threshold of its choice on the test split."""
        alone, together = (
            evaluate(scores, test[labels], task="multilabel", groups=test.twins, joint_guarantee=joint, **REGION)
            for joint in (False, True)
        )
        return _summary(alone) | {"together": _summary(together)["certified"]}

    options = {f"data.source.{name}": value for name, value in source.items()} | {"data.positive_classes": [1]}
    options |= {f"model.{name}": limit for name, limit in REGION.items()} | {"seed_everything": seed, "data.seed": seed}
    options |= {"trainer.enable_progress_bar": False} | ({"trainer.max_epochs": 1, "folds": 1} if is_tiny() else {})
    for name, own in OURS.items():
        with tempfile.TemporaryDirectory() as folder:
            run = train("tabular", options | own | {"trainer.default_root_dir": folder})
            results[name] = results_of(run.predict(test)[[f"score_{label}" for label in labels]].to_numpy())
            results[name]["deployed"] = _summary(run.evaluate(test, test[labels]))["certified"]
    by_label = []
    for label in labels:
        rows = frame[~is_test].dropna(subset=label)
        by_label.append(trees(rows[features], rows[label].to_numpy(), test[features], seed, rows.twins))
    for name, scores in zip(RIVALS, np.transpose(by_label, (1, 2, 0)), strict=True):
        results[name] = results_of(scores)
    return results


def print_results(trials: list[dict[str, dict[str, Any]]]) -> None:
    by_model = {name: pd.DataFrame([each[name] for each in trials]) for name in trials[0]}
    rows = []
    for name, own in by_model.items():
        counts = [f"{own[key].mean():.1f}" if key in own else "" for key in ("certified", "together", "deployed")]
        gaps = [own["mean"] - by_model[other]["mean"] for other in (*RIVALS, "`tabular`")]
        cells = [f"{gap.mean():+.1f} ± {2 * gap.sem():.1f}" if name in OURS and gap.any() else "" for gap in gaps]
        rows.append([name, f"{own['mean'].mean():.1f}", *cells, *counts])
    header = ["model", "mean TPAUC", *(f"minus {name}" for name in RIVALS), "minus BCE"]
    print_table("Tox21", [*header, "labels certified", "together", "at the run's thresholds"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 105)))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    paths = {seed: args.out / f"tox21-{seed}.json" for seed in args.seeds}
    for seed, path in paths.items():
        if not path.is_file():
            write_text(path, json.dumps(trial(pd.read_parquet(args.file), seed)))
    print_results([json.loads(path.read_text()) for path in paths.values()])


if __name__ == "__main__":
    main()
