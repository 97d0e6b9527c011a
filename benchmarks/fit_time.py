"""The time and memory of the table presets, beside those of `tabular` in another checkout. For docs/performance.md.

git worktree add /tmp/release-2 b9c7a6e
python -m benchmarks.fit_time /tmp/release-2
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.large_tables import write_table
from benchmarks.measure import is_tiny, print_table, python, seconds, sized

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", type=Path, help="the other checkout")
    peer = parser.parse_args().peer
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
