"""Reading the columns that ``score`` is given, from one file or from two that share an id."""

import argparse
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_tpauc._files import FORMULA_STARTS
from lightning_tpauc.cli._arguments import file_options
from lightning_tpauc.data._targets import Labelling, listed_labels, read_labels
from lightning_tpauc.data.tables._cells import tag_key, tags_in
from lightning_tpauc.data.tables._read import read_table
from lightning_tpauc.data.tables._table import RawTable
from lightning_tpauc.evaluation._evaluate import labels_named_in
from lightning_tpauc.functional._labels import checked_names
from lightning_tpauc.functional._pairing import labels_of, places_by_name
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
    own, rows = _ids(scores, names[0]), {name: row for row, name in enumerate(_ids(labels, names[-1]))}
    if alone := [name for name in own if name not in rows]:
        raise ValueError(
            f"The ids do not match: {len(alone):,} in {scores.path} are not in {labels.path}, such as "
            f"{', '.join(map(repr, alone[:3]))}. Each needs a label, under an id that is spelt alike."
        )
    if len(rows) > len(own):
        warnings.warn(f"{len(rows) - len(own):,} ids in {labels.path} have no score, and are left out.", stacklevel=1)
    return np.array([rows[name] for name in own])


def _subgroups(table: RawTable, column: int) -> np.ndarray:
    return _unguarded(table.names_in(column, allow_missing=True))


def _tags_of_scores(table: RawTable, args: argparse.Namespace) -> list[str]:
    """Return the tag that each column of scores is named after."""
    cells = table.values(table.find(args.label[0]))[0]
    tags = list({tag_key(tag): tag for cell in cells for tag in tags_in(cell, args.tag_separator)}.values())
    found = labels_of(args.score, tags)
    if None in found:
        raise ValueError(
            f"The column {args.score[found.index(None)]!r} is named after none of the tags {sorted(tags)[:30]}. Rename "
            "it, or leave it out."
        )
    return checked_names(found)


def _target(table: RawTable, args: argparse.Namespace, tags: list[str] | None) -> tuple[np.ndarray, list[str] | None]:
    """Return the target, and the labels' names if there are several."""
    columns = list(map(table.find, args.label))
    catalog = listed_labels(table, columns, are_many=len(columns) > 1, separator=args.tag_separator)
    labelling = Labelling(args.positive, None, args.negative, args.unmeasured, expected=tags)
    target = read_labels(table, columns, catalog, labelling)
    if tags:
        return target, tags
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
    tags = None
    if args.labels is not None:
        labels = read_table(args.labels, wanted, **options)
    if args.tag_separator is not None:
        tags = _tags_of_scores(labels, args)
    if args.labels is not None:
        labels = labels.taken(_label_rows(scores, labels, args.id))
    elif both := set(map(scores.find, args.label)) & set(map(scores.find, args.score)):
        raise ValueError(f"Column {scores.name(min(both))!r} is given as both --label and --score.")
    target, names = _target(labels, args, tags)
    columns = list(map(scores.find, args.score))
    if names and not tags:
        places = places_by_name(list(map(scores.name, columns)), names, "--score", "score")
        columns = [columns[place] for place in places or range(len(columns))]
    _take_roles_of_our_files(scores, args)

    def optional(name: str | None, read: Callable[[RawTable, int], np.ndarray]) -> np.ndarray | None:
        if name is None:
            return None
        if labels.lookup(name) is None:
            return read(scores, scores.find(name))
        return read(labels, labels.find(name))

    return list(map(scores.scores, columns)), {
        "target": target,
        "ignore_index": None if names else -1,
        "labels": names,
        "groups": optional(args.group, lambda table, column: table.groups(table.name(column), args.group_pattern)),
        "by": args.by and subgroups_from(args.by, lambda name: optional(name, _subgroups)),
        "sample_weight": optional(args.weight, RawTable.weights),
    }
