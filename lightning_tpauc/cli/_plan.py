"""``lightning-tpauc plan``."""

import argparse
import json
from collections.abc import Sequence

from lightning_tpauc.cli._arguments import Parser, number
from lightning_tpauc.evaluation import region_text
from lightning_tpauc.functional import Region, RequiredSamples, required_samples


def _parser() -> argparse.ArgumentParser:
    parser = Parser("plan")
    parser.add_region()
    add = parser.add_argument
    add("--expected_tpr", type=number, help="the true positive rate that you expect at a good threshold")
    add("--expected_fpr", type=number, help="the false positive rate that you expect there")
    add("--confidence", type=number, default=0.95, help="of the guarantee or the interval (default: 0.95)")
    add("--power", type=number, default=0.8, help="the chance that the study certifies a threshold (default: 0.8)")
    add("--width", type=number, help="plan instead for a TPAUC interval of this width, such as 0.1")
    add("--prevalence", type=number, help="the share of positives among the samples, if you cannot choose it")
    add("--json", action="store_true", help="print the counts as JSON")
    return parser


def _in_words(needed: RequiredSamples, args: argparse.Namespace) -> str:
    region, level = Region(args.min_tpr, args.max_fpr), f"{100 * args.confidence:g}%"
    sides = zip(needed, ("positives", "negatives"), region.binds, strict=True)
    counts = [
        f"{n:,} {name}" if binds or args.width or args.prevalence else f"any number of {name}"
        for n, name, binds in sides
    ]
    total = f", which is {sum(needed):,} samples at that prevalence" if args.prevalence else ""
    if args.width is None:
        goal = f"To certify {region_text(region)} with {level} confidence"
        basis = f"If the expected rates are true, the study succeeds at least {100 * args.power:g} times in 100."
    else:
        goal = f"For a {level} interval of the TPAUC in {region_text(region)} that is {args.width:g} wide"
        basis = "That is its average width, if the scores are normal with equal spread and have the expected rates."
    independence = "The samples must be independent, and must play no part in training or choosing the model."
    return f"{goal}, you need {' and '.join(counts)}{total}.\n{basis}\n{independence}"


def run(command: str, arguments: Sequence[str]) -> None:
    """Print the samples that a study needs."""
    args = _parser().parse_args(arguments)
    needed = required_samples(**{name: value for name, value in vars(args).items() if name != "json"})
    print(json.dumps(needed._asdict()) if args.json else _in_words(needed, args))
