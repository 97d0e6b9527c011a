"""What more cores give: python -m benchmarks.jobs TABLE.parquet, with the label 0 or 1 in the column y.

It times a blend beside `jobs=1`, its scoring beside one thread, and an encoder's pass by the workers that decode.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from PIL import Image

from benchmarks.measure import COMPARISON, compared, in_turn, is_tiny, print_table, python, seconds, sized
from lightning_tpauc import Run
from lightning_tpauc.data import ImageFolder
from lightning_tpauc.data.sources._feature_store import CACHE_VARIABLE, Machine, image_features


def _fit(table: Path, folder: str, jobs: int) -> None:
    options = ["--config=blend", f"--data.source.path={table}", "--data.source.label=y", "--data.positive_classes=[1]"]
    options += ["--trainer.accelerator=cpu", *(["--trainer.max_epochs=1", "--folds=2"] if is_tiny() else [])]
    python("-m", "lightning_tpauc", "fit", *options, f"--jobs={jobs}", f"--run_name={folder}/{jobs}")


def _predict(run: Run, rows: pd.DataFrame, threads: int) -> None:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    run.predict(rows)
    torch.set_num_threads(before)


def report_blend(table: Path, cores: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shared, alone = in_turn(*(partial(_fit, table, folder, jobs) for jobs in (cores, 1)), rounds=1, warm_up=False)
        run = Run.load(f"{folder}/1")
    many = pd.read_parquet(table).sample(sized(100_000), replace=True, random_state=0)
    threaded, single = in_turn(*(partial(_predict, run, many, each) for each in (cores, 1)), rounds=3, warm_up=False)
    rows = [
        compared("`fit`, with its start", shared, "`--jobs 1`", alone),
        compared("scoring 100,000 rows", threaded, "one thread", single),
        ["scoring one row", seconds(in_turn(partial(run.predict, many[:1]))[0]), "", ""],
    ]
    print_table(f"`blend` on {table.stem}, with {cores} cores", COMPARISON, rows)


class _Instant:
    """An encoder that takes no time, as one on a GPU nearly does."""

    name = digest = "instant"

    def build(self) -> torch.nn.Module:
        return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 4))


def _encode(source: ImageFolder, count: int, workers: int) -> None:
    with tempfile.TemporaryDirectory() as os.environ[CACHE_VARIABLE]:
        image_features(source, np.arange(count), _Instant(), Machine([torch.device("cpu")], workers))


def report_decoding(cores: int) -> None:
    count, random = sized(256, 40), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            small = Image.fromarray(random.integers(0, 256, (150, 200, 3), np.uint8))
            small.resize((sized(2000, 40), sized(1500, 30))).save(Path(folder, f"{number}.jpg"), quality=90)
        source, workers = ImageFolder(folder), range(cores + 1)
        source.catalog()
        times = in_turn(*(partial(_encode, source, count, each) for each in workers), rounds=3, warm_up=False)
    rows = [[each, f"{count / (time or 1):.0f}"] for each, time in zip(workers, times, strict=True)]
    print_table("An encoder's pass over JPEG files of 2,000 × 1,500", ("`num_workers`", "images a second"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--cores", type=int, default=max(2, joblib.cpu_count()))
    args = parser.parse_args()
    report_decoding(args.cores)
    report_blend(args.table.absolute(), args.cores)


if __name__ == "__main__":
    main()
