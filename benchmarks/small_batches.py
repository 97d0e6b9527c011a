"""Does a memory of recent batches help at batch 16?  python -m benchmarks.small_batches DIR

DIR holds mammography.csv and winequality-white.csv, without headers, from github.com/jbrownlee/Datasets. A linear
model trains for 1,500 steps, a fifth of them with BCE. Nothing is tuned, and the last step is tested.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from benchmarks.measure import print_table, sized
from lightning_tpauc.data import LongTailDataModule, StratifiedSampler, Table
from lightning_tpauc.functional import two_way_partial_auc
from lightning_tpauc.losses import CrossEntropyLoss, PolynomialWeighting, TPAUCLoss, WithMemory

TABLES = {"mammography": (1, 0.8, 0.2), "winequality-white": (8, 0.5, 0.5)}  # lowest positive label, and the region
BATCH = 16


def trained_value(data: LongTailDataModule, region: dict, stratified: bool, memory: int) -> float:
    steps = sized(1500, 5)
    train, test = data.train_dataloader().dataset, data.test_dataloader().dataset
    inputs, target = train.source.load(train.rows), torch.from_numpy(train.target)
    torch.manual_seed(data.seed)
    model, objective = (
        torch.nn.Linear(inputs.shape[1], 1),
        TPAUCLoss(PolynomialWeighting(3), detach_weights=True, normalize_weights=True),
    )
    objective, warmup = WithMemory(objective, memory) if memory else objective, CrossEntropyLoss()
    optimizer = torch.optim.AdamW(model.parameters(), 0.03)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)

    def batches() -> Iterator[torch.Tensor]:
        for epoch in itertools.count(1000 * data.seed):
            order = list(StratifiedSampler(target, BATCH, seed=epoch)) if stratified else torch.randperm(len(target))
            yield from torch.as_tensor(order).split(BATCH)

    for step, rows in zip(range(steps), batches(), strict=False):
        optimizer.zero_grad()
        (warmup if step < steps // 5 else objective)(model(inputs[rows]), target[rows]).backward()
        optimizer.step()
        schedule.step()
    return 100 * two_way_partial_auc(model(test.source.load(test.rows)), test.target, **region).item()


def rows(folder: Path, seeds: int) -> Iterator[list[str]]:
    for (name, (threshold, min_tpr, max_fpr)), stratified in itertools.product(TABLES.items(), (False, True)):
        values = []
        for seed in range(seeds):
            source = Table(str(folder / f"{name}.csv"), label=-1)
            data = LongTailDataModule(source, positive_threshold=threshold, val_share=0.01, test_share=0.39, seed=seed)
            values.append(
                [trained_value(data, {"min_tpr": min_tpr, "max_fpr": max_fpr}, stratified, size) for size in (0, 128)]
            )
        without, remembering = np.transpose(values)
        reach = stats.t.ppf(0.975, seeds - 1) * stats.sem(remembering - without)
        change = f"{np.mean(remembering - without):+.1f} ± {reach:.1f}"
        batches = "stratified" if stratified else "shuffled"
        yield [f"{name} ({min_tpr}, {max_fpr})", batches, f"{without.mean():.1f}", f"{remembering.mean():.1f}", change]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    header = ("table (min_tpr, max_fpr)", "batches", "no memory", "memory of 128", "change, with its 95% interval")
    print_table("Test TPAUC × 100 at batch 16", header, rows(args.folder, args.seeds))
