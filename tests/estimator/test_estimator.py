"""`TPAUCEstimator`, as scikit-learn uses it."""

import os
import pickle
import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lightning_tpauc import TPAUCEstimator, tpauc_scorer, train
from tests.support.files import patients
from tests.support.program import QUIET
from tests.support.reference import polygon_value

# docs/how-to/tables.md lists the same.
EXCEPTIONS = {
    "check_classifiers_train": "`predict` is at the run's threshold, and not at a probability of one half",
    "check_sample_weight_equivalence_on_dense_data": "repeated rows fall into other folds than weighted ones",
    "check_fit2d_1feature": "its three positives are too few for the region, which `fit` says",
}
QUICK = {"folds": 2}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([TPAUCEstimator("additive", options=QUICK)], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def data(size=400, seed=0):
    frame = patients(size, seed)
    return frame[["marker", "age", "site"]], frame.outcome, frame.patient


def test_it_is_the_run_that_train_gives_and_leaves_no_trace(capfd, monkeypatch, tmp_path):
    (X, y, groups), new = data(), data(50, seed=1)[0]
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    options = QUICK | {"trainer.max_epochs": 2, "trainer.accelerator": "cpu", "model.hidden_sizes": [16]}
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    model = TPAUCEstimator("blend", min_tpr=0.6, max_fpr=0.4, options=options).fit(X, y, groups=groups)
    assert capfd.readouterr() == ("", "") and "PL_GLOBAL_SEED" not in os.environ
    assert [path for path in Path().iterdir() if not path.name.startswith("torchinductor")] == []
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())

    source = {
        "data.source.path": X.assign(y=1 * (y == "yes"), g=groups),
        "data.source.label": "y",
        "data.source.group": "g",
    }
    source |= {"data.positive_classes": [1], "data.test_share": 0, "model.min_tpr": 0.6, "model.max_fpr": 0.4}
    expected = train("blend", QUIET | source | options).predict(new)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert np.allclose(each.decision_function(new) + each.threshold_, expected.score)
        assert ((each.predict(new) == "yes") == expected.flagged).all()


def test_pipelines_and_cross_validation_on_arrays():
    X, y, _ = data(600)
    pipeline = make_pipeline(StandardScaler(), TPAUCEstimator("table", options={"trainer.max_epochs": 3}))
    inputs, scorer = X[["marker", "age"]].to_numpy(), tpauc_scorer(min_tpr=0.7, max_fpr=0.3)
    values = cross_val_score(pipeline, inputs, y, scoring=scorer, cv=[(np.arange(400), np.arange(400, 600))])
    scores = clone(pipeline).fit(inputs[:400], y[:400]).decision_function(inputs[400:])
    assert values.tolist() == [pytest.approx(polygon_value(scores, y[400:] == "yes", 0.7, 0.3))] and values[0] > 0.1


def test_probabilities_are_calibrated_for_either_positive_class():
    (X, y, _), (new, truth, _) = data(3000), data(3000, seed=1)
    ideal = 1 / (1 + 3 * np.exp(2 - 2 * new.marker))
    for names, pos_label in (({"yes": "b", "no": "a"}, None), ({"yes": "a", "no": "b"}, "a")):
        model = TPAUCEstimator("additive", pos_label=pos_label, options={"members": ["linear"]}).fit(X, y.map(names))
        assert np.abs(model.predict_proba(new)[:, "ab".index(names["yes"])] - ideal).mean() < 0.02
        assert (model.predict(new)[truth == "yes"] == names["yes"]).mean() > 0.75
        assert tpauc_scorer(min_tpr=0.7, max_fpr=0.3, pos_label=pos_label)(model, new, truth.map(names)) > 0.25


def test_a_model_that_misses_the_region_warns_and_comes_as_near_as_it_can():
    X, y, _ = data(2000)
    with pytest.warns(UserWarning, match="nearest to the limits.*model falls short"):
        model = TPAUCEstimator("additive", min_tpr=0.98, max_fpr=0.02).fit(X, y)
    flagged = model.predict(X) == "yes"
    assert (flagged == model.run_.predict(X).flagged).all()
    assert flagged[y == "yes"].mean() == pytest.approx(1 - flagged[y == "no"].mean(), abs=0.03)


def test_labels_in_another_order_are_refused():
    X, y, _ = data()
    with pytest.raises(ValueError, match="different indexes"):
        TPAUCEstimator("additive").fit(X, y.sample(frac=1, random_state=0))


@pytest.mark.parametrize("names", [("fraud", "ok"), ("cracked", "whole"), ("worn", "fine")])
def test_it_screens_for_the_finding_and_agrees_with_its_run_and_with_wrappers(names):
    (X, y, _), (new, truth, _) = data(1000), data(500, seed=1)
    named = {"yes": names[0], "no": names[1]}
    model = TPAUCEstimator("additive", options=QUICK).fit(X, y.map(named))
    assert model.pos_label_ == names[0] and (model.predict(new)[truth == "yes"] == names[0]).mean() > 0.7
    expected = polygon_value(model.run_.predict(new).score, truth == "yes", 0.7, 0.3)
    assert tpauc_scorer(min_tpr=0.7, max_fpr=0.3)(model, new, truth.map(named)) == pytest.approx(expected)
    wrapped = OneVsRestClassifier(clone(model)).fit(X, y == "yes")
    assert (wrapped.predict(new) == (model.predict(new) == names[0])).all()
    model.run_.predictor = model.run_.predictor.deploying(model.run_.predict(new).score.sort_values().iloc[250])
    assert ((model.predict(new) == names[0]) == model.run_.predict(new).flagged).all()
