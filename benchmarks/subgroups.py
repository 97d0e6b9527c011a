"""Time `score` with and without subgroups, and take its peak memory: python -m benchmarks.subgroups. It needs Unix."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def measure(path: Path, *options: str) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of one whole process."""
    command = [sys.executable, "-m", "lightning_tpauc", "score", str(path), "--label=y", "--score=score"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [*command, "--min_tpr=0.7", "--max_fpr=0.3", *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"`score` failed with {options}.")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, random = parser.parse_args().rows, np.random.default_rng(0)
    target = random.random(rows) < 0.1
    frame = pd.DataFrame({"y": 1 * target, "score": random.normal(size=rows) + 2 * target})
    frame["many"], frame["few"] = (random.choice([f"site {k}" for k in range(count)], rows) for count in (100, 4))
    frame["long"] = frame.few.mask(frame.index == 0, "x" * 200)
    print("| subgroups | seconds | peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "scores.csv"), index=False)
        for name, by in (("none", ""), ("4", "few"), ("4, and one name of 200 characters", "long"), ("100", "many")):
            print("| {} | {:.1f} | {:.0f} |".format(name, *measure(path, *[f"--by={by}"] * bool(by))), flush=True)


if __name__ == "__main__":
    main()
