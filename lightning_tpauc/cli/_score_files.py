"""Reading the columns that ``score`` is given, from one file or from two that share an id."""

import argparse
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_tpauc._files import FORMULA_STARTS
from lightning_tpauc.cli._arguments import file_options
from lightning_tpauc.data._targets import Labelling, listed_labels, read_labels, refuse_unlabelled
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import RawTable
from lightning_tpauc.evaluation._evaluate import labels_named_in
from lightning_tpauc.functional._units import subgroups_from

_OUR_COLUMNS = re.compile(r"id|fold|time|group|weight|subgroup|(label|score|flagged|probability|reason)(_.+)?")
_GUARDED = tuple(f"'{start}" for start in FORMULA_STARTS)


def _unguarded(names: np.ndarray) -> np.ndarray:
    """Take off the apostrophe by which our own files keep a spreadsheet from running a name as a formula."""
    return np.array([name[1:].strip() if name.startswith(_GUARDED) else name for name in names], dtype=object)


def _ids(table: RawTable, name: str) -> np.ndarray:
    ids = _unguarded(table.text(column := table.find(name)))
    table.refuse_repeats(column, ids, "the files cannot be joined. Keep one row for each id.")
    return ids


def _label_rows(scores: RawTable, labels: RawTable, names: list[str]) -> np.ndarray:
    """Return the row of the labels' file for each row of the scores' file."""
    own, other = _ids(scores, names[0]), _ids(labels, names[-1])
    faults = [
        f"{len(alone):,} in {table.path} are not in the other file, such as {', '.join(map(repr, alone[:3]))}"
        for table, alone in ((scores, sorted({*own} - {*other})), (labels, sorted({*other} - {*own})))
        if alone
    ]
    if faults:
        raise ValueError(f"The ids do not match: {'; '.join(faults)}. Both files need the same ids, spelt alike.")
    rows = {name: row for row, name in enumerate(other)}
    return np.array([rows[name] for name in own])


def _subgroups(table: RawTable, column: int) -> np.ndarray:
    return _unguarded(table.names_in(column, allow_missing=True))


def _target(table: RawTable, args: argparse.Namespace) -> tuple[np.ndarray, list[str] | None]:
    """Return the target, and the labels' names if there are several."""
    columns = list(map(table.find, args.label))
    catalog = listed_labels(table, columns, are_many=len(columns) > 1)
    refuse_unlabelled(table, columns[0], catalog)
    target = read_labels(table, columns, catalog, Labelling(args.positive, None, args.negative, args.unmeasured))
    if len(columns) > 1:
        if not (target == 1).any():
            raise ValueError(
                f"{table.path}: no label is positive. The columns hold {catalog.class_names[:10]}. Name one with "
                "--positive."
            )
        return target, labels_named_in(map(table.name, columns))
    negatives = [catalog.class_names[place] for place in np.unique(np.asarray(catalog.classes)[target == 0])]
    if args.positive and len(negatives) > 1:
        warnings.warn(f"These {len(negatives)} labels all count as negative: {negatives[:20]}.", stacklevel=1)
    return target, None


def _take_roles_of_our_files(table: RawTable, args: argparse.Namespace) -> None:
    """A file of scores that a run wrote names its groups and weights, and says whether its rows shaped the model."""
    names = table.names or [""]
    is_ours = names[0] == "id" and all(_OUR_COLUMNS.fullmatch(name) for name in names)
    args.is_out_of_fold = is_ours and "fold" in names
    for role, column in (("group", "group"), ("weight", "weight"), ("by", ["subgroup"])):
        if is_ours and getattr(args, role) is None and role.replace("by", "subgroup") in names:
            setattr(args, role, column)


def read_columns(args: argparse.Namespace) -> tuple[list[np.ndarray], dict[str, Any]]:
    """Return each column of scores, and the labels, groups, subgroups and weights as ``evaluate`` takes them."""
    if (args.labels is None) != (args.id is None) or len(args.id or ()) > 2:
        raise ValueError("Give --labels FILE together with --id COL, or with --id COL COL if the files name it apart.")
    wanted = [
        name for name in (*args.label, *args.score, *(args.id or ()), args.group, *(args.by or ()), args.weight) if name
    ]
    options = file_options(args)
    scores = labels = read_table(args.file, wanted, **options)
    rows: Any = slice(None)
    if args.labels is not None:
        labels = read_table(args.labels, wanted, **options)
        rows = _label_rows(scores, labels, args.id)
    elif both := set(map(scores.find, args.label)) & set(map(scores.find, args.score)):
        raise ValueError(f"Column {scores.name(min(both))!r} is given as both --label and --score.")
    target, names = _target(labels, args)
    _take_roles_of_our_files(scores, args)

    def optional(name: str | None, read: Callable[[RawTable, int], np.ndarray]) -> np.ndarray | None:
        if name is None:
            return None
        if labels.lookup(name) is None:
            return read(scores, scores.find(name))
        return read(labels, labels.find(name))[rows]

    return [scores.scores(scores.find(name)) for name in args.score], {
        "target": target[rows],
        "labels": names,
        "groups": optional(args.group, lambda table, column: table.text(column, as_labels=True)),
        "by": args.by and subgroups_from(args.by, lambda name: optional(name, _subgroups)),
        "sample_weight": optional(args.weight, RawTable.weights),
    }
