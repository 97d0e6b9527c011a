"""The time and memory of the table presets, beside those of `tabular` in another checkout.

git worktree add /tmp/release-2 b9c7a6e
python -m benchmarks.fit_time /tmp/release-2
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.large_tables import write_table
from benchmarks.measure import COMPARISON, compared, is_tiny, print_table, python, seconds, sized

# It runs in the checkout's own folder, and so imports that one's package. It uses released names only.
_FIT = """
import json, sys, time
import lightning_tpauc.cli._lightning, pandas, sklearn.ensemble, sklearn.model_selection, tabm
from lightning_tpauc import Run
from lightning_tpauc.cli import main

folder, new_rows, *options = sys.argv[1:]
start = time.perf_counter()
main(["fit", f"--run_name={folder}", *options])
fitted, run, frame = time.perf_counter(), Run.load(folder), pandas.read_csv(new_rows)
loaded = time.perf_counter()
run.predict(frame)
print(json.dumps([fitted - start, time.perf_counter() - loaded, run.checkpoint.stat().st_size]))
"""
_ONE_ROW = """
import sys, timeit
import numpy, pandas
from lightning_tpauc import train

folder, columns = sys.argv[1], int(sys.argv[2])
frame = pandas.DataFrame(numpy.random.default_rng(0).normal(size=(400, columns))).add_prefix("x")
frame["y"] = (frame.x0 + frame.x1 > 1).astype(int)
options = {"data.source.path": frame, "data.source.label": "y", "data.positive_classes": [1], "run_name": folder}
run, row = train("tabular", options | {"trainer.max_epochs": 1, "trainer.accelerator": "cpu"}), frame[:1].copy()
print(numpy.median(timeit.repeat(lambda: run.predict(row), number=1, repeat=200)))
"""
FITS = {
    "`blend`": ["--config=blend"],
    "`blend` with `--members [trees]`": ["--config=blend", "--members=[trees]"],
    "`additive`": ["--config=additive"],
    "`tabular`": ["--config=tabular"],
}


def _measure(checkout: Path, options: list[str], table: Path, new_rows: Path) -> list[float]:
    """Return the seconds of the fit and of scoring, without the imports, and the checkpoint's bytes."""
    options = [*options, f"--data.source.path={table}", "--data.source.label=y", "--data.positive_classes=[1]"]
    options += ["--trainer.accelerator=cpu", *(["--trainer.max_epochs=1", "--folds=2"] if is_tiny() else [])]
    with tempfile.TemporaryDirectory() as folder:
        printed = python("-c", _FIT, f"{folder}/run", str(new_rows), *options, folder=checkout)
    return json.loads(printed.splitlines()[-1])


def _one_row(checkout: Path, columns: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return float(python("-c", _ONE_ROW, f"{folder}/run", str(columns), folder=checkout).splitlines()[-1])


def _predict_rows(peer: Path) -> Iterator[list[str]]:
    for columns in (20,) if is_tiny() else (20, 2000):
        checkouts = (Path(__file__).parents[1], peer)
        rounds = [[_one_row(checkout, columns) for checkout in checkouts] for _ in range(sized(3, 1))]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        yield compared(f"one row of {columns:,} columns", ours, "the peer", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", type=Path, help="the other checkout")
    parser.add_argument("--only", choices=("fit", "predict"))
    arguments = parser.parse_args()
    if arguments.only != "predict":
        _report_fits(arguments.peer)
    if arguments.only != "fit":
        print_table("`Run.predict` with `tabular`", COMPARISON, _predict_rows(arguments.peer))


def _report_fits(peer: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table, new_rows = Path(folder, "table.csv"), Path(folder, "new.csv")
        write_table(table, sized(40_000, 300), sized(30, 4))
        write_table(new_rows, sized(100_000, 300), sized(30, 4))
        found = {name: _measure(Path(__file__).parents[1], own, table, new_rows) for name, own in FITS.items()}
        found["the peer's `tabular`"] = _measure(peer, FITS["`tabular`"], table, new_rows)
    rows = [[name, seconds(fit), seconds(score), f"{size / 1e6:.1f} MB"] for name, (fit, score, size) in found.items()]
    print_table("40,000 rows of 30 columns", ("model", "`fit`", "scoring 100,000 rows", "checkpoint"), rows)


if __name__ == "__main__":
    main()
