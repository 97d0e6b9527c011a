"""``lightning-tpauc score``. It loads neither Lightning nor torchmetrics."""

import argparse
import json
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from lightning_tpauc._files import check_writable
from lightning_tpauc.cli._arguments import Parser, number
from lightning_tpauc.cli._results import print_results
from lightning_tpauc.evaluation import (
    Aggregate,
    Evaluation,
    compare_models,
    comparison_table,
    evaluate,
    printable,
    region_text,
    value_text,
)
from lightning_tpauc.functional import Difference, Edges, Region, Scale, Ties

_PASSED_ON = ("min_tpr", "max_fpr", "min_fpr", "edges", "scale", "ties", "threshold", "aggregate", "prevalence")

Pairs = dict[tuple[str, str], Difference]


def _parser() -> argparse.ArgumentParser:
    parser = Parser("score")
    add, many = parser.add_argument, {"action": "extend", "nargs": "+"}
    add("file", help="a table, such as a CSV file; give its columns by name, or by number from 0")
    add("--label", required=True, metavar="COL", help="the column of labels")
    add("--score", required=True, metavar="COL", help="a column of scores; several are compared in pairs", **many)
    parser.add_region()
    add("--min_fpr", type=number, default=0.0, help="the lowest false positive rate that the area counts (default: 0)")
    add(
        "--positive", default=[], action="append", metavar="LABEL", help="a positive label, unless it is 1, yes or true"
    )
    add("--labels", metavar="FILE", help="a second table that holds the labels, joined on --id")
    add("--id", nargs="+", metavar="COL", help="the column that joins the two, or its name in each")
    add("--threshold", type=number, help="a threshold to judge; by default one is chosen on these samples")
    add("--prevalence", type=number, help="the share of positives in use, for the precision and the alarms there")
    add("--by", metavar="COL", help="a column of subgroups, such as the site, to evaluate at one threshold")
    add("--group", metavar="COL", help="a column, such as the patient, whose rows are not independent")
    add("--aggregate", choices=get_args(Aggregate), help="score each --group once, by the max or mean of its rows")
    add("--weight", metavar="COL", help="a column of sample weights")
    add("--edges", choices=get_args(Edges), help="how the region is rounded (default: floor, or exact with --weight)")
    add("--scale", choices=get_args(Scale), default="region", help="the scale of the value (default: region)")
    add("--ties", choices=get_args(Ties), default="polygon", help="the rule for tied scores (default: polygon)")
    add("--confidence", type=number, default=0.95, help="of the intervals and the guarantee (default: 0.95)")
    add("--resamples", type=int, default=2000, help="of the bootstrap (default: 2000)")
    add("--seed", type=int, default=0, help="of the bootstrap (default: 0)")
    add("--header", choices=("true", "false"), help="whether the file has a header, if that is ambiguous")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, if that is ambiguous")
    add("--encoding", help="the text's encoding, unless it is UTF-8, UTF-16 or Windows-1252")
    add("--sheet", help="the sheet of a workbook, if that is ambiguous")
    add("--plot", metavar="FILE", help="draw the ROC curves into this PNG, SVG or PDF file")
    add("--report", metavar="FILE", help="write the results as one HTML page")
    add("--json", action="store_true", help="print the results as JSON")
    return parser


def _counts(result: Evaluation) -> dict[str, float]:
    hard_positives, first, last = result.region.counts(*result.counts)
    counts = dict(zip(("positives", "negatives"), result.counts, strict=True))
    return counts | {"positives_in_region": hard_positives, "negatives_in_region": last - first}


def _plain(value: Any) -> Any:
    """Name the fields of named tuples, and write NaN as JSON's null."""
    if isinstance(value := value._asdict() if hasattr(value, "_asdict") else value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and math.isnan(value) else value


def _as_json(found: dict[str, Evaluation], pairs: Pairs) -> str:
    results: dict[str, dict[str, Any]] = {}
    for name, each in found.items():
        guarantee = asdict(each.guarantee) | {"certified": each.guarantee.certified, "text": str(each.guarantee)}
        results[name] = {"tpauc": each.tpauc, "low": each.low, "high": each.high, **_counts(each)}
        results[name] |= {"tpauc_signed": each.signed, "guarantee": guarantee, "versus": {}, "warnings": each.cautions}
        results[name] |= {"tpr_at_fpr": each.tpr_at_fpr(), "fpr_at_tpr": each.fpr_at_tpr()}
        for key in ("operating_point", "certified", "rates", "at_prevalence", "auc", "p_chance", "subgroups"):
            results[name][key] = getattr(each, key)
    for (a, b), pair in pairs.items():
        tests = {"p_value": pair.p_value} | ({"p_holm": pair.p_holm} if len(pairs) > 1 else {})
        results[a]["versus"][b] = {"difference": pair.difference, "low": pair.low, "high": pair.high} | tests
        results[b]["versus"][a] = {"difference": -pair.difference, "low": -pair.high, "high": -pair.low} | tests
    # JSON has no infinity, which a threshold can be, but a number this large is read as one.
    return re.sub(r'("threshold": -?)Infinity', r"\g<1>1e999", json.dumps(_plain(results)))


def _print_text(found: dict[str, Evaluation], pairs: Pairs) -> None:
    first = next(iter(found.values()))
    sizes = (
        "{positives_in_region:,.12g} of {positives:,.12g} positives and {negatives_in_region:,.12g} of "
        "{negatives:,.12g} negatives"
    ).format_map(_counts(first))
    joined = f", each a group with the {first.aggregate} of its scores" if first.aggregate else ""
    print(f"The region {region_text(first.region)} holds {sizes}{joined}.")
    for name, result in found.items():
        print(f"\n{printable(name)}: TPAUC {value_text(result)}")
        print_results(result)
    for (a, b), pair in pairs.items():
        interval = f"{100 * first.confidence:g}% interval {pair.low:.4f} to {pair.high:.4f}"
        corrected = f", or {pair.p_holm:.3g} corrected for {len(pairs)} comparisons" * (len(pairs) > 1)
        names = f"{printable(a)} minus {printable(b)}"
        print(f"\n{names}: {pair.difference:+.4f} ({interval}), p = {pair.p_value:.3g}{corrected}")


def _write_pictures(args: argparse.Namespace, found: dict[str, Evaluation], pairs: Pairs) -> None:
    from lightning_tpauc.reporting import roc_figure, save_figure, write_report

    if args.plot:
        save_figure(roc_figure(found), args.plot)
    if args.report:
        given = {"Scores": args.file, "Labels": f"{args.label} in {args.labels or args.file}", "Groups": args.group}
        given |= {"Subgroups": args.by, "Weights": args.weight, "Positive labels": ", ".join(args.positive)}
        facts = {name: fact for name, fact in given.items() if fact}
        tables = {"On the same samples": comparison_table(pairs)} if pairs else None
        write_report(args.report, Path(args.file).name, facts, found, tables=tables)


def run(command: str, arguments: Sequence[str]) -> None:
    """Evaluate each column, and compare the columns."""
    args = _parser().parse_args(arguments)
    if args.seed < 0:
        raise ValueError(f"--seed cannot be negative, got {args.seed}.")
    if args.aggregate and not args.group:
        raise ValueError("--aggregate joins the rows of each group. Name the groups' column with --group.")
    if args.report and Path(args.report).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so end --report {args.report} with .html.")
    for path in filter(None, (args.plot, args.report)):
        check_writable(path)
    Region(args.min_tpr, args.max_fpr, args.min_fpr)  # refuses a mistake in them before the file is read
    options = {name: getattr(args, name) for name in (*_PASSED_ON, "confidence", "resamples", "seed")}
    from lightning_tpauc.cli._score_files import read_columns  # which loads pyarrow

    columns, shared = read_columns(args)
    found = {name: evaluate(scores, **shared, **options) for name, scores in columns.items()}
    for name, each in found.items():
        if shortage := each.region.shortage(*each.counts):
            raise ValueError(f"{args.file} has too few samples: {shortage}.")
        for caution in each.cautions:
            print(f"warning: {printable(name)}: {caution}", file=sys.stderr)
    pairs = compare_models(found)
    if args.json:
        print(_as_json(found, pairs))
    else:
        _print_text(found, pairs)
    if args.plot or args.report:
        _write_pictures(args, found, pairs)
    if args.report and not args.json:
        print(f"\nReport: {args.report}")
