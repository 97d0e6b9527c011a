"""Measure the package beside its peers on an idle machine, and print the tables of docs/explanation/performance.md."""

import argparse
import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import commands, growth, labels, large_tables, losses, metrics, models, startup, traffic, training

DEFAULT_PARTS = {
    "cpu": ("losses", "metrics", "training", "startup", "growth", "traffic", "commands", "tables", "labels", "models"),
    "cuda": ("losses", "metrics", "training", "accuracy"),  # whose two runs take an hour on the CPU
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sorted({*DEFAULT_PARTS["cpu"], *DEFAULT_PARTS["cuda"]}))
    parser.add_argument("--device", choices=DEFAULT_PARTS, default="cpu")
    parser.add_argument("--cifar", metavar="DIR", help="where CIFAR-10 is; without it, training is not run")
    parser.add_argument("--tiny", action="store_true", help="only try the logic, at sizes whose figures mean nothing")
    args = parser.parse_args(arguments)
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device. Leave out --device to measure the CPU.")
    if args.cifar and not Path(args.cifar).is_dir():
        parser.error(f"there is no folder {args.cifar}. Give --cifar the one that holds CIFAR-10.")
    if args.tiny:
        os.environ["BENCHMARKS_TINY"] = "1"
    hardware = (
        torch.cuda.get_device_name()
        if args.device == "cuda"
        else f"{platform.machine()}, {torch.get_num_threads()} threads"
    )
    print(
        f"{hardware}; "
        + ", ".join(f"{name} {version(name)}" for name in ("torch", "torchmetrics", "lightning", "numpy"))
    )
    reports = {
        "losses": lambda: losses.report(args.device),
        "metrics": lambda: metrics.report(args.device),
        "training": lambda: training.report(args.cifar, args.device),
        "accuracy": lambda: training.report_accuracy(args.cifar, args.device),
        "startup": startup.report,
        "growth": growth.report,
        "traffic": traffic.report,
        "commands": commands.report,
        "labels": labels.report,
        "models": models.report,
        "tables": large_tables.report,
    }
    for part in args.only or DEFAULT_PARTS[args.device]:
        reports[part]()


if __name__ == "__main__":
    main()
