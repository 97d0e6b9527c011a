"""``lightning-tpauc plan``."""

import argparse
import json
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context

from lightning_tpauc._types import Options
from lightning_tpauc.cli._arguments import Parser, number
from lightning_tpauc.evaluation._words import region_text
from lightning_tpauc.functional._checks import check_open_share
from lightning_tpauc.functional._planning import (
    Break,
    RequiredSamples,
    fpr_for_precision,
    fpr_for_reviews,
    lowest_audit_rate,
    required_samples,
)
from lightning_tpauc.functional._region import Region

_OF_A_STUDY = (
    "min_tpr",
    "max_fpr",
    "expected_tpr",
    "expected_fpr",
    "confidence",
    "power",
    "width",
    "prevalence",
    "subgroups",
)


def _parser() -> argparse.ArgumentParser:
    parser = Parser("plan")
    parser.add_region(required=["min_tpr"])
    add = parser.add_argument
    add("--min_precision", type=number, help="in place of --max_fpr: the lowest share of alarms that must be true")
    add("--max_reviews", type=number, help="in place of --max_fpr: how many flagged cases you can review in a day")
    add("--daily_cases", type=number, help="with --max_reviews, how many cases come in a day")
    add("--expected_tpr", type=number, help="the true positive rate that you expect at a good threshold")
    add("--expected_fpr", type=number, help="the false positive rate that you expect there")
    add("--confidence", type=number, default=0.95, help="of the guarantee or the interval (default: 0.95)")
    add("--power", type=number, default=0.8, help="the chance that the study certifies a threshold (default: 0.8)")
    add("--width", type=number, help="plan instead for a TPAUC interval of this width, such as 0.1")
    add("--prevalence", type=number, help="the share of positives among the samples, if you cannot choose it")
    add("--subgroups", type=int, default=1, help="how many subgroups one threshold must be certified for")
    add("--broken_tpr", type=number, help="plan instead the audits of `monitor`: a TPR that it should catch")
    add("--broken_fpr", type=number, help="or an FPR that it should catch")
    add("--within", type=int, help="within this many cases, at the --prevalence")
    add("--after", type=int, help="the cases before the break, which slow it a little (default: as many as --within)")
    add("--json", action="store_true", help="print the counts as JSON")
    return parser


def _in_words(needed: RequiredSamples, args: argparse.Namespace) -> str:
    region, level = Region(args.min_tpr, args.max_fpr), f"{100 * args.confidence:g}%"
    sides = zip(needed, ("positives", "negatives"), region.binds, strict=True)
    counts = [
        f"{n:,} {name}" if binds or args.width or args.prevalence else f"any number of {name}"
        for n, name, binds in sides
    ]
    if args.prevalence:
        total = f", which is {sum(needed):,} samples at that prevalence"
    else:
        total = ""
    if args.subgroups > 1:
        total = f" in each of the {args.subgroups} subgroups" + (f"{total} in each" if total else "")
    if args.width is None:
        goal = f"To certify {region_text(region)} with {level} confidence"
        basis = f"If the expected rates are true, the study succeeds at least {100 * args.power:g} times in 100."
    else:
        goal = f"For a {level} interval of the TPAUC in {region_text(region)} that is {args.width:g} wide"
        basis = "That is its average width, if the scores are normal with equal spread and have the expected rates."
    independence = "The samples must be independent, and must play no part in training or choosing the model."
    return f"{goal}, you need {' and '.join(counts)}{total}.\n{basis}\n{independence}"


def _fpr_limit(args: argparse.Namespace) -> tuple[float, str] | None:
    """Return the FPR that a precision or a number of reviews allows, and what it promises, if either is given."""
    if (args.max_reviews is None) != (args.daily_cases is None):
        raise ValueError("Give --max_reviews and --daily_cases together.")
    if args.min_precision is None and args.max_reviews is None:
        if args.max_fpr is None:
            raise ValueError("the following arguments are required: --max_fpr, or --min_precision or --max_reviews.")
        return None
    if args.prevalence is None:
        raise ValueError("A precision or a number of reviews depends on the share of positives. Add --prevalence.")
    limits, promises = [1.0 if args.max_fpr is None else args.max_fpr], []
    if args.min_precision is not None:
        limits.append(fpr_for_precision(args.min_precision, args.min_tpr, args.prevalence))
        promises.append(f"a precision of at least {args.min_precision:g}")
    if args.max_reviews is not None:
        limits.append(fpr_for_reviews(args.max_reviews, args.daily_cases, args.prevalence))
        promises.append(f"at most {args.max_reviews:g} flags in {args.daily_cases:g} cases on average")
    return float(Context(3, ROUND_FLOOR).create_decimal(f"{min(limits):.12g}")), " and ".join(promises)


def _audit_plan(args: argparse.Namespace) -> tuple[float | None, str]:
    """Return the rate of audits that catches a break, and that in words."""
    if (args.broken_tpr is None) == (args.broken_fpr is None) or args.within is None or args.prevalence is None:
        raise ValueError("To plan audits, give --within, --prevalence, and one of --broken_tpr and --broken_fpr.")
    region = Region(args.min_tpr, args.max_fpr)
    service = args.prevalence, args.within if args.after is None else args.after, args.within
    if args.broken_fpr is None:
        broken, name = Break("tpr", float(region.alpha), 1 - args.broken_tpr, *service), f"a TPR of {args.broken_tpr:g}"
    else:
        broken, name = Break("fpr", float(region.beta), args.broken_fpr, *service), f"an FPR of {args.broken_fpr:g}"
    check_open_share("confidence", args.confidence, 0.95)
    rate = lowest_audit_rate(broken, (1 - args.confidence) / max(sum(region.binds), 1), args.power)
    goal = f"{name} within {args.within:,} cases, {100 * args.power:g} times in 100"
    if rate is None:
        return None, f"Even an outcome for every case does not catch {goal}. Allow more cases."
    if broken.limit == "fpr":
        return rate, f"The outcomes of the flagged cases catch {goal}, at any --audit_rate."
    return rate, f"To catch {goal}, review every flagged case, and audit the others at --audit_rate {rate:g}."


def run(command: str, arguments: Sequence[str]) -> None:
    """Print the FPR that a use can afford, and the samples that a study needs."""
    args, found, lines = _parser().parse_args(arguments), Options(), []
    Region(args.min_tpr, 1 if args.max_fpr is None else args.max_fpr)
    if limit := _fpr_limit(args):
        args.max_fpr = found["max_fpr"] = limit[0]
        lines.append(f"At a prevalence of {100 * args.prevalence:g}%, --max_fpr {limit[0]:g} gives {limit[1]}.")
    plans_a_study = {args.expected_tpr, args.expected_fpr, args.width} != {None} or args.subgroups != 1
    if {args.broken_tpr, args.broken_fpr, args.within} != {None}:
        found["audit_rate"], words = _audit_plan(args)
        lines.append(words)
    elif limit is None or plans_a_study:
        needed = required_samples(**{name: getattr(args, name) for name in _OF_A_STUDY})
        found |= needed._asdict()
        lines.append(_in_words(needed, args))
    print(json.dumps(found) if args.json else "\n".join(lines))
