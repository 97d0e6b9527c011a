"""``lightning-tpauc score``. It loads neither Lightning nor torchmetrics."""

import argparse
import itertools
import json
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn, get_args

import numpy as np

from lightning_tpauc._files import check_writable
from lightning_tpauc._shell import PROGRAM
from lightning_tpauc.cli._main import COMMANDS
from lightning_tpauc.data import read_positives, read_table
from lightning_tpauc.evaluation import evaluate
from lightning_tpauc.functional import Edges, OperatingPoint, Region, Scale, Ties
from lightning_tpauc.reporting import operating_point_text, printable, region_text


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        slides = " They are 1 - alpha and beta." * message.endswith("--min_tpr, --max_fpr")
        raise ValueError(f"{message}.{slides} See --help.")


def _share(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} as a decimal with a point: 0.9 for 90%") from None


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=f"{PROGRAM} score", description=COMMANDS["score"][1], allow_abbrev=False)
    add, many = parser.add_argument, {"action": "extend", "nargs": "+"}
    add("file", help="a CSV, TSV or Parquet file; give its columns by name, or by number from 0")
    add("--label", required=True, metavar="COL", help="the column of labels")
    add("--score", required=True, metavar="COL", help="a column of scores; several are compared in pairs", **many)
    add("--min_tpr", required=True, type=_share, help="the lowest true positive rate that counts, from 0 to 1")
    add("--max_fpr", required=True, type=_share, help="the highest false positive rate that counts, from 0 to 1")
    add(
        "--positive", default=[], action="append", metavar="LABEL", help="a positive label, unless it is 1, yes or true"
    )
    add("--group", metavar="COL", help="a column, such as the patient, whose rows are resampled together")
    add("--weight", metavar="COL", help="a column of sample weights")
    add("--edges", choices=get_args(Edges), help="how the region is rounded (default: floor, or exact with --weight)")
    add("--scale", choices=get_args(Scale), default="region", help="the scale of the value (default: region)")
    add("--ties", choices=get_args(Ties), default="polygon", help="the rule for tied scores (default: polygon)")
    add("--confidence", type=_share, default=0.95, help="of the intervals (default: 0.95)")
    add("--resamples", type=int, default=2000, help="of the bootstrap (default: 2000)")
    add("--seed", type=int, default=0, help="of the bootstrap (default: 0)")
    add("--header", choices=("true", "false"), help="whether the file has a header, if that is ambiguous")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, if that is ambiguous")
    add("--plot", metavar="FILE", help="draw the ROC curves into this PNG, SVG or PDF file")
    add("--json", action="store_true", help="print the results as JSON")
    return parser


def _read(args: argparse.Namespace) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Return each column of scores, the mask of the positives, the groups and the weights."""
    wanted = [column for column in (args.label, *args.score, args.group, args.weight) if column is not None]
    table = read_table(args.file, wanted, header=args.header and args.header == "true", decimal=args.decimal)
    label = table.find(args.label)
    if label in map(table.find, args.score):
        raise ValueError(f"Column {table.name(label)!r} is given as both --label and --score.")
    target, negatives = read_positives(table, label, args.positive)
    if args.positive and len(negatives) > 1:
        warnings.warn(f"These {len(negatives)} labels all count as negative: {negatives[:20]}.", stacklevel=1)
    groups = None if args.group is None else table.text(table.find(args.group), as_labels=True)
    weights = None if args.weight is None else table.numbers(table.find(args.weight))
    if weights is not None and (bad := (weights < 0) | np.isinf(weights)).any():
        where = table.where(table.find(args.weight), int(bad.argmax()))
        raise ValueError(f"{where}: a weight must be finite and not negative.")
    return {name: table.numbers(table.find(name)) for name in args.score}, target, groups, weights


def _print_text(results: dict[str, dict[str, Any]], region: Region, confidence: float) -> None:
    first = next(iter(results.values()))
    print(
        f"The region {region_text(region)} holds {first['positives_in_region']:,.12g} of {first['positives']:,.12g} "
        f"positives and {first['negatives_in_region']:,.12g} of {first['negatives']:,.12g} negatives."
    )
    interval = f"{100 * confidence:g}% interval {{low:.4f}} to {{high:.4f}}".format_map
    for name, result in results.items():
        point = result["operating_point"]
        print(f"\n{printable(name)}: TPAUC {result['tpauc']:.4f} ({interval(result)})")
        print(f"  Operating point: {operating_point_text(point and OperatingPoint(**point))}")
        if point is None and (gap := result["tpauc"] - result["tpauc_signed"]) > 0:
            print(f"  The curve misses the region by {gap:.3f} in both rates.")
    for a, b in itertools.combinations(results, 2):
        pair = results[a]["versus"][b]
        difference = f"{pair['difference']:+.4f} ({interval(pair)})"
        print(f"\n{printable(a)} minus {printable(b)}: {difference}, p = {pair['p_value']:.3g}")
    if len(results) > 2:
        print("\nThe p-values are not corrected for the number of comparisons.")


def run(command: str, arguments: Sequence[str]) -> None:
    """Print the value, the interval and the operating point of each column, and compare the columns."""
    args = _parser().parse_args(arguments)
    if args.seed < 0:
        raise ValueError(f"--seed cannot be negative, got {args.seed}.")
    if args.plot:
        check_writable(args.plot)
    options = {name: getattr(args, name) for name in ("min_tpr", "max_fpr", "edges", "scale", "ties")}
    Region(args.min_tpr, args.max_fpr)  # refuses a mistake in them before the file is read
    options |= {"confidence": args.confidence, "resamples": args.resamples, "seed": args.seed}
    columns, target, groups, weights = _read(args)
    found = {
        name: evaluate(scores, target, groups=groups, sample_weight=weights, **options)
        for name, scores in columns.items()
    }
    region, totals = next((each.region, each.counts) for each in found.values())
    if shortage := region.shortage(*totals):
        raise ValueError(f"{args.file} has too few samples: {shortage}.")
    hard_positives, _, hard_negatives = region.counts(*totals)
    counts = dict(zip(("positives", "negatives"), totals, strict=True))
    counts |= {"positives_in_region": hard_positives, "negatives_in_region": hard_negatives}
    results: dict[str, dict[str, Any]] = {}
    for name, each in found.items():
        for caution in each.cautions:
            print(f"warning: {printable(name)}: {caution}", file=sys.stderr)
        point = each.operating_point and each.operating_point._asdict()
        results[name] = {"tpauc": each.tpauc, "low": each.low, "high": each.high, **counts, "tpauc_signed": each.signed}
        results[name] |= {"operating_point": point, "versus": {}, "warnings": each.cautions}
    for a, b in itertools.combinations(found, 2):
        difference, low, high, p_value = map(float, found[a].versus(found[b]))
        results[a]["versus"][b] = {"difference": difference, "low": low, "high": high, "p_value": p_value}
        results[b]["versus"][a] = {"difference": -difference, "low": -high, "high": -low, "p_value": p_value}
    if args.json:
        # JSON has no infinity, which a threshold can be, but a number this large is read as one.
        print(re.sub(r'("threshold": -?)Infinity', r"\g<1>1e999", json.dumps(results)))
    else:
        _print_text(results, region, args.confidence)
    if args.plot:
        from lightning_tpauc.reporting import roc_curve, roc_figure, save_figure

        curves = {f"{name}: {each.tpauc:.3f}": roc_curve(each.tally, region) for name, each in found.items()}
        save_figure(roc_figure(curves, region, totals), args.plot)
