"""The time of fitting, predicting, evaluating and comparing, beside that of another checkout.

git worktree add /tmp/release-2 b9c7a6e
python -m benchmarks.beside_release /tmp/release-2
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.large_tables import write_table
from benchmarks.measure import COMPARISON, compared, in_turn, is_tiny, print_table, python, seconds, sized, work_of

HERE = Path(__file__).parents[1]
PARTS = ("fit", "predict", "evaluate", "compare")

# These run in a checkout's own folder, and so import that one's package. They use released names only.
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
import sys
import numpy, pandas
from lightning_tpauc import train

folder, columns = sys.argv[1], int(sys.argv[2])
frame = pandas.DataFrame(numpy.random.default_rng(0).normal(size=(400, columns))).add_prefix("x")
frame["y"] = (frame.x0 + frame.x1 > 1).astype(int)
options = {"data.source.path": frame, "data.source.label": "y", "data.positive_classes": [1], "run_name": folder}
run, row = train("tabular", options | {"trainer.max_epochs": 1, "trainer.accelerator": "cpu"}), frame[:1].copy()
work = lambda: run.predict(row)
"""
_EVALUATE = """
import sys, time
import numpy
from lightning_tpauc import evaluate

rows, group_size = map(int, sys.argv[1:])
random = numpy.random.default_rng(0)
target = random.random(rows) < 0.01
scores, groups = random.normal(size=rows) + 2 * target, numpy.arange(rows) // group_size if group_size > 1 else None
start = time.perf_counter()
str(evaluate(scores, target, min_tpr=0.7, max_fpr=0.3, groups=groups))
print(time.perf_counter() - start)
"""
OTHER_FITS = {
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


def _predict_rows(peer: Path) -> Iterator[list[str]]:
    for columns in (20,) if is_tiny() else (20, 2000):
        with (
            tempfile.TemporaryDirectory() as runs,
            work_of(_ONE_ROW, f"{runs}/ours", str(columns), folder=HERE) as our_work,
            work_of(_ONE_ROW, f"{runs}/theirs", str(columns), folder=peer) as their_work,
        ):
            ours, theirs = in_turn(our_work, their_work, rounds=50)
        yield compared(f"one row of {columns:,} columns", ours, "the peer", theirs)


def _evaluate_rows(peer: Path) -> Iterator[list[str]]:
    for name, group_size in {"without groups": 1, "in groups of three": 3}.items():
        program = ["-c", _EVALUATE, str(sized(10**6, 20_000)), str(group_size)]
        ours, theirs = (float(python(*program, folder=checkout)) for checkout in (HERE, peer))
        yield compared(f"`evaluate` on 10⁶ rows, {name}", ours, "the peer", theirs)


def _compare_seconds(checkout: Path, table: Path) -> float | None:
    options = ["--config=table", f"--data.source.path={table}", "--data.source.label=-1", "--data.positive_classes=[1]"]
    options += ["--seeds=1", "--search={}", "--folds=1", "--jobs=1", "--trainer.max_epochs=1"] if is_tiny() else []
    with tempfile.TemporaryDirectory() as out:
        command = partial(python, "-m", "lightning_tpauc", "compare", *options, f"--out={out}", folder=checkout)
        return in_turn(command, rounds=1, warm_up=False)[0]


def _compare_rows(peer: Path, table: Path | None) -> Iterator[list[str]]:
    ours, theirs = (_compare_seconds(checkout, table.absolute()) if table else None for checkout in (HERE, peer))
    yield compared("`compare --config table` on mammography", ours, "the peer", theirs)


def _report_fits(peer: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table, new_rows = Path(folder, "table.csv"), Path(folder, "new.csv")
        write_table(table, sized(40_000, 300), sized(30, 4))
        write_table(new_rows, sized(100_000, 300), sized(30, 4))
        measure = partial(_measure, table=table, new_rows=new_rows)
        rounds = [[measure(HERE, ["--config=blend"]), measure(peer, ["--config=tabular"])] for _ in range(sized(3, 1))]
        blend, theirs = np.median(rounds, 0)  # these two are close, so one noisy run must not decide
        others = {name: measure(HERE, options) for name, options in OTHER_FITS.items()}
    found = {"`blend`": blend, **others, "the peer's `tabular`": theirs}
    rows = [[name, seconds(fit), seconds(score), f"{size / 1e6:.1f} MB"] for name, (fit, score, size) in found.items()]
    print_table("40,000 rows of 30 columns", ("model", "`fit`", "scoring 100,000 rows", "checkpoint"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", type=Path, help="the other checkout")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--mammography", type=Path, help="that table as CSV; without it, `compare` is not run")
    args = parser.parse_args()
    reports = {
        "fit": lambda: _report_fits(args.peer),
        "predict": lambda: print_table("`Run.predict` with `tabular`", COMPARISON, _predict_rows(args.peer)),
        "evaluate": lambda: print_table("Evaluating", COMPARISON, _evaluate_rows(args.peer)),
        "compare": lambda: print_table("Comparing", COMPARISON, _compare_rows(args.peer, args.mammography)),
    }
    for part in args.only:
        reports[part]()


if __name__ == "__main__":
    main()
