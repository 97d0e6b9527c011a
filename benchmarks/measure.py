"""Timing and table helpers that the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

NOT_RUN = "not run"
REGION = {"min_tpr": 0.7, "max_fpr": 0.3}
Work = Callable[[], object]


def is_tiny() -> bool:
    """Say whether the benchmarks only try their logic. It is a variable, so that the processes they start know it."""
    return os.environ.get("BENCHMARKS_TINY") == "1"


def sized(size: int, tiny: int = 1000) -> int:
    """Return a size or a count, or a small one in its place."""
    return min(size, tiny) if is_tiny() else size


def scores(size: int, share: float, device: str = "cpu", seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """Float32 logits from N(2, 1) for the positives and N(0, 1) for the negatives, and int64 labels."""
    generator, size = torch.Generator().manual_seed(seed), sized(size)
    target = (torch.rand(size, generator=generator) < share).long()
    return (torch.randn(size, generator=generator) + 2 * target).to(device), target.to(device)


def _once(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def in_turn(*works: Work | None, rounds: int = 7, warm_up: bool = True) -> list[float | None]:
    """Return each one's median seconds. They take turns, so that a drift in the machine's speed touches all alike."""
    rounds, warm_up = (1, False) if is_tiny() else (rounds, warm_up)
    present = [work for work in works if work is not None]
    calls = [max(1, int(0.1 / min(_once(work, 1), _once(work, 1)))) if warm_up else 1 for work in present]
    times = [[_once(work, count) for work, count in zip(present, calls, strict=True)] for _ in range(rounds)]
    medians = iter(map(statistics.median, zip(*times, strict=True)))
    return [None if work is None else next(medians) for work in works]


def seconds(value: float | None) -> str:
    if value is None:
        return NOT_RUN
    return f"{value:.3g} s" if value >= 0.9995 else f"{value * 1e3:.3g} ms"


def compared(work: str, ours: float | None, peer_name: str, peer: float | None) -> list[str]:
    """A row of our time beside a peer's."""
    if ours is None or peer is None:
        return [work, seconds(ours), f"{peer_name}: {seconds(peer)}", NOT_RUN]
    ratio = f"{peer / ours:,.1f}× faster" if peer > 1.5 * ours else f"{ours / peer:.2f}× the time"
    return [work, seconds(ours), f"{peer_name}: {seconds(peer)}", ratio]


def reach(values: Any) -> float:
    """Return half the width of the 95% t interval of a Series' mean."""
    from scipy import stats

    return stats.t.isf(0.025, len(values) - 1) * values.sem() if len(values) > 1 else float("nan")


def with_interval(changes: Any) -> str:
    """Give a mean change with its 95% t interval."""
    return f"{changes.mean():+.1f} ± {reach(changes):.1f}"


COMPARISON = ("work", "ours", "peer", "ratio")


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def python(*arguments: str, folder: Path = Path(__file__).parents[1]) -> str:
    """Run Python in a new process, by default from the repository's root."""
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True, cwd=folder).stdout


@contextmanager
def work_of(program: str, *arguments: str, folder: Path) -> Iterator[Work]:
    """Keep a program waiting in a new process, and give a function that makes it call its ``work``."""
    waiting = "\nimport sys\nfor _ in sys.stdin:\n    work()\n    print('done', flush=True)"
    command, pipes = [sys.executable, "-c", program + waiting, *arguments], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True, cwd=folder) as process:

        def work() -> None:
            print(file=process.stdin, flush=True)
            if "done\n" not in iter(process.stdout.readline, ""):
                raise RuntimeError(f"The program in {folder} ended before its work was done.")

        yield work
