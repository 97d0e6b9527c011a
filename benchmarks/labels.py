"""What many labels cost: a training step, and an evaluation."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.measure import COMPARISON, REGION, Work, compared, in_turn, print_table, seconds, sized
from lightning_tpauc import TPAUCClassifier, evaluate

BATCH, LABELS, FEATURES = 256, 14, 32


def _step(objective: str, labels: int, with_network: bool) -> Work:
    """Return a step of a linear model with AdamW, or only the loss with its backward pass. One label has no gaps."""
    names = None if labels == 1 else list(range(labels))
    model = TPAUCClassifier(**REGION, objective=objective, warmup_share=0, input_shape=[FEATURES], labels=names)
    inputs, target = torch.randn(BATCH, FEATURES), (torch.rand(BATCH, labels) < 0.25).squeeze(1).long()
    if names:
        target = target.float().masked_fill(torch.rand(BATCH, labels) < 0.2, torch.nan)
    optimizer, logits = torch.optim.AdamW(model.parameters(), foreach=True), model(inputs).detach().requires_grad_()

    def step() -> None:
        optimizer.zero_grad()
        model.training_step((inputs, target)).backward()
        optimizer.step()

    return step if with_network else lambda: model.tpauc_objective(logits, target).backward()


def step_rows() -> Iterator[list[str]]:
    for with_network, work in ((True, "a step"), (False, "the loss alone")):
        for objective in ("bce", "band", "tpauc"):
            many, one = in_turn(_step(objective, LABELS, with_network), _step(objective, 1, with_network), rounds=15)
            yield compared(f"{work} with `{objective}`, {LABELS} labels", many, "one label", one)


def evaluation_rows() -> Iterator[list[str]]:
    rows, labels, random = sized(100_000), sized(100, 3), np.random.default_rng(0)
    positive = random.random((rows, labels)) < np.geomspace(0.005, 0.2, labels)
    preds = random.normal(size=positive.shape).astype(np.float32) + 2 * positive
    target = np.where(random.random(positive.shape) < 0.1, np.nan, positive)
    of_labels = partial(evaluate, preds, target, task="multilabel", **REGION)
    for name, groups in (("single rows", None), ("groups of three rows", np.arange(rows) // 3)):
        start = time.perf_counter()
        found = of_labels(groups=groups)
        repr(found), found.to_frame()  # the mean's interval, and each label's with its threshold and its guarantee
        yield [f"`evaluate`, 100 labels on 10⁵ rows, {name}", seconds(time.perf_counter() - start), "", ""]


def report() -> None:
    print_table("Many labels", COMPARISON, [*step_rows(), *evaluation_rows()])
