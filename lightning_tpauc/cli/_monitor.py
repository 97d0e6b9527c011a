"""``lightning-tpauc monitor``, and the table of outcomes that it reads."""

import argparse
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc._files import decode
from lightning_tpauc._outputs import check_output
from lightning_tpauc._types import Options
from lightning_tpauc.cli._arguments import Parser, file_options, number, number_or_each
from lightning_tpauc.cli._results import print_json
from lightning_tpauc.data._targets import Labelling, listed_labels, read_labels
from lightning_tpauc.data.tables._cells import FLAG_NUMBERS
from lightning_tpauc.data.tables._dates import arrival_times
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import RawTable
from lightning_tpauc.evaluation._evaluate import labels_named_in
from lightning_tpauc.evaluation._guarantee import standing_of
from lightning_tpauc.evaluation._monitor import monitor
from lightning_tpauc.evaluation._monitoring import Monitoring
from lightning_tpauc.evaluation._words import printable, rule_text
from lightning_tpauc.functional._labels import UNNAMED, column_name, for_each_label, one_or_each
from lightning_tpauc.functional._pairing import places_by_name
from lightning_tpauc.functional._units import subgroups_from

ALARM, UNWATCHED = 3, 4  # exit statuses. A mistake has 2, and Python gives 1 to a crash.


_OF_A_CERTIFICATE = ("threshold", "min_tpr", "max_fpr")
_NONE = "null"  # in place of a column, where the cases have none of the run's


class Outcomes(NamedTuple):
    """A table's cases, with a column for each label.

    Attributes:
        origin: Where the scores are from, in words.
        of_rows: The options of ``monitor`` that have a value for each case.
        reading: The run's, if it has scored the table.
    """

    table: RawTable
    scores: np.ndarray
    target: np.ndarray
    labels: list[str] | None
    origin: str
    of_rows: Options
    reading: Any


def _columns_of_predict(table: RawTable, stem: str, trained: Any) -> list[str]:
    """Return the names of the columns that ``predict`` writes, if the table has them all."""
    names = [column_name(stem, label) for label in trained.predictor.decisions]
    if all(table.lookup(name) is not None for name in names):
        return names
    return []


def _in_order_of(labels: list[str] | None, columns: list[str] | None, stem: str) -> Any:
    """Columns that are named after the labels go by those names, and any others by position."""
    places = labels and columns and places_by_name(columns, labels, f"--{stem}", stem)
    if not columns or not places or len(places) != len(columns):
        return columns
    return [columns[place] for place in places]


def _is_of_predict(table: RawTable, trained: Any) -> bool:
    """Say whether a table has the ids and the scores as ``predict`` writes them, beside its labels or its flags."""
    has_more = _columns_of_predict(table, "label", trained) or _columns_of_predict(table, "flagged", trained)
    return table.lookup("id") is not None and bool(_columns_of_predict(table, "score", trained) and has_more)


def _scores(args: argparse.Namespace, table: RawTable, trained: Any, labels: Any) -> tuple[np.ndarray, str, Any]:
    """Return the scores, their origin in words, and the run's reading. A column must surely be the run's."""
    names = _in_order_of(labels, args.score, "score")
    if names is None:
        features = trained.predictor.inputs.columns_read()[0]
        has_inputs = bool(features) and (
            table.names is None or all(table.lookup(name) is not None for name in features)
        )
        if has_inputs or not _columns_of_predict(table, "score", trained):
            reading = trained.predictor.read(args.file)
            return trained.predictor.scores_of(reading), "the run's own, of the file's inputs", reading
        if not _is_of_predict(table, trained):
            raise ValueError(
                f"{table.path} lacks the run's inputs, and `predict` did not write it, so its scores may be anyone's. "
                "If they are the run's, name their column with --score."
            )
        names = _columns_of_predict(table, "score", trained)
    origin = f"the column {', '.join(map(repr, names))}"
    return np.stack([table.scores(table.find(name)) for name in names], 1), origin, None


def _target(args: argparse.Namespace, table: RawTable, trained: Any) -> tuple[np.ndarray, list[Any]]:
    """Return the outcomes and their columns. They are read as in training, unless the command says how."""
    names, codes = args.label, (args.positive, args.negative, args.unmeasured)
    if trained is not None:
        from lightning_tpauc.data._provenance import outcome_columns, read_outcomes

        state, written = trained.predictor.data, _columns_of_predict(table, "label", trained)
        own = outcome_columns(state)
        is_of_predict = bool(written) and _is_of_predict(table, trained)
        has_own = bool(own) and all(table.lookup(name) is not None and not str(name).isdecimal() for name in own)
        names = _in_order_of(trained.predictor.regions.names, names, "label")
        names = names or (written if is_of_predict and not has_own else own)
        if args.label is None and all(table.lookup(name) is None for name in names):
            return np.full((len(table.lines), len(trained.predictor.decisions)), np.nan), []
        if not any(codes) and not (is_of_predict and names == written):
            return read_outcomes(table, list(map(table.find, names)), state), names
    columns, labelling = list(map(table.find, names)), Labelling(args.positive, None, args.negative, args.unmeasured)
    return read_labels(table, columns, listed_labels(table, columns, are_many=True), labelling), names


def _columns_of_roles(args: argparse.Namespace, trained: Any) -> dict[str, Any]:
    """Return the columns that are given as --time, --group and --by, or else the run's."""
    roles = {"time": args.time, "group": args.group, "by": args.by}
    if trained is not None:
        predictor = trained.predictor
        is_grouped, by = predictor.grouped or predictor.evaluation.aggregate, predictor.evaluation.by
        inherited = {"time": predictor.inputs.option("time"), "by": "subgroup" if predictor.has_subgroups else by}
        if is_grouped:
            column = predictor.inputs.columns_read()[1]
            inherited["group"] = "group" if column is None else column
        roles = {role: inherited.get(role) if given is None else given for role, given in roles.items()}
    return {
        role: np.atleast_1d(np.array(given, object)).tolist()
        for role, given in roles.items()
        if given not in (None, _NONE, [_NONE])
    }


def _of_rows(args: argparse.Namespace, table: RawTable, roles: dict[str, Any], trained: Any) -> Options:
    """Read the times, the groups, the subgroups and the audits."""
    for role, names in roles.items():
        if getattr(args, role) is None and None in map(table.lookup, names):
            roles[role] = [role.replace("by", "subgroup")]  # as `predict` writes it
            if table.lookup(roles[role][0]) is None:
                raise ValueError(
                    f"The run has the `{role}` {names[0]!r}, and {table.path} has no such column. Add it, or name "
                    f"another with --{role}. Only if the cases really have none, give --{role} {_NONE}."
                )
    options: Options = {"audit_rate": args.audit_rate}
    if "time" in roles:
        day_first = (
            args.day_first == "true" if args.day_first else trained and trained.predictor.inputs.option("day_first")
        )
        options["time"] = arrival_times(table, table.find(roles["time"][0]), day_first)
    if "group" in roles:
        is_own = trained is not None and roles["group"][0] == trained.predictor.inputs.columns_read()[1]
        pattern = trained.predictor.inputs.option("group_pattern") if is_own else None
        options["groups"] = table.groups(
            roles["group"][0], None if pattern and _is_of_predict(table, trained) else pattern
        )
    if "by" in roles:
        options["by"] = subgroups_from(roles["by"], table.subgroups)
    if isinstance(args.audit_rate, str):
        options["audit_rate"] = table.numbers(table.find(args.audit_rate), allow_missing=True)
    if args.audited is not None:
        drawn = table.numbers(table.find(args.audited), allow_missing=True, words=FLAG_NUMBERS)
        options["audited"] = np.nan_to_num(drawn)
    return options


def read_outcomes_file(args: argparse.Namespace, trained: Any) -> Outcomes:
    """Read the cases, and let the ``trained`` run score them if they have its inputs."""
    roles = _columns_of_roles(args, trained)
    wanted = [*(args.label or ()), *(args.score or ()), *(name for names in roles.values() for name in names)]
    if trained is not None:
        # These tell the header of such a file from its rows, whose reasons are the features' names.
        stems, own_labels = ("label", "score", "flagged"), trained.predictor.decisions
        wanted += ["id", *(column_name(stem, label) for stem in stems for label in own_labels)]
        wanted += trained.predictor.inputs.columns_read()[0]
    table = read_table(args.file, wanted, **file_options(args))
    target, names = _target(args, table, trained)
    labels = None
    if trained is not None:
        labels = trained.predictor.regions.names
    elif len(names) > 1:
        labels = labels_named_in(table.name(table.find(name)) for name in names)
    scores, origin, reading = _scores(args, table, trained, labels)
    if scores.shape != target.shape:
        raise ValueError(f"There are {scores.shape[1]} scores for {target.shape[1]} labels. Give one --score for each.")
    return Outcomes(table, scores, target, labels, origin, _of_rows(args, table, roles, trained), reading)


def _take_certificate(args: argparse.Namespace) -> str:
    """Fill in the options that the JSON of an export or of ``score`` holds. Return its verdict in one word."""
    path = Path(args.certificate)
    try:
        stored = json.loads(decode(path.read_bytes(), path))
        if not {"threshold", "labels"} & stored.keys():  # that of `score` holds each model under its column
            name = args.score[0] if args.score and len(stored) > 1 else ", ".join(stored)
            stored, args.score = stored[name], args.score or [name]
        labels = stored.get("labels", {UNNAMED: stored})
        if isinstance(labels, list):
            labels = {each["name"]: each for each in labels}
        for label, each in labels.items():
            labels[label] = each | each["guarantee"] if isinstance(each.get("guarantee"), dict) else each
        found = {
            name: one_or_each({label: each[name] for label, each in labels.items()})
            for name in _OF_A_CERTIFICATE
            if getattr(args, name) is None
        }
    except (json.JSONDecodeError, AttributeError, LookupError, TypeError):
        raise ValueError(
            f"{path} is not the JSON of an export or of `score --json`, with a threshold and its limits. If it has "
            "several models, choose one with --score."
        ) from None
    first = next(iter(labels.values()))
    if found.get("threshold", 0) is None:
        raise ValueError(f"{path} has no threshold, so there is nothing to watch. Give one with --threshold.")
    vars(args).update(found, confidence=args.confidence or first.get("confidence"))
    args.aggregate = stored.get("aggregate") or first.get("aggregate")
    return "certified" if all(each.get("certified") for each in labels.values()) else "not certified"


def _rate_or_column(text: str) -> float | str:
    if text[:1].isdigit() or text.startswith((".", "-")):
        return number(text)
    return text


def _parser() -> argparse.ArgumentParser:
    parser = Parser("monitor")
    parser.epilog = (
        f"It exits with {ALARM} after an alarm, with {UNWATCHED} if a limit is not watched, and else with 0."
    )
    add = parser.add_argument
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "COL"}
    add("file", help="a table of all cases so far; an empty outcome is not known yet")
    add("--ckpt_path", help="the run's folder or checkpoint, which knows the threshold, the limits and the columns")
    add("--certificate", metavar="JSON", help="in place of a run: the JSON of an export, or of `score --json`")
    parser.set_defaults(aggregate=None)
    parser.add_model_options()
    add("--label", help="the column of outcomes, or one for each label (default: the run's)", **many)
    add("--score", help="the column of scores, or one for each label (default: the run scores the cases)", **many)
    add("--threshold", type=number_or_each, help="the score from which a case is flagged (default: the run's)")
    parser.add_region(for_labels=True, required=())
    for name, words in (("positive", "is positive"), ("negative", "is negative"), ("unmeasured", "is not known")):
        add(f"--{name}", default=[], action="append", metavar="LABEL", help=f"an outcome that {words}")
    add("--time", metavar="COL", help="a column of dates or numbers (default: the run's, or else the rows' order)")
    add("--group", metavar="COL", help="a column, such as the account, whose rows at one time count once")
    add("--by", help="columns of subgroups, such as the site, that are each watched", **many)
    add("--audit_rate", type=_rate_or_column, help="the chance of an outcome for a case without a flag, or its column")
    add("--audited", metavar="COL", help="a column that says whether each case was drawn for the audit")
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
            raise ValueError(f"Give --ckpt_path or --certificate, or else add {', '.join(missing)}.")
        return None
    from lightning_tpauc.run._run import Run, configured_model

    return Run.load(args.ckpt_path, deploy=args.deploy, model=configured_model(args.ckpt_path, args.model))


def _options(args: argparse.Namespace, trained: Any, outcomes: Outcomes) -> Options:
    options = {name: getattr(args, name) for name in (*_OF_A_CERTIFICATE, "confidence", "aggregate")} | outcomes.of_rows
    options = {name: value for name, value in options.items() if value is not None}
    if trained is not None:
        from lightning_tpauc.serving._evaluating import monitor_options

        options = monitor_options(trained.predictor, options)
    elif outcomes.labels is not None:
        options |= {"task": "multilabel", "labels": outcomes.labels}
    return options


def _log(found: Monitoring, args: argparse.Namespace) -> None:
    from lightning_tpauc.callbacks._outputs import never_fatal
    from lightning_tpauc.run._spec import WandbOptions
    from lightning_tpauc.run._wandb import start_wandb

    logger = start_wandb(WandbOptions(args.project, args.entity), Path.cwd(), "monitor", Path(args.file).stem)
    if logger is not None:
        with never_fatal("log to wandb"):
            found.log(logger.experiment)
        logger.close(0, advise=not args.json)


def _drift(outcomes: Outcomes, trained: Any) -> Any:
    """Return how the cases differ from training, if none has an outcome yet."""
    if trained is None or not np.isnan(outcomes.target).all():
        return None
    from lightning_tpauc.data.inputs._base import Reading
    from lightning_tpauc.serving._predicting import drift_of

    reading = outcomes.reading or Reading((), groups=lambda: outcomes.of_rows.get("groups"))
    return drift_of(trained.predictor, reading, outcomes.scores)


def _print_json(found: Monitoring, basis: Options, drift: Any) -> None:
    numbers = {"alarm": found.alarm, "limits": json.loads(found.to_frame().to_json(orient="records"))}
    if drift is not None:
        numbers["drift"] = drift.reset_index().to_dict("records")
    print_json(numbers | {"unwatched": found.unwatched} | basis)


def _print_words(found: Monitoring, basis: Options, outcomes: Outcomes, drift: Any) -> None:
    labels = outcomes.labels or [UNNAMED]
    thresholds = zip(labels, for_each_label("threshold", basis["threshold"], labels), strict=True)
    rules = ", ".join(f"{printable(label)} {rule_text(each)}".strip() for label, each in thresholds if each is not None)
    print(f"Scores: {printable(basis['scores'])}. Flagged: {rules} ({basis['standing']}).")
    table = outcomes.table
    print(found.in_words(None if "time" in outcomes.of_rows else lambda row: f"{table.row_word} {table.lines[row]:,}"))
    if drift is not None:
        from lightning_tpauc.serving._drift import drift_sentences

        changes = drift_sentences(drift)
        print("Unlike training:" if changes else "No change from training is found.", *changes, sep="\n  ")


def run(command: str, arguments: Sequence[str]) -> None:
    """Print whether a limit has been broken, and say so in the exit status too."""
    args = _parser().parse_args(arguments)
    if args.plot:
        from lightning_tpauc.reporting._figures import format_of_picture

        format_of_picture(args.plot)
        check_output(args.plot, command)
    if args.certificate and args.ckpt_path:
        raise ValueError("Give either --ckpt_path or --certificate.")
    standing = "as given" if args.threshold is not None else None
    if args.certificate:
        verdict = _take_certificate(args)
        standing = standing or f"{verdict} in {args.certificate}"
    trained = _open_run(args)
    outcomes = read_outcomes_file(args, trained)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(can be estimated|not be seen|has no threshold)")  # which is printed
        options = _options(args, trained, outcomes)
        found = monitor(outcomes.scores, outcomes.target, **options)
    basis = {"scores": outcomes.origin, "threshold": options["threshold"]}
    basis["standing"] = standing or standing_of(trained.predictor.guarantees)
    if args.json:
        _print_json(found, basis, _drift(outcomes, trained))
    else:
        _print_words(found, basis, outcomes, _drift(outcomes, trained))
    if args.plot:
        from lightning_tpauc.reporting._figures import evidence_figure, save_figure

        save_figure(evidence_figure(found), args.plot, command)
    if args.project:
        _log(found, args)
    if found.alarm or found.unwatched:
        raise SystemExit(ALARM if found.alarm else UNWATCHED)
