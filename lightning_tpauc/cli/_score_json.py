"""What ``score --json`` prints."""

import json
import math
import re
from dataclasses import asdict
from typing import Any

from lightning_tpauc.evaluation._evaluation import Evaluation
from lightning_tpauc.evaluation._multilabel import MultilabelEvaluation
from lightning_tpauc.functional._significance import Difference

Pairs = dict[tuple[str, str], Difference]


def region_counts(result: Evaluation) -> dict[str, float]:
    """Return the positives and the negatives, and how many of each the region holds."""
    hard_positives, first, last = result.region.counts(*result.counts)
    counts = dict(zip(("positives", "negatives"), result.counts, strict=True))
    return counts | {"positives_in_region": hard_positives, "negatives_in_region": last - first}


def _plain(value: Any) -> Any:
    """Name the fields of named tuples, and write NaN as JSON's null."""
    if isinstance(value := value._asdict() if hasattr(value, "_asdict") else value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and math.isnan(value) else value


def _text(results: dict[str, Any]) -> str:
    # JSON has no infinity, which a threshold can be, but a number this large is read as one.
    return re.sub(r'("threshold": -?)Infinity', r"\g<1>1e999", json.dumps(_plain(results)))


def _results_of(each: Evaluation) -> dict[str, Any]:
    if each.shortage:
        return {"tpauc": None, **region_counts(each), "warnings": each.cautions}
    guarantee = asdict(each.guarantee) | {"certified": each.guarantee.certified, "text": str(each.guarantee)}
    guarantee |= {name: getattr(each.guarantee, name) for name in ("precision_low", "alarms_high", "misses_high")}
    results: dict[str, Any] = {"tpauc": each.tpauc, "low": each.low, "high": each.high, **region_counts(each)}
    results |= {"tpauc_signed": each.signed, "guarantee": guarantee, "versus": {}, "warnings": each.cautions}
    results |= {"tpr_at_fpr": each.tpr_at_fpr(), "fpr_at_tpr": each.fpr_at_tpr()}
    for key in ("operating_point", "certified", "rates", "at_prevalence", "auc", "p_chance", "subgroups"):
        results[key] = getattr(each, key)
    return results


def models_json(found: dict[str, Evaluation], pairs: Pairs) -> str:
    """Return the results of each column of scores, by its name."""
    results = {name: _results_of(each) for name, each in found.items()}
    for (a, b), pair in pairs.items():
        tests = {"p_value": pair.p_value} | ({"p_holm": pair.p_holm} if len(pairs) > 1 else {})
        results[a]["versus"][b] = {"difference": pair.difference, "low": pair.low, "high": pair.high} | tests
        results[b]["versus"][a] = {"difference": -pair.difference, "low": -pair.high, "high": -pair.low} | tests
    return _text(results)


def labels_json(found: MultilabelEvaluation) -> str:
    """Return the mean, and the results of each label."""
    mean = {"tpauc": found.tpauc, "low": found.low, "high": found.high, "tpauc_signed": found.signed}
    labels = {name: _results_of(each) for name, each in found.labels.items()}
    return _text(mean | {"left_out": found.left_out, "warnings": found.cautions, "labels": labels})
