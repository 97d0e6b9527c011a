"""Measure the package beside its peers, and print the tables of docs/performance.md. Run it on an idle machine."""

import argparse
import platform
from importlib.metadata import version

import torch

from benchmarks import growth, losses, metrics, startup, traffic, training

PARTS = ("losses", "metrics", "training", "startup", "growth", "traffic")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="for the first three parts")
    parser.add_argument("--cifar", metavar="DIR", help="where CIFAR-10 is; without it, training is not run")
    args = parser.parse_args()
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
        "startup": startup.report,
        "growth": growth.report,
        "traffic": traffic.report,
    }
    for part in args.only:
        reports[part]()


if __name__ == "__main__":
    main()
