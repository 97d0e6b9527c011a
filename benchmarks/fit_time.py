"""The CPU time of a whole `fit` of the preset tabular, beside that of another checkout. For docs/performance.md.

git worktree add /tmp/release-2 b9c7a6e
python -m benchmarks.fit_time TABLE.parquet /tmp/release-2   # with the label 0 or 1 in the column y
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import print_table, seconds, sized

# It runs in the checkout's own folder, and so imports that one's package. It uses released names only.
_FIT = """
import json, sys, time
import lightning_tpauc.cli._lightning, sklearn.model_selection, tabm
from lightning_tpauc.cli import main

imported = time.process_time()
main(sys.argv[1:])
print(json.dumps([time.process_time() - imported, time.process_time()]))
"""


def _cpu_seconds(checkout: Path, table: Path) -> list[float]:
    """Return those of the command, without and with its imports."""
    data = [f"--data.source.path={table.resolve()}", "--data.source.label=y", "--data.positive_classes=[1]"]
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--trainer.default_root_dir={folder}", "--trainer.accelerator=cpu", "--then_test=true"]
        options += [f"--trainer.max_epochs={sized(50, 1)}", "--model.min_tpr=0.5", "--model.max_fpr=0.5"]
        command = [sys.executable, "-c", _FIT, "fit", "--config=tabular", *data, *options]
        printed = subprocess.run(command, check=True, capture_output=True, text=True, cwd=checkout).stdout
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("peer", type=Path, help="the other checkout")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkouts = Path(__file__).parents[1], options.peer
    rounds = [[_cpu_seconds(checkout, options.table) for checkout in checkouts] for _ in range(options.rounds)]
    rows = []
    for place, work in enumerate(("the fit", "the fit and its imports")):
        ours, peer = (statistics.median(times[side][place] for times in rounds) for side in (0, 1))
        rows.append([work, seconds(ours), seconds(peer), f"{ours / peer:.2f}"])
    print_table(f"CPU time of five folds of {options.table.stem}", ("work", "ours", "peer", "ratio"), rows)


if __name__ == "__main__":
    main()
