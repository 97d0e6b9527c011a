"""Turning a table's columns into features, with statistics of the training rows alone."""

import warnings
from typing import Any

import numpy as np

from lightning_tpauc.data.tables._table import RawTable

ColumnRule = dict[str, Any]  # plain types only, so that a checkpoint loads with weights_only=True

_MOST_CATEGORIES = 1000
_MOST_CELLS = 2_000_000_000
_ADVICE = ", or list the column under `categorical` or `exclude`"


def _finite_numbers(table: RawTable, column: int) -> np.ndarray:
    values = table.numbers(column, allow_missing=True, advice=_ADVICE)
    if np.isinf(values).any():
        raise ValueError(f"{table.where(column, int(np.isinf(values).argmax()))}: a feature cannot be infinite.")
    return values


def fit_column(table: RawTable, column: int, rows: np.ndarray, categorical: bool) -> ColumnRule:
    """Return the rule for one column: its categories, or its centre, spread and the filler for missing values."""
    if categorical or not table.is_numeric(column):
        categories = sorted(set(table.text(column, as_labels=True, allow_missing=True)[rows]))
        if len(categories) > _MOST_CATEGORIES or len(categories) > max(50, 0.9 * len(rows)):
            raise ValueError(
                f"{table.path}: column {table.name(column)!r} has {len(categories)} different values in {len(rows)} "
                f"training rows, like an identifier or free text (the limit is {_MOST_CATEGORIES}, and fewer than "
                "the rows). List it under `exclude`, or name it as `id`."
            )
        if len(categories) > max(50, len(rows) / 5):
            warnings.warn(
                f"Column {table.name(column)!r} has {len(categories)} categories in {len(rows)} training rows, as a "
                "date would, so a model can memorise the rows by it. List it under `exclude`, or turn it into numbers.",
                stacklevel=1,
            )
        return {"name": table.name(column), "categories": categories}
    values = _finite_numbers(table, column)[rows]
    present = values[~np.isnan(values)]
    known = present if len(present) else np.zeros(1)
    return {
        "name": table.name(column),
        "filler": float(np.median(known)),
        "centre": float(known.mean()),
        "spread": float(known.std()) if np.ptp(known) else 0.0,
        "flag_missing": len(present) < len(values),
    }


def describe_rule(rule: ColumnRule) -> str:
    """Say how a column is read."""
    return (
        f"{rule['name']} ({len(rule['categories'])} categories)" if "categories" in rule else f"{rule['name']} (number)"
    )


def rule_width(rule: ColumnRule) -> int:
    """Return the number of features that a rule makes."""
    return len(rule["categories"]) if "categories" in rule else 1 + rule["flag_missing"]


def encode(table: RawTable, columns: list[int], rules: list[ColumnRule]) -> np.ndarray:
    """Return float32 features for every row. A category that training never saw sets none of its column's features."""
    shape = len(table.lines), sum(map(rule_width, rules))
    if shape[0] * shape[1] > _MOST_CELLS:
        raise ValueError(
            f"{table.path} makes {shape[0]:,} rows of {shape[1]:,} features, over the limit of {_MOST_CELLS:,} "
            "numbers. List columns that have many categories under `exclude`."
        )
    features, start = np.zeros(shape, dtype=np.float32), 0
    for column, rule in zip(columns, rules, strict=True):
        if "categories" in rule:
            known = {category: place for place, category in enumerate(rule["categories"])}
            places = np.array(
                [known.get(cell, -1) for cell in table.text(column, as_labels=True, allow_missing=True)], int
            )
            if len(places) and (places < 0).all():
                warnings.warn(
                    f"Column {rule['name']!r} has no value that training saw, so it adds nothing to the scores. Spell "
                    f"its values as in training, such as {rule['categories'][-1]!r}.",
                    stacklevel=1,
                )
            features[np.flatnonzero(places >= 0), start + places[places >= 0]] = 1
        else:
            values = _finite_numbers(table, column)
            if rule["spread"]:  # a column that was constant in training has untrained weights, so it stays 0
                features[:, start] = (np.nan_to_num(values, nan=rule["filler"]) - rule["centre"]) / rule["spread"]
            if rule["flag_missing"]:
                features[:, start + 1] = np.isnan(values)
        start += rule_width(rule)
    return features
