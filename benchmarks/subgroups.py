"""Time `score` with and without subgroups, and take its peak memory: python -m benchmarks.subgroups. It needs Unix."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.large_tables import measure
from benchmarks.measure import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, random = parser.parse_args().rows, np.random.default_rng(0)
    target = random.random(rows) < 0.1
    frame = pd.DataFrame({"y": 1 * target, "score": random.normal(size=rows) + 2 * target})
    frame["many"], frame["few"] = (random.choice([f"site {k}" for k in range(count)], rows) for count in (100, 4))
    frame["long"] = frame.few.mask(frame.index == 0, "x" * 200)
    found = []
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "scores.csv"), index=False)
        command = ["score", path, "--label=y", "--score=score", "--min_tpr=0.7", "--max_fpr=0.3"]
        for name, by in (("none", ""), ("4", "few"), ("4, and one name of 200 characters", "long"), ("100", "many")):
            seconds, gigabytes = measure(*command, f"--by={by}") if by else measure(*command)
            found.append([name, f"{seconds:.1f}", f"{1000 * gigabytes:,.0f}"])
    print_table("Subgroups", ("subgroups", "seconds", "peak MB"), found)


if __name__ == "__main__":
    main()
