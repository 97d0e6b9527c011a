"""The usual tools for a table, with no tuning, on the splits of a comparison."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_tpauc.evaluation import evaluate
from lightning_tpauc.experiments._runs import RunFolder, Trial
from lightning_tpauc.experiments._study import Study
from lightning_tpauc.run import build_classifier, build_data

REFERENCES = ("boosted trees", "logistic regression")
_MOST_TREE_CATEGORIES = 255


def reference_folder(runs: RunFolder) -> RunFolder:
    """Return where the references of a comparison are kept, apart from its own runs."""
    return RunFolder(runs.path / "references")


def reference_runs(study: Study) -> Iterator[tuple[str, int, Trial]]:
    """Yield each reference's name, seed and trial, if the data is a table. Its ``model`` only says how that is read."""
    if study.data["source"]["class_path"] != "lightning_tpauc.data.Table":
        return
    backbone = "tabular" if study.candidates[0].models[0]["backbone"] == "tabular" else "linear"
    for seed in study.seeds:
        reading = Trial(
            {},
            {"backbone": backbone, "min_tpr": 0, "max_fpr": 1},
            study.data | {"seed": seed},
            study.digest,
            study.regions,
        )
        yield from ((name, seed, replace(reading, reference=name)) for name in REFERENCES)


def _estimator(name: str, kinds: list[int], seed: int) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

    coded = [place for place, kind in enumerate(kinds) if kind > 1]
    if name == "boosted trees":
        encoder = OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_MOST_TREE_CATEGORIES
        )
        model = HistGradientBoostingClassifier(categorical_features=list(range(len(coded))) or None, random_state=seed)
    else:
        encoder, model = OneHotEncoder(handle_unknown="ignore"), LogisticRegression(max_iter=1000)
    return make_pipeline(make_column_transformer((encoder, coded), remainder="passthrough"), model)


def fit_references(study: Study, folder: RunFolder) -> None:
    """Fit those that are missing on the training split, and keep their results as a run's are kept."""
    for name, seed, trial in reference_runs(study):
        if folder.is_done(trial):
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the comparison's own runs have said what there is to say of the data
            data = build_data(trial.data, trial.data_digest, None, build_classifier(trial.model))
            estimator, plan = _estimator(name, data.input_kinds or [], seed), data.plan()
            data.source.open(torch.device("cpu"))
            train, val, test = (
                (np.asarray(data.source.load(rows)), plan.target(rows)) for rows in plan.splits.values()
            )
            estimator.fit(*train)
        scores = {split: estimator.decision_function(inputs) for split, (inputs, _) in (("val", val), ("test", test))}
        record = {
            split: [evaluate(scores[split], target, min_tpr=a, max_fpr=b).signed for a, b in study.regions]
            for split, (_, target) in (("val", val), ("test", test))
        }
        groups = {} if plan.catalog.groups is None else {"groups": plan.catalog.groups[plan.splits["test"]].astype(str)}
        folder.keep(
            trial, record, {"scores": np.tile(scores["test"], (len(study.regions), 1)), "target": test[1]} | groups
        )
