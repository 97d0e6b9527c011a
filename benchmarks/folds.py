"""Whether a threshold that was chosen out of fold holds for the ensemble. It gives a figure in docs/how-to/runs.md.

python -m benchmarks.folds TABLE.parquet ...   # with the label 0 or 1 in the column y
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import print_table
from lightning_tpauc import Run, train

QUIET = {"trainer.enable_progress_bar": False, "trainer.enable_model_summary": False, "trainer.accelerator": "cpu"}


def _rates(scores: pd.Series, labels: pd.Series, threshold: float) -> list[float]:
    return [100 * (scores[labels == label] >= threshold).mean() for label in (1, 0)]


def _trial(path: Path, backbone: str, seed: int, options: argparse.Namespace) -> list[float]:
    """Return the TPR and FPR out of fold, of the ensemble on the test split, and of its members there."""
    settings = {"data.source.path": path, "data.source.label": "y", "data.positive_classes": [1], "data.seed": seed}
    settings |= {"model.backbone": backbone, "model.objective": "band", "trainer.max_epochs": options.epochs}
    settings |= {"model.learning_rate": 0.1 if backbone == "linear" else 0.01, "seed_everything": seed}
    settings |= {"model.min_tpr": 0.5, "model.max_fpr": 0.5, "data.test_share": 0.5, "folds": options.folds}
    run = train("table", settings | QUIET | {"trainer.default_root_dir": options.out})
    if run.threshold is None or run.folder is None:
        raise SystemExit(f"No threshold beats chance on {path}.")
    held_out, frame = pd.read_csv(run.folder / "oof.csv"), pd.read_parquet(path)
    test = frame[~run.predict(frame).id.isin(held_out.id)]
    models = [run, *(Run.load(folder) for folder in run.folder.glob("fold-*"))]
    whole, *members = (_rates(model.predict(test).score, test.y, run.threshold) for model in models)
    return [*_rates(held_out.score, held_out.label, run.threshold), *whole, *np.mean(members, 0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path, nargs="+")
    for name, default in {"seeds": 2, "folds": 5, "epochs": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as options.out:
        for path in options.tables:
            for backbone in ("linear", "mlp"):
                rates = [_trial(path, backbone, seed, options) for seed in range(options.seeds)]
                pairs = [f"{tpr:.1f} / {fpr:.1f}" for tpr, fpr in np.mean(rates, 0).reshape(3, 2)]
                rows.append([path.stem, backbone, *pairs])
    print_table("TPR / FPR", ["table", "model", "out of fold", "ensemble, test", "members, test"], rows)


if __name__ == "__main__":
    main()
