import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import GaussianNB

from lightning_tpauc import evaluate, tpauc_scorer
from lightning_tpauc.functional import compare_two_way_partial_auc, two_way_partial_auc_interval
from tests.support.reference import polygon_value, scored

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def test_an_evaluation_has_the_numbers_of_the_functions():
    (preds, target), options = scored(900), REGION | {"groups": np.arange(900) // 2, "resamples": 100}
    found = evaluate(kept := preds.clone(), target, threshold=0.5, **options)
    kept.zero_()  # callers reuse their buffers
    assert found.tpauc == pytest.approx(polygon_value(preds, target, 0.7, 0.3))
    assert (found.low, found.high) == two_way_partial_auc_interval(preds, target, **options)[1:] and not found.cautions
    assert found.at_threshold[1:3] == pytest.approx(
        [(preds[target == y] >= 0.5).double().mean().item() for y in (1, 0)]
    )
    other = preds + torch.randn(900) / 3
    assert found.versus(evaluate(other, target, **options)) == compare_two_way_partial_auc(
        preds, other, target, **options
    )
    with pytest.raises(ValueError, match="the same samples"):
        found.versus(evaluate(other, 1 - target, **options))
    assert "fewer than 100" in repr(evaluate(preds[:90], target[:90], **REGION))


@pytest.mark.parametrize(
    ("model", "grid"), [(LogisticRegression(), {"C": [0.01, 1]}), (GaussianNB(), {"var_smoothing": [1e-9, 1]})]
)
@pytest.mark.parametrize(("names", "positive"), [([0, 1], None), (["well", "ill"], "ill")])
def test_the_scorer_serves_a_search(model, grid, names, positive):
    x, y = make_classification(400, weights=[0.75], random_state=0)
    scorer = tpauc_scorer(**REGION, pos_label=positive)
    search = GridSearchCV(model, grid, scoring=scorer, cv=StratifiedKFold(2), error_score="raise").fit(
        x, np.take(names, y)
    )
    best, expected = search.best_estimator_, []
    for train, test in StratifiedKFold(2).split(x, y):
        expected.append(polygon_value(best.fit(x[train], y[train]).predict_proba(x[test])[:, 1], y[test], 0.7, 0.3))
    assert 0 < search.best_score_ == pytest.approx(np.mean(expected))


def test_the_scorer_refuses_bad_options_at_once():
    with pytest.raises(ValueError, match="write 0.7"):
        tpauc_scorer(min_tpr=70, max_fpr=0.3)
