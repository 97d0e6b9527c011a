"""Whole processes, which are mostly imports."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.measure import COMPARISON, compared, in_turn, print_table, python, scores


def rows() -> Iterator[list[str]]:
    imports = "from lightning_tpauc import TwoWayPartialAUC", "import torchmetrics"
    ours, peer = in_turn(*(partial(python, "-c", line) for line in imports), rounds=5, warm_up=False)
    yield compared("importing the metric", ours, "importing torchmetrics", peer)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scores.csv")
        pd.DataFrame(dict(zip(("score", "label"), scores(10**4, 0.1), strict=True))).to_csv(path, index=False)
        command = ["-m", "lightning_tpauc", "score", "--label=label", "--score=score", "--min_tpr=0.7", "--max_fpr=0.3"]
        works = partial(python, *command, str(path)), partial(python, "-c", "import torch, pandas")
        ours, peer = in_turn(*works, rounds=5, warm_up=False)
    yield compared("`score` on 10⁴ rows", ours, "importing torch and pandas", peer)


def report() -> None:
    print_table("Start-up", COMPARISON, rows())
