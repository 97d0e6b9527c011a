"""Simulate whole runs, and judge their thresholds on a large fresh sample: python -m benchmarks.certificates.

Prints the first table of docs/explanation/guarantee.md.
"""

import argparse
import logging
import tempfile
import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.measure import print_table, sized
from lightning_tpauc import Run
from lightning_tpauc.run._arguments import Arguments
from lightning_tpauc.run._commands import parse_command
from lightning_tpauc.run._train import train

COLUMNS, UNITS, FRESH = 6, 2000, 40_000
MODELS = {
    "`additive`": ("additive", {}),
    "trees": ("additive", {"members": ["trees"], "model.objective": "bce", "folds": 3}),
    "the best of 50 epochs": (
        "table",
        {"model.backbone": "mlp", "model.hidden_sizes": [32], "model.objective": "bce", "model.learning_rate": 0.03}
        | {"trainer.max_epochs": 50, "data.batch_size": 1024, "trainer.limit_train_batches": 1},
    ),
}
LIMITS = ((0.9, 1), (0.76, 0.24))  # the second lie just within reach, where a wrong certificate is likeliest


def population(units: int, rows: int, random: np.random.Generator) -> pd.DataFrame:
    """The ``rows`` of a unit share its label and two thirds of their noise."""
    unit = np.arange(units).repeat(rows)
    target = (random.random(units) < 0.25)[unit]
    noise = 0.8 * random.normal(size=(units, COLUMNS))[unit] + 0.6 * random.normal(size=(len(unit), COLUMNS))
    features = noise + 1.0 * target[:, None] * (np.arange(COLUMNS) < 3)
    return pd.DataFrame(features).add_prefix("x").assign(unit=unit, y=target.astype(int))


def one_run(model: str, limits: tuple[float, float], rows: int, seed: int) -> tuple[bool, bool, bool]:
    """Return whether the chosen threshold misses a limit, whether one is certified, and whether that one misses."""
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    random, (preset, options) = np.random.default_rng([seed, rows, int(100 * limits[0])]), MODELS[model]
    options = options | {"data.source.path": population(UNITS, rows, random), "data.source.label": "y"}
    options |= {"data.positive_classes": [1], "model.min_tpr": limits[0], "model.max_fpr": limits[1]}
    options |= {"data.source.group": "unit"} if rows > 1 else {"data.source.exclude": ["unit"]}
    options |= {"trainer.enable_progress_bar": False, "trainer.logger": False, "trainer.accelerator": "cpu", "jobs": 1}
    with tempfile.TemporaryDirectory() as folder:
        options |= {"trainer.default_root_dir": folder, "then_test": True, "seed_everything": seed, "data.seed": seed}
        spec = parse_command("fit", Arguments.of(preset, options)).spec
        trained: Run = train(replace(spec, draws=False))
        fresh = population(sized(FRESH), 1, random)
        scores = trained.predict(fresh).score
    chosen = next(iter(trained.evaluations.values())).threshold

    def misses(threshold: float | None) -> bool:
        if threshold is None:
            return False
        fpr, tpr = (scores >= threshold).groupby(fresh.y).mean()
        return tpr < limits[0] or fpr > limits[1]

    certified = trained.guarantee.certified
    return misses(chosen), certified, certified and misses(trained.threshold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50, help="for each row")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    table, of_all = [], {limits: [] for limits in LIMITS}
    for model, limits, rows in product(MODELS, LIMITS, (1, 3)):
        found = Parallel(args.jobs)(delayed(one_run)(model, limits, rows, seed) for seed in range(args.runs))
        of_all[limits] += found
        table.append([model, "{}, {}".format(*limits), rows, *(f"{share:.0%}" for share in np.mean(found, 0))])
    for limits, found in of_all.items():
        table.append(["all", "{}, {}".format(*limits), "", *(f"{share:.1%}" for share in np.mean(found, 0))])
    header = ["model", "limits", "rows in a group", "chosen and wrong", "certified", "certified and wrong"]
    print_table(f"Whole runs, {args.runs} in each row", header, table)


if __name__ == "__main__":
    main()
