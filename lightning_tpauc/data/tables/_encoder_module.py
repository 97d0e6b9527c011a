"""The columns' rules as an export takes them: their arithmetic as a module, and their spellings as plain data."""

import re

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tpauc._types import Options
from lightning_tpauc.data.tables._cells import CLEAN, FLAG_WORDS, Step, gap_step, lookups_of
from lightning_tpauc.data.tables._dates import ANY_MOMENT
from lightning_tpauc.data.tables._encoder import (
    IN_SECONDS,
    KNOTS,
    ColumnRule,
    Columns,
    by_kind,
    feature_kinds,
    takes_flags,
)

_MOST_CELLS, _CHUNK = 2_000_000_000, 1 << 17

_MOST_DEVIATIONS = 1e6  # from the centre, so that any finite value has a finite score in float32
_DAY, _TIME, _ZONE = r"\d{4}-\d\d-\d\d", r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?", r"(Z|[-+]\d\d:?\d\d)"
_NO_TIME = ["replace", "^NaT$", ""]
_DATE_PATTERNS = {
    "date": _DAY,
    "time without a zone": f"{_DAY}({_TIME})?",
    "time with a zone": _DAY + _TIME + _ZONE,
    ANY_MOMENT: f"{_DAY}({_TIME}{_ZONE}?)?",
}


def _padded(rows: list[list[float]]) -> Tensor:
    return torch.from_numpy(np.array([row + row[-1:] * (KNOTS - len(row)) for row in rows]).reshape(-1))


class EncoderModule(nn.Module):
    """Gives the features from float64 numbers, NaN where missing, and each category's place or -1.

    It takes the numbers and then the categories, and only those of the two that the table has.
    """

    def __init__(self, rules: list[ColumnRule]) -> None:
        super().__init__()
        self.rules, (numeric, categorical) = rules, by_kind(rules, rules)
        self.columns = {"numbers": [rule["name"] for rule in numeric], "categories": [r["name"] for r in categorical]}
        self.ranked, self.coded = any("knots" in rule for rule in numeric), any("coded" in rule for rule in categorical)
        self.cyclic = any("cycle" in rule for rule in numeric)
        # An empty buffer would break `torch.export`'s file.
        for name in ("filler", "centre", "spread", "cycle") if numeric else ():
            self.register_buffer(name, torch.tensor([rule.get(name, 0) for rule in numeric], dtype=torch.float64))
        if numeric and not self.ranked:
            self.register_buffer(
                "limit", torch.tensor([rule.get("limit", _MOST_DEVIATIONS) for rule in numeric]).double()
            )
        if self.ranked:
            self.register_buffer("knots", _padded([rule["knots"] for rule in numeric]))
            self.register_buffer("scores", _padded([rule["scores"] for rule in numeric]))
        widths = [len(feature_kinds(rule)) for rule in categorical]
        if sum(widths):
            self.register_buffer("owner", torch.from_numpy(np.repeat(np.arange(len(widths)), widths)))
            self.register_buffer("code", torch.tensor([code for width in widths for code in range(width)]))
        # `forward` makes the scaled numbers, then all their flags and then the categories, and this puts them in order.
        order: list[int] = []
        numbers, codes = iter(range(len(numeric))), iter(range(2 * len(numeric), 2 * len(numeric) + sum(widths)))
        for rule in rules:
            if "categories" in rule:
                order += [next(codes) for _ in feature_kinds(rule)]
            else:
                place = next(numbers)
                order += [place, place + len(numeric)] if rule["flag_missing"] else [place]
        self.register_buffer("order", torch.tensor(order))
        self.width = len(order)

    def _normal_scores(self, values: Tensor, knots: Tensor, scores: Tensor) -> Tensor:
        """Interpolate between each column's knots. The search is written out, since ONNX has none."""

        def at(table: Tensor, places: Tensor) -> Tensor:  # which is several times quicker than indexing
            return table.index_select(0, places.flatten()).view_as(values)

        below = (KNOTS * torch.arange(len(self.columns["numbers"]))).expand_as(values)
        for power in reversed(range(KNOTS.bit_length() - 1)):
            below = torch.where(at(knots, (tried := below + 2**power)) < values, tried, below)
        above = below + (below % KNOTS < KNOTS - 1)
        low, first = at(knots, below), at(scores, below)
        gap = at(knots, above) - low
        share = ((values - low) / torch.where(gap > 0, gap, 1.0)).clamp(0, 1)
        return first + share * (at(scores, above) - first)

    def forward(self, *inputs: Tensor) -> Tensor:
        parts, stored = [], dict(self.named_buffers())
        if self.columns["numbers"]:
            values, missing, cycle = inputs[0], inputs[0].isnan(), stored["cycle"]
            if self.cyclic:
                values = values - cycle * (values / cycle.clamp_min(1)).floor()
            values = torch.where(missing, stored["filler"], values)
            if self.ranked:
                scaled = self._normal_scores(values, stored["knots"], stored["scores"])
            else:  # a column that was constant in training has untrained weights, so it stays 0
                scaled = torch.where(stored["spread"] > 0, (values - stored["centre"]) / stored["spread"], 0.0)
                scaled = scaled.minimum(stored["limit"]).maximum(-stored["limit"])
            parts += [scaled.float(), missing.float()]
        if "owner" in stored:
            codes = inputs[-1]
            parts.append(
                (codes + 1 if self.coded else codes.index_select(1, stored["owner"]) == stored["code"]).float()
            )
        return torch.cat(parts, 1).index_select(1, stored["order"])

    def encode(self, columns: Columns, origin: object) -> Tensor:
        """Return the float32 features of a whole table, a few rows at a time."""
        rows, width = len(columns.numbers), self.width
        if rows * width > _MOST_CELLS:
            raise ValueError(
                f"{origin} makes {rows:,} rows of {width:,} features, over the limit of {_MOST_CELLS:,} numbers. Use "
                "the preset `tabular`, or list columns that have many categories under `exclude`."
            )
        if not width:  # the table has only text
            return torch.empty(rows, 0)
        features, step = torch.empty(rows, width, dtype=torch.float32), max(1, _CHUNK // width)
        given = [torch.from_numpy(part) for part in columns if part.shape[1]]
        for start in range(0, rows, step):
            features[start : start + step] = self(*(part[start : start + step].contiguous() for part in given))
        return features


def _number_reading(rule: ColumnRule, decimal: str | None) -> tuple[str, list[Step], str]:
    """Return the unit, the steps, and the pattern of the spellings that have one meaning in any file."""
    if "day_first" in rule:
        if rule["type"] == "date":
            steps = [["replace", f"{_TIME}{_ZONE}?$", ""], ["replace", r"^(\d{4}-\d\d)$", r"\1-01"]]
        else:
            steps = []
        return "days since 1970", [_NO_TIME, *steps], _DATE_PATTERNS[rule["type"]]
    if rule["type"] in IN_SECONDS:
        steps = [_NO_TIME, ["replace", r"^(-?\d+:\d\d)$", r"\1:00"]]
        return "seconds", steps, r"-?\d+ days?|(-?\d+ days?,? \+?|-)?\d+:[0-5]\d:[0-5]\d(\.\d+)?"
    steps = [["casefold"], ["replace", "−", "-"], ["replace", r"\s*%$", "e-2"]]
    if "currency" in rule:
        steps.append(["replace", rf"\s*{re.escape(rule['currency'])}\s*", ""])
    if "currency" in rule and decimal != ",":
        steps.append(["replace", r"(?<=\d),(?=\d{3}(,\d{3})*(\.\d*)?$)", ""])
    if takes_flags(rule):
        steps += [["replace", f"^({'|'.join(words)})$", words[0]] for words in FLAG_WORDS]
    not_thousands = r"(?![-+]?[1-9][0-9]{0,2}\.[0-9]{3}(e|$))" * (decimal == ",")
    return "number", steps, not_thousands + r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?"


def reading_of(rule: ColumnRule, decimal: str | None) -> Options:
    """Describe one column of a table that had a decimal mark. docs/reference/outputs.md says how to use it."""
    if "categories" in rule:
        unknown = None if rule["type"] == "flag" else -1
        return {"type": rule["type"], "lookups": lookups_of(rule), "unknown": unknown}
    unit, steps, pattern = _number_reading(rule, decimal)
    return {"type": rule["type"], "steps": [*CLEAN, gap_step(), *steps], "pattern": pattern, "unit": unit}
