"""Reading the table that ``monitor`` is given."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lightning_tpauc.cli._arguments import file_options
from lightning_tpauc.data._targets import Labelling, listed_labels, read_labels
from lightning_tpauc.data.tables._dates import read_times
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import RawTable
from lightning_tpauc.evaluation._evaluate_labels import labels_named_in
from lightning_tpauc.evaluation._words import printable
from lightning_tpauc.functional._labels import column_name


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
    return names if all(table.lookup(name) is not None for name in names) else []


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
    column = next(iter(present), None) if args.group is None else args.group
    return None if column is None else table.groups(column)


def read_outcomes_file(args: argparse.Namespace, trained: Any) -> Outcomes:
    """Read the cases, and let the ``trained`` run score them if they have no scores."""
    features: list[str] = []
    group_columns, of_predict = [], []
    if trained is not None:
        features, group = trained.predictor.inputs.columns_read()
        group_columns = [group, "group"] if trained.predictor.grouped else []
        # These tell the header of such a file from its rows, whose reasons are the features' names.
        stems, own_labels = ("label", "score", "flagged"), trained.predictor.decisions
        of_predict = ["id", *(column_name(stem, label) for stem in stems for label in own_labels)]
    wanted = [name for name in (*(args.label or ()), *(args.score or ()), args.time, args.group) if name]
    table = read_table(args.file, wanted + features + of_predict, **file_options(args))
    target, names = _target(args, table, trained)
    labels = labels_named_in(table.name(table.find(name)) for name in names) if len(names) > 1 else None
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
        return where if args.time is None else f"{printable(table.cell(table.find(args.time), order[place]))} ({where})"

    return Outcomes(scores[order], target[order], labels, None if groups is None else groups[order], name_of)
