"""``lightning-tpauc monitor``. Without a checkpoint it loads no Lightning."""

import argparse
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_tpauc._outputs import check_output
from lightning_tpauc.cli._arguments import Parser, number, number_or_each
from lightning_tpauc.cli._monitor_files import Outcomes, read_outcomes_file
from lightning_tpauc.evaluation._monitor import monitor
from lightning_tpauc.evaluation._monitoring import Monitoring

ALARM, UNWATCHED = 3, 4  # exit statuses. A mistake has 2, and Python gives 1 to a crash.


def _parser() -> argparse.ArgumentParser:
    parser = Parser("monitor")
    parser.epilog = (
        f"It exits with {ALARM} after an alarm, with {UNWATCHED} if a rate cannot be estimated, and else with 0."
    )
    add = parser.add_argument
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "COL"}
    add("file", help="a table of all cases so far, in their order of arrival; an empty outcome is not known yet")
    add("--ckpt_path", help="the run's folder or checkpoint, which knows the threshold, the limits and the columns")
    parser.add_model_options()
    add("--label", help="the column of outcomes, or one for each label (default: the run's)", **many)
    add(
        "--score", help="the column of scores, or one for each label (default: `score`, or else the run scores)", **many
    )
    add("--threshold", type=number_or_each, help="the score from which a case is flagged (default: the run's)")
    parser.add_region(for_labels=True, required=())
    for name, words in (("positive", "is positive"), ("negative", "is negative"), ("unmeasured", "is not known")):
        add(f"--{name}", default=[], action="append", metavar="LABEL", help=f"an outcome that {words}")
    add("--time", metavar="COL", help="a column of dates or numbers that gives the order of arrival")
    add("--group", metavar="COL", help="a column, such as the patient or the day, whose rows are not independent")
    add("--confidence", type=number, help="the chance that there is never a false alarm (default: the run's, or 0.95)")
    parser.add_file_options()
    add("--day_first", choices=("true", "false"), help="whether 01/02/2024 is in February, if that is ambiguous")
    add("--plot", metavar="FILE", help="draw the evidence over time into this PNG, SVG or PDF file")
    add("--wandb.project", dest="project", metavar="NAME", help="log the evidence to this wandb project")
    add("--wandb.entity", dest="entity", metavar="NAME", help="the team or user (default: that of the login)")
    add("--json", action="store_true", help="print the results as JSON")
    return parser


def _open_run(args: argparse.Namespace) -> Any:
    if args.ckpt_path is None:
        needed = ("label", "score", "threshold", "min_tpr", "max_fpr")
        if missing := [f"--{name}" for name in needed if getattr(args, name) is None]:
            raise ValueError(f"Give the run as --ckpt_path, or else add {', '.join(missing)}.")
        return None
    from lightning_tpauc.run._run import Run, configured_model

    return Run.load(args.ckpt_path, deploy=args.deploy, model=configured_model(args.ckpt_path, args.model))


def _monitored(args: argparse.Namespace, trained: Any, outcomes: Outcomes) -> Monitoring:
    options = {name: getattr(args, name) for name in ("threshold", "min_tpr", "max_fpr", "confidence")}
    options = {name: value for name, value in (options | {"groups": outcomes.groups}).items() if value is not None}
    if trained is not None:
        from lightning_tpauc.serving._evaluating import monitor_options

        options = monitor_options(trained.predictor, options)
    elif outcomes.labels is not None:
        options |= {"task": "multilabel", "labels": outcomes.labels}
    return monitor(outcomes.scores, outcomes.target, **options)


def _log(found: Monitoring, args: argparse.Namespace) -> None:
    from lightning_tpauc.callbacks._outputs import never_fatal
    from lightning_tpauc.run._spec import WandbOptions
    from lightning_tpauc.run._wandb import start_wandb

    logger = start_wandb(WandbOptions(args.project, args.entity), Path.cwd(), "monitor", Path(args.file).stem)
    if logger is not None:
        with never_fatal("log to wandb"):
            found.log(logger.experiment)
        logger.close(0, advise=not args.json)


def _as_json(found: Monitoring) -> str:
    limits = found.to_frame()
    alarm = found.alarm and found.alarm._asdict()
    return json.dumps(
        {"alarm": alarm, "limits": json.loads(limits.to_json(orient="records")), "unwatched": found.unwatched}
    )


def run(command: str, arguments: Sequence[str]) -> None:
    """Print whether a limit has been broken, and say so in the exit status too."""
    args = _parser().parse_args(arguments)
    if args.plot:
        from lightning_tpauc.reporting._figures import format_of_picture

        format_of_picture(args.plot)
        check_output(args.plot, command)
    trained = _open_run(args)
    outcomes = read_outcomes_file(args, trained)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*can be estimated")  # which is printed as the result
        found = _monitored(args, trained, outcomes)
    print(_as_json(found) if args.json else found.in_words(outcomes.name_of))
    if args.plot:
        from lightning_tpauc.reporting._figures import save_figure
        from lightning_tpauc.reporting._service_figures import evidence_figure

        save_figure(evidence_figure(found), args.plot, command)
    if args.project:
        _log(found, args)
    if found.alarm or found.unwatched:
        raise SystemExit(ALARM if found.alarm else UNWATCHED)
