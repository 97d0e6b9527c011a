"""The usual tools for a table or for an encoder's features, on the splits of a comparison."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.experiments._runs import RunFolder, Trial, Truth, data_of, samples_to_keep
from lightning_tpauc.experiments._study import Study
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.members._kinds import fit_member
from lightning_tpauc.run._members import folded_problem
from lightning_tpauc.run._score_tables import HeldOut

_UNTUNED = ("boosted trees", "logistic regression")
FITTED_WHOLE = "linear model, fitted whole"
_MOST_TREE_CATEGORIES = 255
_HELD_OUT = ("val", "test")


def reference_folder(runs: RunFolder) -> RunFolder:
    """Return where the references of a comparison are kept, apart from its own runs."""
    return RunFolder(runs.path / "references")


def _readings(study: Study) -> Iterator[tuple[int, Trial]]:
    """Yield a trial for each seed, whose ``model`` only says how the data is read."""
    if study.candidates[0].models[0]["backbone"] == "tabular":
        backbone = "tabular"
    else:
        backbone = "linear"
    if study.spec.data.options["encoder"]:
        sizing = {"image_size": study.spec.model.options["image_size"]}
    else:
        sizing = {}
    for seed in study.seeds:
        spec = study.spec_of({"backbone": backbone, "min_tpr": 0, "max_fpr": 1} | sizing, seed)
        spec = replace(spec, trainer=replace(spec.trainer, options={}))
        yield seed, Trial(spec, study.digest, study.regions, labelling=study.labelling)


def reference_runs(study: Study) -> Iterator[tuple[str, int, Trial]]:
    """Yield each reference's name, seed and trial, if the data has any."""
    options = study.spec.data.options
    if options["encoder"] is not None:
        names = [FITTED_WHOLE]
    elif options["source"]["class_path"] == "lightning_tpauc.data.Table":
        names = [*_UNTUNED, FITTED_WHOLE]
    else:
        return
    for seed, reading in _readings(study):
        yield from ((name, seed, replace(reading, reference=name)) for name in names)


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


def _scores_of_label(
    estimator: Any, inputs: dict[str, np.ndarray], target: np.ndarray, weights: Any
) -> dict[str, np.ndarray]:
    """Fit on the rows where a label was measured, and score the held-out splits."""
    measured = ~np.isnan(target)
    if np.bincount(target[measured].astype(int), minlength=2).min() < 2:  # too few for the trees to stop early
        return {split: np.zeros(len(inputs[split])) for split in _HELD_OUT}
    if weights is None:
        options = {}
    else:
        options = {f"{estimator.steps[-1][0]}__sample_weight": weights[measured] / weights.mean()}
    estimator.fit(inputs["train"][measured], target[measured], **options)
    return {split: estimator.decision_function(inputs[split]) for split in _HELD_OUT}


def _untuned_scores(name: str, data: LongTailDataModule, seed: int) -> dict[str, np.ndarray]:
    estimator, plan = _estimator(name, data.input_kinds or [], seed), data.plan()
    inputs = {split: data.flat_inputs(rows) for split, rows in plan.splits.items()}
    target, _, weights = Truth.of(plan, "train")
    fitted = [_scores_of_label(estimator, inputs, own, weights) for own in target.reshape(len(target), -1).T]
    return {split: np.stack([own[split] for own in fitted], 1) for split in _HELD_OUT}


def _whole_scores(data: LongTailDataModule, seed: int) -> dict[str, np.ndarray]:
    """Fit the member `linear` with cross-entropy. The validation split chooses its penalty."""
    regions = Regions.of(0, 1, labels=data.labels)
    module = fit_member("linear", folded_problem(data, HeldOut.of(data, [data], None), regions, False, seed)).module
    return {split: module(torch.from_numpy(data.flat_inputs(data.plan().splits[split]))).numpy() for split in _HELD_OUT}


def fit_references(study: Study, folder: RunFolder) -> None:
    """Fit those that are missing on the training split, and keep their results as a run's are kept."""
    for name, seed, trial in reference_runs(study):
        if folder.record(trial):
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the comparison's own runs have said what there is to say of the data
            data = data_of(trial)
            if name == FITTED_WHOLE:
                found = _whole_scores(data, seed)
            else:
                found = _untuned_scores(name, data, seed)
        plan = data.plan()
        scores = {split: own.reshape(plan.target(plan.splits[split]).shape) for split, own in found.items()}
        record = {split: trial.signed_values(scores[split], Truth.of(plan, split)) for split in _HELD_OUT}
        folder.keep(trial, record, samples_to_keep([scores["test"]] * len(study.regions), Truth.of(plan, "test")))
