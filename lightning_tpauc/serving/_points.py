"""A linear or additive model as a table of points, in the user's own columns and units."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.data.tables._encoder import ColumnRule, Columns, feature_kinds, title_of
from lightning_tpauc.functional._labels import column_name
from lightning_tpauc.models._fitted import Additive, Pieces
from lightning_tpauc.serving._explaining import parts_of_a_sum, rows_at_a_time
from lightning_tpauc.serving._predictor import Predictor


class _Probe(NamedTuple):
    """A row of the table, and the value or the code that is put into its rule's column to find its points."""

    rule: int
    kind: str
    shown: Any
    given: float


def has_points(predictor: Predictor) -> bool:
    """Say whether a model is a sum over a table's columns."""
    return predictor.model.is_additive and isinstance(predictor.inputs, TableInputs)


def _ramps(all_pieces: list[Pieces]) -> tuple[dict[int, list[float]], set[int]]:
    """Return where the ramps of each feature start and end, and the features that also have a piece without end."""
    ends, endless = defaultdict[int, list[float]](list), set()
    for columns, starts, slopes, _, highs in all_pieces:
        for column, start, end, high in zip(
            *(each.tolist() for each in (columns, starts, starts + 1 / slopes, highs)), strict=True
        ):
            if math.isfinite(high):
                ends[column] += [start, end]
            else:
                endless.add(column)
    return ends, endless


def _bends(rule: ColumnRule, ends: list[float], is_endless: bool) -> tuple[np.ndarray, bool]:
    """Return the values at which a number's curve bends, and whether it goes on rising or falling beyond them."""
    if "knots" in rule:  # a normal score, which bends by itself and has ends
        return np.union1d(np.interp(ends, rule["scores"], rule["knots"]), rule["knots"]), False
    # Rounding gives back the values as the table had them.
    digits = 5 - int(np.floor(np.log10(rule["spread"] or 1)))
    return np.unique((rule["centre"] + rule["spread"] * np.array(ends)).round(digits)) + 0.0, is_endless  # and no -0


def _probes(rules: list[ColumnRule], all_pieces: list[Pieces]) -> list[_Probe]:
    probes, feature, (ends, endless) = [], 0, _ramps(all_pieces)
    for place, rule in enumerate(rules):
        if "categories" in rule:
            probes += [_Probe(place, "category", name, code) for code, name in enumerate(rule["categories"])]
        else:
            bends, is_endless = _bends(rule, ends[feature], feature in endless)
            probes += [_Probe(place, "at", value, value) for value in bends.tolist()]
            if is_endless:
                probes.append(_Probe(place, "per unit above", rule["filler"], np.nan))
            if rule["flag_missing"]:
                probes.append(_Probe(place, "missing", "", np.nan))
        feature += len(feature_kinds(rule))
    return probes


def _features(inputs: TableInputs, cells: np.ndarray) -> Tensor:
    is_category = np.array(["categories" in rule for rule in inputs.rules])
    return inputs.encoder.encode(Columns(cells[:, ~is_category], cells[:, is_category].astype(np.int64)), "points")


def _points(
    predictor: Predictor, inputs: TableInputs, start: np.ndarray, changes: list[tuple[int, float]]
) -> np.ndarray:
    """Return what each change, a rule and its value, adds to ``start``. One row tries a change of every rule."""
    rules, values = np.array([rule for rule, _ in changes], np.int64), np.array([value for _, value in changes])
    rows = np.arange(len(rules)) - rules.searchsorted(rules)
    owners = torch.tensor([place for place, rule in enumerate(inputs.rules) for _ in feature_kinds(rule)])
    points, step = np.empty((len(rules), len(predictor.decisions))), rows_at_a_time(len(owners))
    for first in range(0, rows.max(initial=-1) + 1, step):
        chosen = (rows >= first) & (rows < first + step)
        cells = np.tile(start, (rows[chosen].max() - first + 1, 1))
        cells[rows[chosen] - first, rules[chosen]] = values[chosen]
        parts = parts_of_a_sum(predictor.model, _features(inputs, cells), _features(inputs, start), owners, start.size)
        points[chosen] = parts.numpy()[rows[chosen] - first, :, rules[chosen]]
    return points


def _far_apart(rule: ColumnRule) -> tuple[float, float]:
    """Return two values beyond a number's last bend."""
    if "cycle" in rule:  # which has no beyond
        return 0.0, 0.999 * rule["cycle"]
    return rule["range"][-1] + rule["spread"], rule["range"][-1] + 101 * rule["spread"]


def points_table(predictor: Predictor) -> pd.DataFrame:
    """Do what ``Run.points`` describes."""
    inputs = predictor.inputs
    if not has_points(predictor) or not isinstance(inputs, TableInputs):
        raise ValueError("Only a linear or additive model of a table has points. Train one with the preset `additive`.")
    members = [member for member in predictor.model.members if isinstance(member, Additive)]
    probes = _probes(inputs.rules, [member.pieces for member in members if member.pieces is not None])
    medians = np.array([[rule.get("filler", -1.0) for rule in inputs.rules]])  # and unknown categories
    start = predictor.scores([_features(inputs, medians)])[0]
    points = _points(predictor, inputs, medians, [(probe.rule, probe.given) for probe in probes])
    ends = {probe.rule: _far_apart(inputs.rules[probe.rule]) for probe in probes if probe.kind == "per unit above"}
    at_ends = _points(predictor, inputs, medians, [(rule, end) for rule, pair in ends.items() for end in pair])
    rises = zip(ends.items(), at_ends[1::2] - at_ends[::2], strict=True)
    slopes = {rule: rise / (far - near) for (rule, (near, far)), rise in rises}
    for row, probe in zip(points, probes, strict=True):
        if probe.kind == "per unit above":
            row[:] = slopes[probe.rule]
        elif probe.kind == "at" and probe.rule in slopes:
            row -= slopes[probe.rule] * (probe.given - inputs.rules[probe.rule]["filler"])
    rows = [("", "start", ""), *((title_of(inputs.rules[probe.rule]), probe.kind, probe.shown) for probe in probes)]
    by_label = zip(predictor.decisions, np.vstack([start, points]).T, strict=True)
    table = pd.DataFrame(rows, columns=["column", "kind", "value"])
    return table.assign(**{column_name("points", label): own for label, own in by_label})
