import numpy as np
import pytest
import torch
from sklearn.metrics import precision_score, roc_curve

from lightning_tpauc.functional import operating_points
from tests.support.reference import scored


@pytest.mark.parametrize("weights", [None, np.random.default_rng(0).random(400)])
def test_every_threshold_that_meets_both_limits_is_found(weights):
    preds, target = scored(400, shift=2)
    preds = preds.round(decimals=1)
    fpr, tpr, thresholds = roc_curve(target, preds, sample_weight=weights, drop_intermediate=False)
    meets = (tpr >= 0.7) & (fpr <= 0.3)
    points = operating_points(preds, target, min_tpr=0.7, max_fpr=0.3, sample_weight=weights)
    precision = [precision_score(target, preds >= cut, sample_weight=weights) for cut in thresholds[meets]]
    np.testing.assert_allclose(torch.stack(points[:4]), [thresholds[meets], tpr[meets], fpr[meets], precision])
    safest = points.safest
    assert min(safest.tpr - 0.7, 0.3 - safest.fpr) == pytest.approx(np.minimum(tpr - 0.7, 0.3 - fpr).max())


def test_a_point_on_both_limits_counts():
    preds, target = [1] * 8 + [0] * 2 + [1] * 3 + [0] * 7, [1] * 10 + [0] * 10
    assert operating_points(preds, target, min_tpr=0.8, max_fpr=0.3).safest == (1, 0.8, 0.3, 8 / 11)


def test_a_curve_that_misses_the_region_has_none():
    points = operating_points(*scored(400, shift=0), min_tpr=0.7, max_fpr=0.3)
    assert points.safest is None
    assert len(points.thresholds) == 0


def test_one_class_is_refused():
    with pytest.raises(ValueError, match="both classes"):
        operating_points([1, 2], [1, 1], min_tpr=0.7, max_fpr=0.3)
