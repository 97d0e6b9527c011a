"""A linear or additive model as a table of points, in the user's own columns and units."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.data.tables._encoder import ColumnRule, Columns, feature_kinds, title_of
from lightning_tpauc.functional._labels import column_name
from lightning_tpauc.models._fitted import Additive, Pieces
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


def _bends(rule: ColumnRule, feature: int, all_pieces: list[Pieces]) -> tuple[np.ndarray, bool]:
    """Return the values at which a number's curve bends, and whether it goes on rising or falling beyond them."""
    ends: list[float] = []
    is_endless = False
    for columns, starts, slopes, _, highs in all_pieces:
        ramps = (columns == feature) & highs.isfinite()
        ends += [*starts[ramps].tolist(), *(starts + 1 / slopes)[ramps].tolist()]
        is_endless |= bool(((columns == feature) & ~ramps).any())
    if "knots" in rule:  # a normal score, which bends by itself and has ends
        return np.union1d(np.interp(ends, rule["scores"], rule["knots"]), rule["knots"]), False
    # Rounding gives back the values as the table had them.
    digits = 5 - int(np.floor(np.log10(rule["spread"] or 1)))
    return np.unique((rule["centre"] + rule["spread"] * np.array(ends)).round(digits)) + 0.0, is_endless  # and no -0


def _probes(rules: list[ColumnRule], all_pieces: list[Pieces]) -> list[_Probe]:
    probes, feature = [], 0
    for place, rule in enumerate(rules):
        if "categories" in rule:
            probes += [_Probe(place, "category", name, code) for code, name in enumerate(rule["categories"])]
        else:
            bends, is_endless = _bends(rule, feature, all_pieces)
            probes += [_Probe(place, "at", value, value) for value in bends.tolist()]
            if is_endless:
                probes.append(_Probe(place, "per unit above", rule["filler"], np.nan))
            if rule["flag_missing"]:
                probes.append(_Probe(place, "missing", "", np.nan))
        feature += len(feature_kinds(rule))
    return probes


def _scores(predictor: Predictor, inputs: TableInputs, changes: list[tuple[int, float]]) -> np.ndarray:
    """Score a row of medians and unknown categories with one change at a time, each a rule and its value."""
    cells = np.tile([rule.get("filler", -1.0) for rule in inputs.rules], (len(changes), 1))
    for row, (rule, value) in zip(cells, changes, strict=True):
        row[rule] = value
    is_category = np.array(["categories" in rule for rule in inputs.rules])
    features = inputs.encoder.encode(Columns(cells[:, ~is_category], cells[:, is_category].astype(np.int64)), "points")
    return predictor.scores(features.split(1024))


def _slope(predictor: Predictor, inputs: TableInputs, place: int) -> np.ndarray:
    """Return the points for a unit of a number, beyond its last bend."""
    rule = inputs.rules[place]
    if "cycle" in rule:  # which has no beyond
        near, far = 0.0, 0.999 * rule["cycle"]
    else:
        near, far = (rule["range"][-1] + reach * rule["spread"] for reach in (1, 101))
    at_near, at_far = _scores(predictor, inputs, [(place, near), (place, far)])
    return (at_far - at_near) / (far - near)


def points_table(predictor: Predictor) -> pd.DataFrame:
    """Do what ``Run.points`` describes."""
    inputs = predictor.inputs
    if not has_points(predictor) or not isinstance(inputs, TableInputs):
        raise ValueError("Only a linear or additive model of a table has points. Train one with the preset `additive`.")
    members = [member for member in predictor.model.members if isinstance(member, Additive)]
    probes = _probes(inputs.rules, [member.pieces for member in members if member.pieces is not None])
    unchanged = 0, inputs.rules[0].get("filler", -1.0)
    scores = _scores(predictor, inputs, [unchanged, *((probe.rule, probe.given) for probe in probes)])
    start, points = scores[0], scores[1:] - scores[0]
    slopes = {probe.rule: _slope(predictor, inputs, probe.rule) for probe in probes if probe.kind == "per unit above"}
    for row, probe in zip(points, probes, strict=True):
        if probe.kind == "per unit above":
            row[:] = slopes[probe.rule]
        elif probe.kind == "at" and probe.rule in slopes:
            row -= slopes[probe.rule] * (probe.given - inputs.rules[probe.rule]["filler"])
    rows = [("", "start", ""), *((title_of(inputs.rules[probe.rule]), probe.kind, probe.shown) for probe in probes)]
    by_label = zip(predictor.decisions, np.vstack([start, points]).T, strict=True)
    table = pd.DataFrame(rows, columns=["column", "kind", "value"])
    return table.assign(**{column_name("points", label): own for label, own in by_label})
