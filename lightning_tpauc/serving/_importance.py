"""How much TPAUC each column is worth."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch

from lightning_tpauc.evaluation._evaluate_labels import columns_by_name
from lightning_tpauc.evaluation._multilabel import AnyEvaluation
from lightning_tpauc.functional._alignment import check_aligned, index_of
from lightning_tpauc.functional._units import spread_groups
from lightning_tpauc.serving._evaluating import with_names
from lightning_tpauc.serving._explaining import UserColumns, features_of, scores_by_label
from lightning_tpauc.serving._predictor import Predictor

_SHUFFLED_ROWS, _MOST_SHUFFLES = 10_000, 10
_RESAMPLES = 500


def importance(predictor: Predictor, raw: Any, target: Any, seed: int, options: dict[str, Any]) -> pd.DataFrame:
    """Do what ``Run.importance`` describes."""
    index = index_of(raw)
    check_aligned(inputs=None if index is None else index.to_series(), target=target, groups=options.get("groups"))
    columns, reading, labels = UserColumns.of(predictor), predictor.read(raw), predictor.regions.names
    features = features_of(reading.batches, columns)
    options = with_names(predictor, reading, {"by": None} | options)
    target = np.asarray(target if labels is None else columns_by_name(target, labels, "target", "label"))
    if len(target) != len(features):
        raise ValueError(f"`target` has {len(target)} labels for {len(features)} rows.")
    # A few rows are shuffled several times. The copies of a row are one group, which is resampled whole.
    joins_rows = options.get("aggregate", predictor.evaluation.aggregate) is not None
    copies = 1 if joins_rows else int(np.clip(_SHUFFLED_ROWS // max(len(features), 1), 1, _MOST_SHUFFLES))
    size = len(features)
    rows = np.tile(np.arange(size), copies)
    options["groups"] = rows if options["groups"] is None else spread_groups(options["groups"], size, size)[rows]
    if options["sample_weight"] is not None:
        options["sample_weight"] = np.asarray(options["sample_weight"])[rows]
    options = {"resamples": _RESAMPLES, "seed": seed} | options

    def evaluated(changed: torch.Tensor) -> AnyEvaluation:
        scores = scores_by_label(predictor, changed).reshape(target[rows].shape)
        return predictor.evaluation.evaluate(scores, target[rows], predictor.regions, **options)

    random, whole = np.random.default_rng(seed), evaluated(features[rows])
    if whole.shortage:
        raise ValueError(f"There are too few samples: {whole.shortage}.")
    if whole.tpauc == 0:
        warnings.warn("The TPAUC is 0 on these samples, so no column can be worth any. Widen the region.", stacklevel=3)
    found = {}
    for place, name in enumerate(columns.names):
        others = np.concatenate([random.permutation(len(features)) for _ in range(copies)])
        shuffled: Any = evaluated(features[others].where(columns.owners == place, features[rows]))
        found[name] = [float(value) for value in whole.versus(shuffled)[:3]]
    table = pd.DataFrame(found, ["importance", "low", "high"]).T.rename_axis("column")
    return table.sort_values("importance", ascending=False, kind="stable")
