"""What the classifier's second head gains on a small convolutional network: python -m benchmarks.auxiliary DIR.

DIR holds CIFAR-10. Each run is `TPAUCClassifier` under a Trainer, and is tested at its last step.
"""

import argparse
import logging
import warnings
from itertools import product

import pandas as pd
import torch
from joblib import Parallel, delayed
from lightning.pytorch import Trainer, seed_everything

from benchmarks.measure import is_tiny, print_table, sized, with_interval
from benchmarks.problems import SUBSETS
from benchmarks.trials import convolutional
from lightning_tpauc import TPAUCClassifier
from lightning_tpauc.data import CIFAR10, LongTailDataModule

ARMS = {
    "`bce`": {"objective": "bce"},
    "`band`": {"objective": "band"},
    "`band` with `auxiliary_classes`": {"objective": "band", "auxiliary_classes": True},
}
QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


def tested_arms(root: str, subset: str, seed: int) -> list[float]:
    """Return each arm's TPAUC in points, from the same split, initial weights and batches."""
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    source, values = CIFAR10(root), []
    for options in ARMS.values():
        seed_everything(seed, verbose=False)
        model = TPAUCClassifier(convolutional(), min_tpr=0.7, max_fpr=0.3, learning_rate=0.01, **options)
        sampling = {"batch_size": sized(128, 8), "imbalance": "none" if is_tiny() else None}
        data = LongTailDataModule(source, [SUBSETS[subset]], seed=seed, flip=True, shift=4, **sampling)
        trainer = Trainer(accelerator="cpu", max_steps=sized(1500, 3), limit_val_batches=0, **QUIET)
        trainer.fit(model, data)
        values.append(100 * trainer.test(model, data, verbose=False)[0]["test_tpauc"])
    return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="DIR")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    runs = list(product(SUBSETS, range(100, 100 + args.seeds)))
    found = Parallel(args.jobs)(delayed(tested_arms)(args.root, *run) for run in runs)
    values = pd.DataFrame(found, columns=list(ARMS))
    changes = values.sub(values["`bce`"], axis=0)
    rows = [[arm, f"{values[arm].mean():.1f}", with_interval(changes[arm]), (changes[arm] < 0).sum()] for arm in ARMS]
    print_table(f"{len(runs)} runs", ["training", "TPAUC × 100", "change from `bce`", "runs behind it"], rows)


if __name__ == "__main__":
    main()
