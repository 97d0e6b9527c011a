"""``lightning-tpauc monitor``, and the table of outcomes that it reads."""

import argparse
import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc._outputs import check_output
from lightning_tpauc.cli._arguments import Parser, file_options, number, number_or_each
from lightning_tpauc.data._targets import Labelling, listed_labels, read_labels
from lightning_tpauc.data.tables._dates import read_times
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import RawTable
from lightning_tpauc.evaluation._evaluate import labels_named_in
from lightning_tpauc.evaluation._monitor import monitor
from lightning_tpauc.evaluation._monitoring import Monitoring
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.functional._labels import column_name

ALARM, UNWATCHED = 3, 4  # exit statuses. A mistake has 2, and Python gives 1 to a crash.


class Outcomes(NamedTuple):
    """The cases in their order of arrival, with a column for each label. ``name_of`` points a user to one."""

    scores: np.ndarray
    target: np.ndarray
    labels: list[str] | None
    groups: np.ndarray | None
    name_of: Callable[[int], str]


def _columns_of_predict(table: RawTable, stem: str, trained: Any) -> list[str]:
    """Return the names of the columns that ``predict`` writes, if the table has them all."""
    names = [column_name(stem, label) for label in trained.predictor.decisions]
    if all(table.lookup(name) is not None for name in names):
        return names
    return []


def _in_order_of(labels: list[str] | None, columns: list[str] | None, stem: str) -> Any:
    """Columns that are named after the labels go by those names, and any others by position."""
    for named in (labels or [], [column_name(stem, label) for label in labels or ()]):
        if columns and sorted(named) == sorted(columns):
            return named
    return columns


def _scores(args: argparse.Namespace, table: RawTable, trained: Any, features: list[str], labels: Any) -> np.ndarray:
    names = _in_order_of(labels, args.score, "score")
    if names is None:
        names = _columns_of_predict(table, "score", trained)
        if not names or set(names) & set(features):  # a feature may have that name too
            reading = trained.predictor.read(args.file)
            return trained.predictor.scores_of(reading)
    return np.stack([table.scores(table.find(name)) for name in names], 1)


def _target(args: argparse.Namespace, table: RawTable, trained: Any) -> tuple[np.ndarray, list[Any]]:
    """Return the outcomes and their columns. They are read as in training, unless the command says how."""
    names, codes = args.label, (args.positive, args.negative, args.unmeasured)
    if trained is not None:
        from lightning_tpauc.data._provenance import outcome_columns, read_outcomes

        state, written = trained.predictor.data, _columns_of_predict(table, "label", trained)
        own = outcome_columns(state)
        is_of_predict = bool(written) and table.lookup("id") == 0 and _columns_of_predict(table, "score", trained)
        has_own = bool(own) and all(table.lookup(name) is not None and not str(name).isdecimal() for name in own)
        names = _in_order_of(trained.predictor.regions.names, names, "label")
        names = names or (written if is_of_predict and not has_own else own)
        if not names:
            raise ValueError("The run's labels did not come from a table. Name the column of outcomes with --label.")
        if not any(codes) and not (is_of_predict and names == written):
            return read_outcomes(table, list(map(table.find, names)), state), names
    columns, labelling = list(map(table.find, names)), Labelling(args.positive, None, args.negative, args.unmeasured)
    return read_labels(table, columns, listed_labels(table, columns, are_many=True), labelling), names


def _groups(args: argparse.Namespace, table: RawTable, of_the_run: list[Any]) -> np.ndarray | None:
    present = [name for name in of_the_run if name is not None and table.lookup(name) is not None]
    if args.group is None:
        column = next(iter(present), None)
    else:
        column = args.group
    if column is None:
        return None
    return table.groups(column)


def read_outcomes_file(args: argparse.Namespace, trained: Any) -> Outcomes:
    """Read the cases, and let the ``trained`` run score them if they have no scores."""
    features: list[str] = []
    group_columns, of_predict = [], []
    if trained is not None:
        features, group = trained.predictor.inputs.columns_read()
        if trained.predictor.grouped:
            group_columns = [group, "group"]
        else:
            group_columns = []
        # These tell the header of such a file from its rows, whose reasons are the features' names.
        stems, own_labels = ("label", "score", "flagged"), trained.predictor.decisions
        of_predict = ["id", *(column_name(stem, label) for stem in stems for label in own_labels)]
    wanted = [name for name in (*(args.label or ()), *(args.score or ()), args.time, args.group) if name]
    table = read_table(args.file, wanted + features + of_predict, **file_options(args))
    target, names = _target(args, table, trained)
    if len(names) > 1:
        labels = labels_named_in(table.name(table.find(name)) for name in names)
    else:
        labels = None
    scores = _scores(args, table, trained, features, labels if trained is None else trained.predictor.regions.names)
    groups = _groups(args, table, group_columns)
    if scores.shape != target.shape:
        raise ValueError(f"There are {scores.shape[1]} scores for {target.shape[1]} labels. Give one --score for each.")
    order = np.arange(len(scores))
    if args.time is not None:
        day_first = args.day_first and args.day_first == "true"
        order = read_times(table, table.find(args.time), day_first).argsort(kind="stable")

    def name_of(place: int) -> str:
        where = f"{table.row_word} {table.lines[order[place]]:,}"
        if args.time is None:
            return where
        return f"{printable(table.cell(table.find(args.time), order[place]))} ({where})"

    return Outcomes(scores[order], target[order], labels, None if groups is None else groups[order], name_of)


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
        from lightning_tpauc.reporting._figures import evidence_figure, save_figure

        save_figure(evidence_figure(found), args.plot, command)
    if args.project:
        _log(found, args)
    if found.alarm or found.unwatched:
        raise SystemExit(ALARM if found.alarm else UNWATCHED)
