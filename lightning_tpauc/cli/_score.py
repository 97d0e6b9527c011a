"""``lightning-tpauc score``. It loads neither Lightning nor torchmetrics."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from lightning_tpauc._outputs import check_output
from lightning_tpauc._types import Options, State
from lightning_tpauc.cli._arguments import SWITCH, Parser, number, number_or_each
from lightning_tpauc.cli._results import print_json, print_summary
from lightning_tpauc.evaluation._evaluate import Aggregate, compare_models, evaluate
from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import MultilabelEvaluation
from lightning_tpauc.evaluation._summary import TextTable
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.functional._rates import Difference
from lightning_tpauc.functional._region import Edges, Scale, Ties

_PASSED_ON = ("min_tpr", "max_fpr", "min_fpr", "edges", "scale", "ties", "threshold", "aggregate", "prevalence")

_ON: Options = SWITCH | {"default": True, "metavar": "false"}
Pairs = dict[tuple[str, str], Difference]


def _parser() -> argparse.ArgumentParser:
    parser = Parser("score")
    add = parser.add_argument
    many: dict[str, Any] = {"action": "extend", "nargs": "+"}
    add("file", nargs="?", help="a table, such as a CSV file; give its columns by name, or by number from 0")
    add("--label", required=True, metavar="COL", help="the column of labels, or one for each of many labels", **many)
    add(
        "--score",
        required=True,
        metavar="COL",
        help="columns of scores: models to compare, or one for each label",
        **many,
    )
    parser.add_region(for_labels=True)
    add("--min_fpr", type=number, default=0.0, help="the lowest false positive rate that the area counts (default: 0)")
    add(
        "--positive", default=[], action="append", metavar="LABEL", help="a positive label, unless it is 1, yes or true"
    )
    for name, words in (("negative", "is negative"), ("unmeasured", "counts neither for nor against")):
        add(
            f"--{name}", default=[], action="append", metavar="LABEL", help=f'a label that {words}; "" is an empty cell'
        )
    add("--tag_separator", metavar="MARK", help="what stands between the tags of --label; each --score names a tag")
    add("--left_out", metavar="COL", help="with many labels, those that do not count in the mean", **many)
    add("--joint_guarantee", **_ON, help="false lets the guarantee of each label hold on its own")
    add("--labels", metavar="FILE", help="a second table that holds the labels, joined on --id")
    add("--id", nargs="+", metavar="COL", help="the column that joins the two, or its name in each")
    add("--threshold", type=number_or_each, help="a threshold to judge; by default one is chosen on these samples")
    add(
        "--prevalence",
        type=number_or_each,
        help="the share of positives in use, for the precision and the alarms there",
    )
    add("--by", metavar="COL", help="columns of subgroups, such as the site, to evaluate at one threshold", **many)
    add("--every_subgroup", **_ON, help="false lets the guarantee hold for all subgroups only as a whole")
    add("--group", metavar="COL", help="a column, such as the patient, whose rows are not independent")
    add("--group_pattern", metavar="REGEX", help="what finds the group in the cells of --group")
    add("--aggregate", choices=get_args(Aggregate), help="score each --group once, by the max or mean of its rows")
    add("--weight", metavar="COL", help="a column of sample weights")
    add("--edges", choices=get_args(Edges), help="how the region is rounded (default: floor, or exact with --weight)")
    add("--scale", choices=get_args(Scale), default="region", help="the scale of the value (default: region)")
    add("--ties", choices=get_args(Ties), default="polygon", help="the rule for tied scores (default: polygon)")
    add("--confidence", type=number, default=0.95, help="of the intervals and the guarantee (default: 0.95)")
    add("--resamples", type=int, default=2000, help="of the bootstrap (default: 2000)")
    add("--seed", type=int, default=0, help="of the bootstrap (default: 0)")
    parser.add_file_options()
    add("--plot", metavar="FILE", help="draw the ROC curves into this PNG, SVG or PDF file")
    add("--report", metavar="FILE", help="write the results as one HTML page")
    add("--json", action="store_true", help="print the results as JSON")
    return parser


def _comparison_table(pairs: Pairs) -> TextTable:
    """Return the paired comparisons of several models."""
    rows = [
        [f"{printable(a)} minus {printable(b)}", f"{pair.difference:+.4f} ({pair.low:+.4f} to {pair.high:+.4f})"]
        + [f"{pair.p_value:.3g}", f"{pair.p_holm:.3g}"]
        for (a, b), pair in pairs.items()
    ]
    return ["models", "difference in TPAUC", "p", "p, corrected (Holm)"], rows


def _numbers_of(found: dict[str, Evaluation], pairs: Pairs) -> State:
    """Return the results of each column of scores, by its name."""
    numbers = {name: each.summary().numbers for name, each in found.items()}
    for (a, b), pair in pairs.items():
        tests = {"p_value": pair.p_value}
        if len(pairs) > 1:
            tests["p_holm"] = pair.p_holm
        numbers[a]["versus"][b] = {"difference": pair.difference, "low": pair.low, "high": pair.high} | tests
        numbers[b]["versus"][a] = {"difference": -pair.difference, "low": -pair.high, "high": -pair.low} | tests
    return numbers


def _print_text(found: dict[str, Evaluation], pairs: Pairs) -> None:
    first = next(iter(found.values()))
    for place, (name, result) in enumerate(found.items()):
        print_summary("\n" * bool(place) + f"{printable(name)}: TPAUC", result.summary())
    for (a, b), pair in pairs.items():
        interval = f"{100 * first.confidence:g}% interval {pair.low:.4f} to {pair.high:.4f}"
        corrected = f", or {pair.p_holm:.3g} corrected for {len(pairs)} comparisons" * (len(pairs) > 1)
        names = f"{printable(a)} minus {printable(b)}"
        print(f"\n{names}: {pair.difference:+.4f} ({interval}), p = {pair.p_value:.3g}{corrected}")


def _write_pictures(args: argparse.Namespace, found: dict[str, Any], pairs: Pairs) -> None:
    if not args.plot and not args.report:
        return
    from lightning_tpauc.reporting._figures import labels_figure, roc_figure, save_figure
    from lightning_tpauc.reporting._html import write_report

    if args.plot:
        first = next(iter(found.values()))
        if isinstance(first, MultilabelEvaluation):
            figure = labels_figure(first)
        else:
            figure = roc_figure(found)
        save_figure(figure, args.plot, "score")
    if args.report:
        labels = f"{', '.join(args.label)} in {args.labels or args.file}"
        given = {"Scores": args.file, "Labels": labels, "Groups": args.group}
        given |= {
            "Subgroups": ", ".join(args.by or ()),
            "Weights": args.weight,
            "Positive labels": ", ".join(args.positive),
        }
        facts = {name: fact for name, fact in given.items() if fact}
        if pairs:
            tables = {"On the same samples": _comparison_table(pairs)}
        else:
            tables = None
        write_report(args.report, Path(args.file).name, facts, found, writer="score", tables=tables)
    if args.report and not args.json:
        print(f"\nReport: {args.report}")


def _checked(args: argparse.Namespace) -> argparse.Namespace:
    """Refuse the mistakes that can be found before the file is read."""
    if args.file is None:
        holders = [
            columns for columns in (args.label, args.score, args.by or []) if columns[1:] and Path(columns[-1]).exists()
        ]
        if not holders:
            raise ValueError("the following arguments are required: file. Give it first. See --help.")
        args.file = holders[0].pop()  # it came straight after those columns
    if args.seed < 0:
        raise ValueError(f"--seed cannot be negative, got {args.seed}.")
    if args.aggregate and not args.group:
        raise ValueError("--aggregate joins the rows of each group. Name the groups' column with --group.")
    if args.report and Path(args.report).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so end --report {args.report} with .html.")
    for path in filter(None, (args.plot, args.report)):
        check_output(path, "score")
    if args.tag_separator is not None:
        if len(args.label) > 1 or not args.tag_separator:
            raise ValueError("--tag_separator is a mark such as '|' that stands between the tags of one --label.")
    elif len(args.label) == 1:
        if args.left_out:
            raise ValueError("--left_out is for several labels.")
        Regions.of(args.min_tpr, args.max_fpr, min_fpr=args.min_fpr)
    elif len(args.label) != len(args.score):
        raise ValueError(
            f"There are {len(args.label)} columns of --label and {len(args.score)} of --score. Give one column of "
            "scores for each label."
        )
    return args


def _evaluated(args: argparse.Namespace, scores: np.ndarray, options: Options) -> Any:
    found = evaluate(scores, **options)
    if args.is_out_of_fold:
        return found.of_samples("the out-of-fold samples", chose_model=True)
    return found


def _score_models(args: argparse.Namespace, scores: list[Any], options: Options) -> None:
    found = {name: _evaluated(args, own, options) for name, own in zip(args.score, scores, strict=True)}
    for name, each in found.items():
        if each.shortage:
            raise ValueError(f"{args.file} has too few samples: {each.shortage}.")
        for caution in each.cautions:
            print(f"warning: {printable(name)}: {caution}", file=sys.stderr)
    pairs = compare_models(found)
    if args.json:
        print_json(_numbers_of(found, pairs))
    else:
        _print_text(found, pairs)
    _write_pictures(args, found, pairs)


def _score_labels(args: argparse.Namespace, scores: list[Any], options: Options) -> None:
    if args.left_out == ["rare"] and "rare" not in options["labels"]:
        left_out = "rare"
    else:
        left_out = args.left_out
    options |= {"left_out": left_out, "joint_guarantee": args.joint_guarantee}
    found = _evaluated(args, np.stack(scores, 1), options | {"task": "multilabel"})
    if found.shortage:
        raise ValueError(f"{args.file} has too few samples: {found.shortage}.")
    for caution in found.cautions:
        print(f"warning: {caution}", file=sys.stderr)
    if args.json:
        print_json(found.summary().numbers)
    else:
        print_summary("Mean TPAUC", found.summary())
    _write_pictures(args, {"Labels": found}, {})


def run(command: str, arguments: Sequence[str]) -> None:
    """Evaluate each column. Compare them if they are models of one label, and else average them."""
    args = _checked(_parser().parse_args(arguments))
    options = {name: getattr(args, name) for name in (*_PASSED_ON, "every_subgroup", "confidence", "resamples", "seed")}
    from lightning_tpauc.cli._score_files import read_columns  # which loads pyarrow

    scores, of_rows = read_columns(args)
    score = _score_models if of_rows["labels"] is None else _score_labels
    score(args, scores, options | of_rows)
