"""Time and memory as the input grows. Each kind of work gets a new process, so that its peak is its own."""

import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.measure import REGION, print_table, python, scores, seconds, sized
from lightning_tpauc import BinnedTwoWayPartialAUC, TPAUCLoss, TwoWayPartialAUC

SIZES = {"loss": (10**5, 10**6, 10**7), "exact metric": (10**6, 10**7, 10**8), "binned metric": (10**7, 10**8, 10**9)}
BATCH = 10**6


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _measure(kind: str, size: int) -> tuple[float, str]:
    """Return the seconds, and the bytes that are kept."""
    if kind == "loss":
        logits, target = scores(size, 0.25)
        start = time.perf_counter()
        TPAUCLoss()(logits.requires_grad_(), target).backward()
        return time.perf_counter() - start, ""
    metric, spent = (TwoWayPartialAUC if kind == "exact metric" else BinnedTwoWayPartialAUC)(**REGION), 0.0
    logits, target = scores(BATCH, 0.1)
    for _ in range(sized(size // BATCH, 1)):
        logits += 1e-4  # new scores, without the cost of drawing them
        start = time.perf_counter()
        metric.update(logits, target)
        spent += time.perf_counter() - start
    start = time.perf_counter()
    metric.compute()
    spent += time.perf_counter() - start
    states = [state if isinstance(state, list) else [state] for state in metric.metric_state.values()]
    kept = sum(part.untyped_storage().nbytes() for state in states for part in state)
    return spent, f"{kept / 1e6:,.1f} MB"


def _print_rows(kind: str) -> None:
    TPAUCLoss()(torch.zeros(2, requires_grad=True), torch.arange(2)).backward()
    before = peak_megabytes()
    for size in SIZES[kind]:
        spent, kept = _measure(kind, size)
        peak = peak_megabytes()
        print(kind, f"{size:,}", seconds(spent), kept, f"{peak:,.0f} MB", f"{peak - before:,.0f} MB", sep="\t")


def rows() -> Iterator[list[str]]:
    for kind in SIZES:
        yield from (line.split("\t") for line in python("-m", "benchmarks.growth", kind).splitlines())


def report() -> None:
    if sys.platform == "linux":
        print_table("Growth", ("work", "scores", "time", "state", "peak of the process", "above the imports"), rows())


if __name__ == "__main__":
    _print_rows(sys.argv[1])
