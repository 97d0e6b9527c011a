"""Time and memory on long and wide CSV files. It needs Linux or macOS."""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.measure import is_tiny, print_table, python


def write_table(path: Path, rows: int, columns: int) -> None:
    """One column has 900 categories, and 3% of the rows are positive."""
    random = np.random.default_rng(0)
    numbers, shop = (
        random.normal(size=(columns - 1, rows)).round(4),
        random.integers(0, 900 if rows > 5000 else 9, rows),
    )
    risk = numbers[0] + np.abs(numbers[1]) + (shop % 3 == 0) + random.normal(size=rows) / 2
    table = {f"x{place}": column for place, column in enumerate(numbers)} | {"shop": np.char.add("s", shop.astype(str))}
    csv.write_csv(pa.table(table | {"y": 1 * (risk > np.quantile(risk, 0.97 if rows > 5000 else 0.7))}), path)


# A child inherits its parent's peak, so a small process in between starts the command and reads that one's.
_MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "lightning_tpauc", *sys.argv[1:]], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(*arguments: object) -> tuple[float, float]:
    """Return the seconds of a whole command, its start included, and its peak memory in GB."""
    start = time.perf_counter()
    peak = int(python("-c", _MEASURE, *map(str, arguments)))
    return time.perf_counter() - start, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def rows() -> Iterator[list[str]]:
    cases = [(1_000_000, 30, "describe"), (500, 20_000, "describe"), (1_000_000, 30, "fit")]
    with tempfile.TemporaryDirectory() as folder:
        for size, columns, command in [(300, 5, "describe")] if is_tiny() else cases:
            write_table(path := Path(folder, "table.csv"), size, columns)
            options = [f"--data.source.path={path}", "--data.source.label=y", "--data.positive_classes=[1]"]
            options += [f"--trainer.default_root_dir={folder}", "--trainer.max_epochs=1"]
            seconds, memory = measure(command, "--config=blend", *options)
            shown = "`fit`, with one epoch of each network" if command == "fit" else "`describe`"
            yield [shown, f"{size:,}", f"{columns:,}", f"{seconds:.1f} s", f"{memory:.2f} GB"]


def report() -> None:
    print_table("Large tables", ("command, with `blend`", "rows", "columns", "time", "peak memory"), rows())
