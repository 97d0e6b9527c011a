"""Does the objective that ``compare`` chooses beat tuned BCE? Prints a table of the results page.

    python -m benchmarks.objectives linear TABLES --out DIR      # or mlp
    python -m benchmarks.objectives features CIFAR --out DIR

TABLES holds four files of github.com/jbrownlee/Datasets. Other options go to ``compare``.
"""

import argparse
from pathlib import Path

import pandas as pd
import yaml
from scipy import stats

from benchmarks.measure import print_table
from lightning_tpauc.cli import main as lightning_tpauc

TABLES = {
    "mammography": ({"positive_classes": [1]}, 0.8, 0.2),
    "winequality-white": ({"positive_threshold": 8}, 0.5, 0.5),
    "abalone": ({"positive_threshold": 15}, 0.7, 0.3),
    "german": ({"positive_classes": [2]}, 0.5, 0.5),
}
MODELS = {
    "linear": {},
    "mlp": {"backbone": "mlp", "hidden_sizes": [64], "learning_rate": 0.03},
}


def configs(kind: str, data: Path, out: Path) -> dict[str, dict]:
    """Return what each data set changes in the ``table`` preset."""
    if kind == "features":
        paths = {"root": str(data), "cache": str(out / "features.npy")}
        source = {"class_path": "benchmarks.features.CIFAR10Features", "init_args": paths}
        search = {"learning_rate": [0.001, 0.003, 0.01, 0.03]}
        return {"cifar10-lt-1": {"search": search, "data": {"source": source, "positive_classes": [2]}}}
    return {
        name: {
            "model": MODELS[kind] | {"min_tpr": min_tpr, "max_fpr": max_fpr},
            "data": positives | {"source": {"init_args": {"path": str(data / f"{name}.csv"), "label": -1}}},
        }
        for name, (positives, min_tpr, max_fpr) in TABLES.items()
    }


def change(differences: pd.Series) -> str:
    """Give a mean over the seeds with its 95% t interval."""
    return f"{differences.mean():+.1f} ± {stats.t.isf(0.025, len(differences) - 1) * differences.sem():.1f}"


def print_changes(title: str, results: pd.DataFrame) -> None:
    """Give BCE's test value, and each other objective's change from it."""
    results = results.assign(points=100 * results.test_tpauc)
    values = results.pivot(index=["subset", "seed"], columns="objective", values="points")[results.objective.unique()]
    values["chosen"] = results[results.chosen].set_index(["subset", "seed"]).points
    parts = {name: values.loc[name] for name in results.subset.unique()}
    if len(parts) > 1:
        parts["mean"] = values.groupby("seed").mean()
    rows = [
        [name, f"{part.bce.mean():.1f}", *(change(part[column] - part.bce) for column in values.columns[1:])]
        for name, part in parts.items()
    ]
    print_table(title, ["data", *values.columns], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=[*MODELS, "features"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options, rest = parser.parse_known_args()
    out, subsets = options.out.absolute(), []
    out.mkdir(parents=True, exist_ok=True)
    for name, config in configs(options.kind, options.data.absolute(), out).items():
        (out / f"{name}.yaml").write_text(yaml.safe_dump({"extends": ["table"], **config}))
        subsets.append(str(out / f"{name}.yaml"))
    lightning_tpauc(["compare", f"--subsets={subsets}", "--data.seed=100", "--seeds=20", f"--out={out}", *rest])
    print_changes(options.kind, pd.read_csv(out / "results.csv"))


if __name__ == "__main__":
    main()
